"""Checkpoints that are whole or absent, and hold a method's large arrays too."""

import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from safetensors.torch import save_file
from torch import nn
from transformers import Trainer
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.trainer_utils import rotate_checkpoints, sort_checkpoints

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import UNFINISHED, WriteError, discard, written_whole


def scratch_array(shape: tuple[int, ...], dtype: Any) -> np.memmap:
    """Zeros in a temporary file. It has no name, so no other user can open it and none is left over."""
    needed, folder = math.prod(shape) * np.dtype(dtype).itemsize, tempfile.gettempdir()
    # A write to a mapped file that finds the disk full ends the process without a word.
    if needed > shutil.disk_usage(folder).free:
        raise InputError(f"This method needs {needed / 1e6:,.0f} MB in {folder}. Make room there, or set TMPDIR.")
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


class CheckpointingTrainer(Trainer):
    """Saves as `Trainer` does, but whole or not at all, and without its pickle of the arguments and the Hub token."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._disk_arrays: dict[str, np.memmap] = {}

    def disk_array(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.memmap:
        """Zeroed memory for what is too large for a buffer, such as per-pixel labels. It is checkpointed too."""
        self._disk_arrays[name] = scratch_array(shape, dtype)
        return self._disk_arrays[name]

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        run, failures = Path(self.args.output_dir), []
        if self.state.best_global_step:
            self.state.best_model_checkpoint = str(run / f"checkpoint-{self.state.best_global_step}")
        if self.args.should_save:
            for left_by_a_kill in run.glob(f"{UNFINISHED}checkpoint-*"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            try:
                with written_whole(run / f"checkpoint-{self.state.global_step}") as folder:
                    self._fill_checkpoint(folder)
                rotate_checkpoints(str(run), self.args.save_total_limit, self.state.best_model_checkpoint)
            except WriteError as error:
                failures.append(str(error))
        # The other ranks wait here, and must stop too.
        if failures := gather_object(failures):
            raise WriteError(failures[0])

    def _fill_checkpoint(self, folder: Path) -> None:
        weights = {name: tensor.contiguous() for name, tensor in self.model.state_dict().items()}
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        for name, array in self._disk_arrays.items():
            np.save(folder / f"{name}.npy", array)
        try:
            self._save_optimizer_and_scheduler(str(folder))
            self._save_scaler(str(folder))
        except RuntimeError as error:  # how torch.save reports a write that failed
            raise OSError(f"the optimiser's state was not written: {str(error).splitlines()[0]}") from None
        self.state.save_to_json(str(folder / "trainer_state.json"))

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        best = self.state.best_model_checkpoint
        if best and self.args.save_total_limit == 1 and self.args.should_save:
            # `Trainer` would delete the last one file by file, and a run that is killed then would resume from it.
            for checkpoint in map(Path, sort_checkpoints(self.args.output_dir)):
                if not checkpoint.samefile(best):
                    discard(checkpoint)
        self.accelerator.wait_for_everyone()
        return super()._finalize_training(*args, **kwargs)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        for name, array in self._disk_arrays.items():
            array[:] = np.load(Path(resume_from_checkpoint) / f"{name}.npy", mmap_mode="r")

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None or str(self.args.device) != "cpu:0":
            return super()._load_optimizer_and_scheduler(checkpoint)
        # With several CPU processes, transformers 5.17 loads to "cpu:0", which torch refuses.
        for part, name in ((self.optimizer, OPTIMIZER_NAME), (self.lr_scheduler, SCHEDULER_NAME)):
            part.load_state_dict(torch.load(Path(checkpoint) / name, map_location="cpu", weights_only=True))

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        if misfits := load_result.missing_keys + load_result.unexpected_keys:
            raise InputError(f"The checkpoint is of another model or method: {misfits[0]} does not fit.")
