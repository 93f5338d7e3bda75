"""A recipe in, a run out: check everything, train, save the model, and audit what was saved."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from fairdomain_hf.data import as_rows
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import json_text, lock_folder, write_file, write_folder
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.runs.final_audit import audit_run, record_run
from fairdomain_hf.trainers.runs.folder import refuse_other_run, write_recipe
from fairdomain_hf.trainers.runs.publishing import publish, write_model
from fairdomain_hf.trainers.runs.roles import Roles
from fairdomain_hf.trainers.runs.setup import PreparedRun, Setup
from fairdomain_hf.trainers.runs.summary import headline, summary

HISTORY_FILE = "history.json"


def train(**options: Any) -> "Run":
    """Do what `fairdomain train` does: train a model, save it, and audit it on the test split.

    Args:
        data: a path or a name, a `DatasetDict`, or one `Dataset`.
        model: an architecture, a folder or Hub id, or a model object, of which a copy is trained.
        processor: the processor of a stock model object.
        output_dir: the run's folder.
        **options: the command's other flags, such as `method`, `attributes` and `max_steps`.

    Example:
        >>> run = train(data="scans/", target="new", method="daformer", attributes=["age"], output_dir="runs/new")
        >>> run.audit.to_dict()["headline"]
    """
    run = Run.prepare(**options)
    run.fit()
    run.write_audit()
    return run


class _NoLastCheckpoint(TrainerCallback):
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save &= state.global_step < state.max_steps


class Run(PreparedRun):
    """A checked recipe with its trainer, for taking the steps of `train` one by one.

    Example:
        >>> run = Run.prepare(data="scans/", output_dir="runs/first")
        >>> run.trainer.add_callback(MyCallback())
        >>> run.fit()
        >>> run.write_audit()
    """

    @classmethod
    def prepare(cls, **options: Any) -> "Run":
        """Refuse all that can be refused before training. No file of a run is written or changed."""
        setup = Setup(**options)
        rows = setup.divide(as_rows(setup.recipe.data, classes=setup.fixed_classes, **setup.loader_options))
        model, processor = setup.make_model(rows)
        trainer = setup.method(
            model=model,
            args=setup.make_arguments(rows, model),
            train_dataset=rows.source,
            target_dataset=rows.target,
            eval_dataset=rows.validation,
            processing_class=processor,
            settings=setup.settings,
            **setup.fairness_options,
        )
        return cls.of(setup, rows, trainer)

    @classmethod
    def of(cls, setup: Setup, rows: Roles, trainer: FairTrainer) -> "Run":
        """The run of a trainer that was built from a `Setup`. It is refused if its folder holds another."""
        folder, resolved = Path(trainer.args.output_dir), setup.resolve(rows, trainer)
        refuse_other_run(folder, resolved)
        trainer.accelerator.wait_for_everyone()
        return cls(folder, setup.recipe, resolved, rows, trainer, setup.hub_options)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Another run may have taken the folder since `prepare`. Then every process stops."""
        with ExitStack() as held:
            refusals = []
            try:
                if self.trainer.args.should_save:
                    held.enter_context(lock_folder(self.folder))
                    refuse_other_run(self.folder, self.resolved)
            except InputError as error:
                refusals.append(error)
            for refusal in gather_object(refusals):
                raise refusal
            yield

    def fit(self) -> None:
        """Train from the last whole checkpoint, if there is one, and write `model/`. A finished run is left alone."""
        trainer, keeps_checkpoints = self.trainer, "save_total_limit" in self.resolved
        with self._locked():
            finished, checkpoint = (self.folder / "model").is_dir(), get_last_checkpoint(self.folder)
            trainer.accelerator.wait_for_everyone()
            if finished:
                trainer.accelerator.print(f"{self.folder} is already trained: {headline(self)}.")
                return
            if trainer.args.should_save:
                write_recipe(self.folder, self.resolved)
                record_run(self)
                print(summary(self, checkpoint), flush=True)
            if not keeps_checkpoints:
                trainer.add_callback(_NoLastCheckpoint)
            trainer.train(resume_from_checkpoint=checkpoint)
            if trainer.args.should_save:
                write_file(self.folder / HISTORY_FILE, json_text(trainer.state.log_history))
                with write_folder(self.folder / "model", replace=True) as folder:
                    write_model(self, folder)
            if not keeps_checkpoints:
                trainer.discard_checkpoints()
            trainer.accelerator.wait_for_everyone()

    def write_audit(self) -> None:
        """Audit the model as it was saved, so that the scores are those that its users will get. Then publish it."""
        with self._locked():
            self.audit = audit_run(self)
            if self.trainer.args.should_save:
                publish(self)
