"""A recipe in, a run out: check everything, train, save the model, and audit what was saved."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import set_seed
from transformers.trainer_utils import get_last_checkpoint

from fairdomain_hf.data import load_dataset, names_a_side
from fairdomain_hf.data.options import loader_keywords
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_whole, written_whole
from fairdomain_hf.inference.model_inputs import truncation_note
from fairdomain_hf.models import MODELS
from fairdomain_hf.tables.groups import parse_names
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Pool
from fairdomain_hf.trainers.engine.defaults import complete_arguments, make_arguments, precision_note
from fairdomain_hf.trainers.engine.environments import APPEARANCE, DOMAINS, MAX_ENVIRONMENTS, Environments
from fairdomain_hf.trainers.methods.registry import method_named
from fairdomain_hf.trainers.objectives import TrainingGroups
from fairdomain_hf.trainers.runs.assembly import make_model, make_processor, model_class_of, source_classes
from fairdomain_hf.trainers.runs.auditing import audit_run
from fairdomain_hf.trainers.runs.folder import refuse_foreign_folder, refuse_other_run, resolved_recipe, write_recipe
from fairdomain_hf.trainers.runs.prompting import name_classes_in_template
from fairdomain_hf.trainers.runs.publishing import publish, take_hub_options, write_model
from fairdomain_hf.trainers.runs.recipe import RECORD, Recipe, objective_named, split_options
from fairdomain_hf.trainers.runs.roles import Roles, assign_roles

HISTORY_FILE = "history.json"


def train(**options: Any) -> "Run":
    """Do what `fairdomain train` does. The keywords are its flags, such as `data`, `method` and `max_steps`."""
    run = Run.prepare(**options)
    run.fit()
    run.write_audit()
    return run


@dataclass
class Run:
    """A checked recipe with its trainer. `audit` is set by `write_audit`, in the main process."""

    folder: Path
    recipe: Recipe
    resolved: dict[str, Any]
    roles: Roles
    trainer: FairTrainer
    hub_options: dict[str, Any]
    audit: Any = None

    @classmethod
    def prepare(cls, **options: Any) -> "Run":
        """Refuse all that can be refused before training. No file of a run is written or changed."""
        recipe, settings, given, objective_settings = split_options(options)
        hub_options, objective = take_hub_options(given), objective_named(recipe.objective)
        method, model_class = method_named(recipe.method), model_class_of(recipe)
        if reason := method.check_model(model_class):
            raise InputError(f"--method {recipe.method} cannot train --model {recipe.model}: {reason}.")
        if objective and model_class.task not in objective.tasks:
            raise InputError(
                f"--objective {recipe.objective} is not for {model_class.task}, which {recipe.model} does."
            )
        if recipe.environments and not method.min_environments:
            raise InputError(f"--method {recipe.method} uses no environments. Leave --environments out.")
        # The full arguments depend on the data; these first ones tell the processes apart.
        launch = make_arguments({name: given[name] for name in given if not name.startswith(("load_best", "eval_"))})
        folder, task, bins = Path(launch.output_dir), model_class.task, recipe.cuts()
        refuse_foreign_folder(folder)
        with launch.main_process_first():
            data = load_dataset(recipe.data, task=task, **loader_keywords(recipe))
            roles = assign_roles(data, recipe, task, method.adapts, bins)
            processor = make_processor(recipe, roles, model_class, bins)
            source = Pool(roles.source, processor)
            target = None if roles.target is None else Pool(roles.target, processor)
        classes = source_classes(roles, source, task)
        name_classes_in_template(processor, classes)
        if source.labels is not None:
            _refuse_unlearned_labels(roles, classes)
            source.labels = np.array([classes.index(roles.facts.label_classes[label]) for label in source.labels])
        environments = _environments(recipe, method, roles, source)
        set_seed(launch.seed)
        model = make_model(recipe, processor, classes, method.model_defaults)
        if settings.flip is None:
            settings.flip = not names_a_side([*classes, *source.prompts, *(target.prompts if target else [])])
        multiple = len(environments) if environments else 1
        arguments = complete_arguments(
            method.argument_defaults | given, model, processor.image_size, len(source), multiple, launch.world_size
        )
        args = make_arguments(arguments)
        if args.eval_strategy != "no" and roles.validation is None:
            raise InputError("Evaluating during training needs labelled validation rows in a source domain.")
        trainer = method(model, args, processor, source, target, environments, settings, roles.validation)
        if objective and objective_settings:
            groups = TrainingGroups.find(source.frame, parse_names(recipe.objective_attributes), bins)
            trainer.add_objective(objective, groups, objective_settings)

        recipe.source, recipe.target = ",".join(roles.sources), ",".join(roles.targets) or None
        recipe.image_size = processor.image_size
        recipe.attributes = recipe.attributes or ",".join(recipe.attributes_in_use) or None
        recipe.environments = environments.rule if environments else None
        resolved = resolved_recipe(
            [recipe, trainer.settings, objective_settings],
            arguments,
            data_fingerprint=roles.facts.fingerprint,
            simulated=roles.facts.simulated,
            classes=classes,
            environments=environments.names if environments else None,
            processes=args.world_size,
            precision=args.mixed_precision,
            checkpoint_kept="best on source validation data" if args.load_best_model_at_end else "last",
            **trainer.record(),
        )
        refuse_other_run(folder, resolved)
        trainer.accelerator.wait_for_everyone()
        return cls(folder, recipe, resolved, roles, trainer, hub_options)

    def fit(self) -> None:
        """Train from the last whole checkpoint, if there is one, and write `model/`. A finished run is left alone."""
        trainer = self.trainer
        finished = (self.folder / "model").is_dir()
        checkpoint = get_last_checkpoint(self.folder) if self.folder.is_dir() else None
        trainer.accelerator.wait_for_everyone()
        if finished:
            trainer.accelerator.print(f"{self.folder} is already trained.")
            return
        if trainer.args.should_save:
            write_recipe(self.folder, self.resolved)
            print(self._summary(checkpoint), flush=True)
        trainer.train(resume_from_checkpoint=checkpoint)
        if trainer.args.should_save:
            write_whole(self.folder / HISTORY_FILE, json.dumps(trainer.state.log_history, indent=1))
            with written_whole(self.folder / "model") as folder:
                write_model(self, folder)
        trainer.accelerator.wait_for_everyone()

    def write_audit(self) -> None:
        """Audit the model as it was saved, so that the scores are those that its users will get. Then publish it."""
        self.audit = audit_run(self)
        if self.trainer.args.should_save:
            publish(self)

    def _summary(self, checkpoint: str | None) -> str:
        recipe, trainer = self.recipe, self.trainer
        images = "simulated images" if self.roles.facts.simulated else "images"
        parts = {
            "FIA on": recipe.fia,
            "DAFN on": ",".join(recipe.dafn_attributes),
            "LoRA of rank": recipe.lora and recipe.lora_rank,
        }
        extras = " and ".join(f"{part} {value}" for part, value in parts.items() if value)
        lines = [
            f"Training {recipe.model}{extras and f' with {extras}'} by {recipe.method}: "
            f"{trainer.args.max_steps} steps of {trainer.batch_size} at {recipe.image_size} px.",
            f"Source: {len(trainer.source)} {images} of {recipe.source}.",
        ]
        if recipe.target:
            use = f"{len(trainer.target)} {images}, without labels" if trainer.adapts else "unseen in training"
            lines.append(f"Target: {recipe.target}, {use}.")
        if names := self.resolved[RECORD]["environments"]:
            lines.append(f"Environments ({recipe.environments}): {', '.join(names)}.")
        if trainer.groups:
            sizes = zip(trainer.groups.labels, trainer.groups.sizes, strict=True)
            lines.append(f"Objective {recipe.objective}: {', '.join(f'{label} ({size})' for label, size in sizes)}.")
        lines += truncation_note(trainer.processor, trainer.source.prompts) + trainer.summary()
        lines += precision_note(trainer.args)
        if not recipe.backbone and (suggested := recipe.model in MODELS and trainer.network.suggested_backbone):
            lines.append(f"The encoder starts from scratch. For real images, try --backbone {suggested}.")
        if checkpoint:
            lines.append(f"Resuming from {checkpoint}.")
        return "\n".join(lines)


def _refuse_unlearned_labels(roles: Roles, classes: list[str]) -> None:
    scored = {label for rows in (roles.audited, roles.validation) if rows is not None for label in rows["label"]}
    if unlearned := sorted({roles.facts.label_classes[label] for label in scored} - set(classes)):
        raise InputError(
            f"The label {unlearned[0]!r} is to be scored, but no source training image has it. "
            "Check its spelling, or move some of its patients to the training split."
        )


def _environments(recipe: Recipe, method: type[FairTrainer], roles: Roles, source: Pool) -> Environments | None:
    if not method.min_environments:
        return None
    rule = recipe.environments or (DOMAINS if len(roles.sources) > 1 else APPEARANCE)
    frame = source.frame.set_index("file_name", drop=False)
    if "label" in frame:
        frame["label"] = [roles.facts.label_classes[label] for label in frame["label"]]
    environments = Environments.build(rule, frame, recipe.cuts())
    if not method.min_environments <= len(environments) <= MAX_ENVIRONMENTS:
        raise InputError(
            f"--method {recipe.method} needs {method.min_environments} to {MAX_ENVIRONMENTS} environments, and "
            f"--environments {rule} gives {len(environments)}. Try --environments {APPEARANCE}, or --bins for a number."
        )
    return environments
