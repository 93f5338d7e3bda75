"""How a method sits on `transformers.Trainer`: phases, refreshes, seeding, and the watch on its losses.

Only this file calls backward or steps the optimiser.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import TrainingArguments
from transformers.trainer_utils import sort_checkpoints

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairModel
from fairdomain_hf.models.parts.encoders import refuse_checkpointing
from fairdomain_hf.models.precision import keep_freed_memory
from fairdomain_hf.trainers.engine.arguments import SCHEDULES_BY_METRIC, refuse_unsupported
from fairdomain_hf.trainers.engine.averaging import AverageWeights
from fairdomain_hf.trainers.engine.batches import Batch
from fairdomain_hf.trainers.engine.checkpoints import CheckpointingTrainer
from fairdomain_hf.trainers.engine.compiling import CompiledPasses, compile_options
from fairdomain_hf.trainers.engine.copies import running_statistics
from fairdomain_hf.trainers.engine.loss_log import GRADIENT, LossLog, fault_in_state

MAX_UNCHECKED_STEPS = 100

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

    def gradient_checkpointing_enable(self, every_n_layers: int = 1, offload: bool = False, **_: Any) -> None:
        name = "activation_checkpointing_enable"  # its name in later releases of transformers
        enable: Any = getattr(self.network, name, self.network.gradient_checkpointing_enable)
        # The re-entrant kind would give no gradient to adapters that follow frozen layers.
        enable({"use_reentrant": False}, every_n_layers=every_n_layers, offload=offload)

    activation_checkpointing_enable = gradient_checkpointing_enable


class PhasedTrainer(CheckpointingTrainer):
    """A `Trainer` whose steps follow from the seed, the step's number, the rank and the method's memory.

    Attributes:
        network: the model that is published.
        memory: a module for the method's own modules and buffers. They are checkpointed, and never published.
        rng: a NumPy generator for choices on the host. Like torch's, it is seeded anew for every step.
    """

    def __init__(self, network: FairModel, args: TrainingArguments, images: int, **trainer_options: Any) -> None:
        """`args` must be the trainer's own copy. An epoch draws as many source images as there are: `images`."""
        refuse_unsupported(vars(args))
        if args.gradient_checkpointing:
            refuse_checkpointing(network.encoder)
        images_per_step = args.per_device_train_batch_size * args.world_size * args.gradient_accumulation_steps
        self.steps_per_epoch = math.ceil(images / images_per_step)
        if args.max_steps < 1:
            args.max_steps = math.ceil(args.num_train_epochs * self.steps_per_epoch)
        args.ddp_broadcast_buffers = False  # rank 0's statistics would overwrite the others'
        args.ddp_find_unused_parameters = True  # a phase uses only some of the parameters
        args.logging_nan_inf_filter = False  # it waits for the device at every step, and hides the fault
        args._n_gpu = min(args.n_gpu, 1)  # DataParallel cannot share a method's memory; several processes can
        if args.lr_scheduler_type in SCHEDULES_BY_METRIC and args.greater_is_better:
            # They would take a rising score for a stalled loss.
            args.lr_scheduler_kwargs = {"mode": "max"} | dict(args.lr_scheduler_kwargs or {})
        # Accelerate would compile the whole step, and do so again for every step's number.
        self._compile_options = compile_options(args)
        args.torch_compile_backend = "no"
        # The task smooths its own labels. `Trainer` would look for a config to build its smoother from.
        smoothing, args.label_smoothing_factor = args.label_smoothing_factor, 0.0
        super().__init__(TrainingModule(network, self.losses), args, **trainer_options)
        args.torch_compile_backend, args.label_smoothing_factor = self._compile_options.get("backend"), smoothing
        self.network = network
        self.memory: Any = self.model.memory
        self.draw = 0
        self.rng = np.random.default_rng(args.seed)
        self._loss_log = LossLog()
        self._compiled: CompiledPasses | None = None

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

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        """Every rank must call this at the same point, with the same shape. No gradient passes."""
        return self.accelerator.reduce(tensor.detach(), "sum")

    def agree_on_batch_norm(self) -> None:
        """Average the running statistics, which each rank has gathered from its own batches."""
        if self.args.world_size == 1:
            return
        means = (each.statistics for each in self.callback_handler.callbacks if isinstance(each, AverageWeights))
        for statistic in chain(running_statistics(self.model), *means):
            statistic.copy_(self.accelerator.reduce(statistic, "mean"))

    # The step

    def train(self, *args: Any, **kwargs: Any) -> Any:
        keep_freed_memory(self.args.device)
        outcome = super().train(*args, **kwargs)
        self.before_keeping()
        return outcome

    def get_train_dataloader(self) -> DataLoader:
        """Yields only numbers: rows are chosen within the step, as they may depend on what a refresh has just found."""
        draws: Any = range(self.steps_per_epoch * self.args.gradient_accumulation_steps)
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
            self._note_gradient(
                self.accelerator.clip_grad_norm_(model.parameters(), self.args.max_grad_norm or math.inf)
            )
            self.optimizer.step()
            model.zero_grad()
        loss = self._backward(model, batch, phases[-1])
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        self._note_gradient(nn.utils.get_total_norm(gradients))
        return loss  # `Trainer` takes the last optimiser step itself

    def refuse_accumulating(self, phases: list[Phase]) -> None:
        if self.args.gradient_accumulation_steps > 1 and len(phases) > 1:
            raise InputError("This method takes several optimiser steps on a batch, so it cannot accumulate gradients.")

    @torch.no_grad()
    def _begin_step(self) -> None:
        if self.step and self.step % MAX_UNCHECKED_STEPS == 0:
            self._stop_if_broken(check_state=False)
        if self.step in self.refresh_steps():
            self.before_keeping()
            self._reseed(self.draw, 0)
            self.model.eval()
            self.refresh()
            self.model.train()
        self.before_step()

    def _reseed(self, *key: int) -> None:
        self.rng = np.random.default_rng([self.args.seed, *key])
        torch.manual_seed(int(self.rng.integers(2**63)))

    def _backward(self, model: nn.Module, batch: Batch, phase: Phase) -> Tensor:
        if self._compiled is None and "backend" in self._compile_options:
            self._compiled = CompiledPasses(self.model, **self._compile_options)
        with self._compiled.in_use() if self._compiled else nullcontext():
            terms = model(batch, phase.name)
        values = torch.stack(list(terms.values()))
        self._loss_log.add(self.step + 1, terms, values)
        loss = values.sum() / self.args.gradient_accumulation_steps
        self.accelerator.backward(loss)
        if phase.parameters is not None:
            # The optimiser skips a parameter that has no gradient, momentum and weight decay included.
            for parameter in set(model.parameters()) - set(phase.parameters):
                parameter.grad = None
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

    # The watch on the losses

    def _note_gradient(self, norm: Tensor) -> None:
        if self.accelerator.scaler is None:  # under fp16 an overflow is routine, and its step is skipped
            self._loss_log.add(self.step + 1, [GRADIENT], norm.to(self.args.device))

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            self._stop_if_broken(check_state=False)
            logs |= self._loss_log.take_means()
        super().log(logs, start_time)

    def before_keeping(self) -> None:
        self._stop_if_broken()
        self.agree_on_batch_norm()

    def _stop_if_broken(self, check_state: bool = True) -> None:
        """This waits for the device, so it runs between steps and seldom. Every rank must call it."""
        own = self._loss_log.settle() or (fault_in_state(self.model, self.step) if check_state else None)
        if not (faults := gather_object([own] if own else [])):
            return
        fault, saved = min(faults), sort_checkpoints(self.args.output_dir)
        kept = f"The last good state is in {saved[-1]}." if saved else "Nothing had been saved."
        raise InputError(
            f"Training diverged: at step {fault.step}, {fault.subject} was not finite. {kept} Train into a new folder "
            f"with a lower --learning-rate{', and without fp16' if self.accelerator.scaler else ''}."
        )
