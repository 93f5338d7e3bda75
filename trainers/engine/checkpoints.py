"""Checkpoints that are whole or absent, and hold a method's large arrays and the callbacks' state too.

`Trainer` has no public way to change how a checkpoint is written or its optimiser read, so this file overrides those
two private methods.
"""

import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint, rotate_checkpoints, sort_checkpoints

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import WriteError, discard, write_folder

WEIGHTS_FILE = "model.safetensors"


def scratch_array(shape: tuple[int, ...], dtype: Any) -> np.memmap:
    """Zeros in a temporary file. It has no name, so no other user can open it and none is left over."""
    needed, folder = math.prod(shape) * np.dtype(dtype).itemsize, tempfile.gettempdir()
    # A write to a mapped file that finds the disk full ends the process without a word.
    if needed > shutil.disk_usage(folder).free:
        raise InputError(f"This method needs {needed / 1e6:,.0f} MB in {folder}. Make room there, or set TMPDIR.")
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


class SaveTheBest(TrainerCallback):
    """`Trainer` would take a step for the best, and load an earlier one, if no save happened to fall on it."""

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any = None, **_: Any
    ) -> None:
        if args.load_best_model_at_end and args.save_strategy != "no":
            value = metrics.get(f"eval_{args.metric_for_best_model.removeprefix('eval_')}", math.nan)
            sign = 1 if args.greater_is_better else -1
            control.should_save |= sign * value > (-math.inf if state.best_metric is None else sign * state.best_metric)


class CheckpointingTrainer(Trainer):
    """Saves as `Trainer` does, but whole or not at all, and without its pickle of the arguments and the Hub token."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_callback(SaveTheBest)
        self._disk_arrays: dict[str, np.memmap] = {}
        self._first_step = 0

    def disk_array(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.memmap:
        """Zeroed memory for what is too large for a buffer, such as per-pixel labels. It is checkpointed too."""
        self._disk_arrays[name] = scratch_array(shape, dtype)
        return self._disk_arrays[name]

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **options: Any) -> Any:
        checkpoint, self._first_step = resume_from_checkpoint, 0
        if checkpoint is True and not (checkpoint := get_last_checkpoint(self.args.output_dir)):
            raise InputError(f"{self.args.output_dir} has no checkpoint to resume from.")
        if checkpoint:
            self._restore(Path(str(checkpoint)))
        # At a limit of 1, `Trainer` deletes the last checkpoint file by file, and a killed run would resume from it.
        self._limit = self.args.save_total_limit
        self.args.save_total_limit = None
        try:
            outcome = super().train(str(checkpoint) if checkpoint else None, **options)
        finally:
            self.args.save_total_limit = self._limit
        self.accelerator.wait_for_everyone()
        if self._limit == 1 and (best := self.state.best_model_checkpoint):
            self.discard_checkpoints(but=Path(best).name)
        return outcome

    def discard_checkpoints(self, but: str | None = None) -> None:
        for checkpoint in map(Path, sort_checkpoints(self.args.output_dir) if self.args.should_save else ()):
            if checkpoint.name != but:
                discard(checkpoint)

    def set_initial_training_values(self, *args: Any, **kwargs: Any) -> Any:
        """From a last step in the middle of an epoch, `Trainer` would take one step more."""
        epochs, *others = super().set_initial_training_values(*args, **kwargs)
        return (0 if self._first_step >= self.args.max_steps else epochs, *others)

    def _stateful_callbacks(self) -> dict[str, list[Any]]:
        by_name: dict[str, list[Any]] = {}
        for callback in self.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                by_name.setdefault(type(callback).__name__, []).append(callback)
        return by_name

    def _restore(self, checkpoint: Path) -> None:
        """All that `Trainer` does not load by itself."""
        if not (checkpoint / TRAINER_STATE_NAME).is_file():
            raise InputError(f"{checkpoint} is no checkpoint.")
        with safe_open(checkpoint / WEIGHTS_FILE, "pt") as weights:
            saved = {(name, tuple(weights.get_slice(name).get_shape())) for name in weights.keys()}  # noqa: SIM118
        if misfits := saved ^ {(name, tuple(tensor.shape)) for name, tensor in self.model.state_dict().items()}:
            raise InputError(f"The checkpoint is of another model or method: {min(misfits)[0]} does not fit.")
        for name, array in self._disk_arrays.items():
            array[:] = np.load(checkpoint / f"{name}.npy", mmap_mode="r")
        state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
        self._first_step = state.global_step
        for name, callbacks in self._stateful_callbacks().items():
            stored = state.stateful_callbacks.get(name, [])
            for callback, own in zip(callbacks, stored if isinstance(stored, list) else [stored], strict=False):
                vars(callback).update(own.get("attributes", {}))

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        self.before_keeping()
        run, state, failures = Path(self.args.output_dir), self.state, []
        best = run / f"checkpoint-{state.best_global_step}"
        if state.best_global_step == state.global_step or best.is_dir():
            state.best_model_checkpoint = str(best)
        if self.args.should_save:
            try:
                with write_folder(run / f"checkpoint-{state.global_step}", replace=True) as folder:
                    self._fill_checkpoint(folder)
                rotate_checkpoints(str(run), self._limit, state.best_model_checkpoint)
            except WriteError as error:
                failures.append(str(error))
        # The other ranks wait here, and must stop too.
        if failures := gather_object(failures):
            raise WriteError(failures[0])

    def before_keeping(self) -> None:
        """Runs on every rank before the weights are saved or scored."""

    def _fill_checkpoint(self, folder: Path) -> None:
        # Copies, since a model may hold one weight under two names.
        weights = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.model.state_dict().items()}
        save_file(weights, folder / WEIGHTS_FILE, {"format": "pt"})
        for name, array in self._disk_arrays.items():
            np.save(folder / f"{name}.npy", array)
        try:
            self._save_optimizer_and_scheduler(str(folder))
            self._save_scaler(str(folder))
        except RuntimeError as error:  # how torch.save reports a write that failed
            raise OSError(f"the optimiser's state was not written: {str(error).splitlines()[0]}") from None
        for name, callbacks in self._stateful_callbacks().items():
            self.state.stateful_callbacks[name] = [callback.state() for callback in callbacks]
        self.state.save_to_json(str(folder / TRAINER_STATE_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None:
            return
        # With several CPU processes, transformers 5.17 loads to "cpu:0", which torch refuses.
        for part, name in ((self.optimizer, OPTIMIZER_NAME), (self.lr_scheduler, SCHEDULER_NAME)):
            part.load_state_dict(torch.load(Path(checkpoint) / name, map_location="cpu", weights_only=True))
        # A fused optimiser pairs a weight with its moments by their places in memory, whatever their layouts.
        for weight, state in self.optimizer.state.items():
            for name, moment in state.items():
                if torch.is_tensor(moment) and moment.shape == weight.shape and moment.stride() != weight.stride():
                    state[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
