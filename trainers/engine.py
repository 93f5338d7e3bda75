"""How a method sits on `transformers.Trainer`: phases, refreshes, seeding and checkpoints.

This is the only file that calls backward, steps the optimiser or overrides `Trainer`'s private parts.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import rotate_checkpoints

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairModel
from fairdomain_hf.trainers.files import written_whole
from fairdomain_hf.trainers.pool import Batch

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Phase:
    """One forward pass and optimiser step. It updates `parameters`, or all that get a gradient if that is None."""

    name: str = "main"
    parameters: Sequence[nn.Parameter] | None = None


class TrainingModule(nn.Module):
    """All that a run trains or remembers. Autocast and several processes wrap only this module's `forward`."""

    def __init__(self, network: FairModel, losses: Callable[[Batch, str], Losses]) -> None:
        super().__init__()
        self.network = network
        self.memory = nn.Module()
        self._losses = losses

    def forward(self, batch: Batch, phase: str) -> Losses:
        return self._losses(batch, phase)

    def gradient_checkpointing_enable(self, **_: Any) -> None:
        self.network.gradient_checkpointing_enable({"use_reentrant": False})

    activation_checkpointing_enable = gradient_checkpointing_enable  # its name in later releases of transformers


class PhasedTrainer(Trainer):
    """A `Trainer` whose steps follow from the seed, the step's number, the rank and the method's memory.

    Attributes:
        network: the model that is published.
        memory: a module for the method's own modules and buffers. They are checkpointed, and never published.
        rng: a NumPy generator for choices on the host. Like torch's, it is seeded anew for every step.
    """

    def __init__(self, network: FairModel, args: TrainingArguments, **trainer_options: Any) -> None:
        if args.max_steps < 1:
            raise InputError("Set --max-steps to at least 1: it is the run's whole budget.")
        if args.gradient_checkpointing and not any(
            hasattr(part, "gradient_checkpointing") for part in network.modules()
        ):
            raise InputError("This encoder has no gradient checkpointing. Lower the batch size to save memory.")
        args.ddp_broadcast_buffers = False  # rank 0's statistics would overwrite the others'
        args.ddp_find_unused_parameters = True  # a phase uses only some of the parameters
        args.logging_nan_inf_filter = False  # it waits for the device at every step, and hides the fault
        super().__init__(TrainingModule(network, self.losses), args, **trainer_options)
        args._n_gpu = min(args.n_gpu, 1)  # DataParallel cannot share a method's memory; several processes can
        self._train_batch_size = args.per_device_train_batch_size
        self.network = network
        self.memory: Any = self.model.memory
        self.draw = 0
        self.rng = np.random.default_rng(args.seed)
        self._disk_arrays: dict[str, np.memmap] = {}
        self._recent_losses: dict[str, list[Tensor]] = defaultdict(list)
        self._broken_at = torch.zeros((), dtype=torch.long, device=args.device)

    # What a method defines

    def next_batch(self) -> Batch:
        raise TypeError("A trainer must define next_batch.")

    def losses(self, batch: Batch, phase: str) -> Losses:
        """The named terms of the loss, already weighted. Their sum is minimised, and each is logged."""
        raise TypeError("A trainer must define losses.")

    def phases(self) -> list[Phase]:
        """The optimiser steps to take on the current batch, in order."""
        return [Phase()]

    def refresh_steps(self) -> Sequence[int]:
        """The steps before which `refresh` runs."""
        return ()

    def refresh(self) -> None:
        """Update `memory`, say with new pseudo-labels. It runs without gradients, with one seed on every rank."""

    def before_step(self) -> None:
        """Runs without gradients once before each step, however many batches are accumulated into it."""

    def learning_rates(self) -> dict[nn.Parameter, float]:
        """Peak rates for the parameters that do not learn at `args.learning_rate`."""
        return {}

    # What a method may use

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return self.state.global_step

    def step_at(self, fraction: float) -> int:
        """The step at a fraction of the run."""
        return round(fraction * self.args.max_steps)

    def disk_array(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.memmap:
        """Zeroed memory for what is too large for a buffer, such as per-pixel labels. It is checkpointed too."""
        with tempfile.TemporaryFile() as file:  # it has no name, so no other user can open it and none is left over
            self._disk_arrays[name] = np.memmap(file, dtype, "w+", shape=shape)
        return self._disk_arrays[name]

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        """Every rank must call this at the same point, with the same shape. No gradient passes."""
        return self.accelerator.reduce(tensor.detach(), "sum")

    def agree_on_batch_norm(self) -> None:
        """Average the running statistics, which each rank has gathered from its own batches."""
        if self.args.world_size == 1:
            return
        for module in self.model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                for statistic in (module.running_mean, module.running_var):
                    if statistic is not None:
                        statistic.copy_(self.accelerator.reduce(statistic, "mean"))

    # The step

    def get_train_dataloader(self) -> DataLoader:
        """Yields only numbers: rows are chosen within the step, as they may depend on what a refresh has just found."""
        draws: Any = range(self.args.max_steps * self.args.gradient_accumulation_steps)
        return DataLoader(draws, collate_fn=lambda numbers: {"draw": numbers[0]})

    def training_step(self, model: nn.Module, inputs: dict[str, int], num_items_in_batch: Any = None) -> Tensor:
        accumulated = self.args.gradient_accumulation_steps
        self.draw = self.step * accumulated + inputs["draw"] % accumulated
        if self.draw % accumulated == 0:
            self._begin_step()
        self._reseed(self.draw, 1 + self.args.process_index)
        if not self.model.training:
            model.train()
        batch, phases = self.next_batch(), self.phases()
        self.refuse_accumulating(phases)
        for phase in phases[:-1]:
            self._backward(model, batch, phase)
            if self.args.max_grad_norm > 0:
                self.accelerator.clip_grad_norm_(model.parameters(), self.args.max_grad_norm)
            self.optimizer.step()
            model.zero_grad()
        return self._backward(model, batch, phases[-1])  # `Trainer` takes the last optimiser step itself

    def refuse_accumulating(self, phases: list[Phase]) -> None:
        if self.args.gradient_accumulation_steps > 1 and len(phases) > 1:
            raise InputError("This method takes several optimiser steps on a batch, so it cannot accumulate gradients.")

    @torch.no_grad()
    def _begin_step(self) -> None:
        if self.step in self.refresh_steps():
            self._reseed(self.draw, 0)
            self.agree_on_batch_norm()
            self.model.eval()
            self.refresh()
            self.model.train()
        self.before_step()

    def _reseed(self, *key: int) -> None:
        self.rng = np.random.default_rng([self.args.seed, *key])
        torch.manual_seed(int(self.rng.integers(2**63)))

    def _backward(self, model: nn.Module, batch: Batch, phase: Phase) -> Tensor:
        terms = model(batch, phase.name)
        loss = torch.stack(list(terms.values())).sum() / self.args.gradient_accumulation_steps
        self.accelerator.backward(loss)
        if phase.parameters is not None:
            # The optimiser skips a parameter that has no gradient, momentum and weight decay included.
            for parameter in set(model.parameters()) - set(phase.parameters):
                parameter.grad = None
        for name, term in terms.items():
            self._recent_losses[name].append(term.detach())
        self._broken_at = torch.where(loss.isfinite() | (self._broken_at > 0), self._broken_at, self.step + 1)
        return loss.detach()

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            rates = self.learning_rates()
            groups = defaultdict(list)
            for parameter in self.model.parameters():
                if parameter.requires_grad:
                    decay = self.args.weight_decay if parameter.ndim > 1 else 0.0  # none on norms and biases
                    groups[rates.get(parameter, self.args.learning_rate), decay].append(parameter)
            optimizer_class, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args)
            self.optimizer: Any = optimizer_class(
                [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()],
                **options,
            )
        return self.optimizer

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            self._stop_if_broken()
            logs |= {f"{name}_loss": torch.stack(terms).mean().item() for name, terms in self._recent_losses.items()}
            self._recent_losses.clear()
        super().log(logs, start_time)

    def _stop_if_broken(self) -> None:
        """Checked only when the host waits for the device anyway, and always before anything is saved."""
        steps = self.accelerator.gather(self._broken_at[None])
        if steps.any():
            raise InputError(
                f"The loss stopped being finite at step {int(steps[steps > 0].min())}. Earlier checkpoints are kept. "
                "Train into a new folder with a lower --learning-rate, and without --fp16."
            )

    # Checkpoints

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        self._stop_if_broken()
        self.agree_on_batch_norm()
        return super()._finalize_training(*args, **kwargs)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        """As `Trainer` does, but whole or not at all, and without its pickle of the arguments and the Hub token."""
        self._stop_if_broken()
        self.agree_on_batch_norm()
        run = Path(self.args.output_dir)
        if self.state.best_global_step:
            self.state.best_model_checkpoint = str(run / f"checkpoint-{self.state.best_global_step}")
        if self.args.should_save:
            with written_whole(run / f"checkpoint-{self.step}") as folder:
                weights = {name: tensor.contiguous() for name, tensor in self.model.state_dict().items()}
                save_file(weights, folder / "model.safetensors", {"format": "pt"})
                for name, array in self._disk_arrays.items():
                    np.save(folder / f"{name}.npy", array)
                self._save_optimizer_and_scheduler(str(folder))
                self._save_scaler(str(folder))
                self.state.save_to_json(str(folder / "trainer_state.json"))
            rotate_checkpoints(str(run), self.args.save_total_limit, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        for name, array in self._disk_arrays.items():
            array[:] = np.load(Path(resume_from_checkpoint) / f"{name}.npy", mmap_mode="r")

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        if misfits := load_result.missing_keys + load_result.unexpected_keys:
            raise InputError(f"The checkpoint is of another model or method: {misfits[0]} does not fit.")
