"""A recipe in, a run out: check everything, train, save the model, and audit what was saved."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm
from transformers import AutoModel, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from fairdomain_hf.data import load_dataset, names_a_side
from fairdomain_hf.errors import InputError
from fairdomain_hf.groups import Bins, columns_of, parse_bins, parse_names
from fairdomain_hf.models import MODELS, SEGMENTATION, FairProcessor
from fairdomain_hf.models.card import model_card
from fairdomain_hf.reports import WorstCases, print_audit, save_audit
from fairdomain_hf.scoring import audit
from fairdomain_hf.trainers.assembly import make_model, make_processor, model_class_of, source_classes
from fairdomain_hf.trainers.base import FairTrainer
from fairdomain_hf.trainers.defaults import complete_arguments, make_arguments
from fairdomain_hf.trainers.environments import APPEARANCE, DOMAINS, MAX_ENVIRONMENTS, Environments
from fairdomain_hf.trainers.evaluation import score_cases
from fairdomain_hf.trainers.files import written_whole
from fairdomain_hf.trainers.methods import method_named
from fairdomain_hf.trainers.pool import Pool, metadata
from fairdomain_hf.trainers.recipe import LOADER_OPTIONS, RECORD, Recipe, split_options
from fairdomain_hf.trainers.roles import Roles, assign_roles, groups_by_file
from fairdomain_hf.trainers.run_folder import refuse_foreign_folder, refuse_other_run, resolved_recipe, write_recipe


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
    audit: Any = None

    @classmethod
    def prepare(cls, **options: Any) -> "Run":
        """Refuse all that can be refused before training. No file of a run is written or changed."""
        recipe, settings, given = split_options(options)
        method, model_class = method_named(recipe.method), model_class_of(recipe)
        if reason := method.check_model(model_class):
            raise InputError(f"--method {recipe.method} cannot train --model {recipe.model}: {reason}.")
        if recipe.environments and not method.min_environments:
            raise InputError(f"--method {recipe.method} uses no environments. Leave --environments out.")
        # The full arguments depend on the data; these first ones tell the processes apart.
        launch = make_arguments({name: given[name] for name in given if not name.startswith(("load_best", "eval_"))})
        folder, task, bins = Path(launch.output_dir), model_class.task, _bins(recipe)
        refuse_foreign_folder(folder)
        with launch.main_process_first():
            data = load_dataset(recipe.data, task=task, **{name: getattr(recipe, name) for name in LOADER_OPTIONS})
            roles = assign_roles(data, recipe, task, method.adapts, bins)
            processor = make_processor(recipe, roles, task, bins)
            source = Pool(roles.source, processor)
            target = None if roles.target is None else Pool(roles.target, processor)
        classes = source_classes(roles, source, task)
        if source.labels is not None:
            _refuse_unlearned_labels(roles, classes)
            source.labels = np.array([classes.index(roles.facts.label_classes[label]) for label in source.labels])
        environments = _environments(recipe, method, roles, source)
        set_seed(launch.seed)
        model = make_model(recipe, processor, classes, method.model_defaults)
        if settings.flip is None:
            settings.flip = not names_a_side(classes)
        multiple = len(environments) if environments else 1
        arguments = complete_arguments(
            method.argument_defaults | given, model, processor.image_size, len(source), multiple, launch.world_size
        )
        args = make_arguments(arguments)
        if args.eval_strategy != "no" and roles.validation is None:
            raise InputError("Evaluating during training needs labelled validation rows in a source domain.")
        trainer = method(model, args, processor, source, target, environments, settings, roles.validation)

        recipe.source, recipe.target = ",".join(roles.sources), ",".join(roles.targets) or None
        recipe.image_size, recipe.fia = processor.image_size, ",".join(processor.attribute_groups) or None
        recipe.attributes = recipe.attributes or recipe.fia
        recipe.environments = environments.rule if environments else None
        resolved = resolved_recipe(
            asdict(recipe) | asdict(trainer.settings) | arguments,
            data_fingerprint=roles.facts.fingerprint,
            simulated=roles.facts.simulated,
            classes=classes,
            environments=environments.names if environments else None,
            processes=args.world_size,
            checkpoint_kept="best on source validation data" if args.load_best_model_at_end else "last",
        )
        refuse_other_run(folder, resolved)
        trainer.accelerator.wait_for_everyone()
        return cls(folder, recipe, resolved, roles, trainer)

    def fit(self) -> None:
        """Train from the last whole checkpoint, if there is one, and write `model/`. A finished run is left alone."""
        trainer, facts = self.trainer, self.roles.facts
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
            with written_whole(self.folder / "model") as folder:
                trainer.save_model(folder)
                card = model_card(trainer.network, self.recipe.method, facts.simulated, facts.licence)
                card.save(folder / "README.md")
        trainer.accelerator.wait_for_everyone()

    def write_audit(self) -> None:
        """Audit the model as it was saved, so that the scores are those that its users will get."""
        args: TrainingArguments = self.trainer.args
        if not args.should_save:
            return
        model = AutoModel.from_pretrained(self.folder / "model").to(args.device)
        processor = FairProcessor.from_pretrained(self.folder / "model")
        rows, facts, attributes = self.roles.audited, self.roles.facts, parse_names(self.recipe.attributes)
        segments = model.task == SEGMENTATION
        gallery = WorstCases(facts.mask_classes) if segments else None
        scores = score_cases(model, processor, rows, args.per_device_eval_batch_size, facts.mask_classes, gallery)
        cases = pd.DataFrame(tqdm(scores, "Scoring", len(rows), leave=False, disable=args.disable_tqdm))
        known = ["file_name", *["patient_id"] * facts.has_patient_ids, "domain", *columns_of(attributes)]
        scored = set(rows["domain"])  # a target may have no labels at all
        self.audit = audit(
            metadata(rows)[known].join(cases),
            attributes,
            bins=_bins(self.recipe),
            positive_label=model.config.class_names[1] if not segments and model.config.num_labels == 2 else None,
            source=[domain for domain in self.roles.sources if domain in scored and self.roles.targets],
            target=[domain for domain in self.roles.targets if domain in scored],
            notes=self._notes(processor),
        )
        saved = self.folder / ("audit" if self.recipe.audit_split == "test" else f"audit-{self.recipe.audit_split}")
        save_audit(self.audit, saved)
        if gallery is not None:
            gallery.save(saved)
        print_audit(self.audit)
        print(f"The model is in {self.folder / 'model'}, and the report is {saved / 'report.html'}.")

    def _notes(self, processor: FairProcessor) -> list[str]:
        notes = ["The images are simulated."] if self.roles.facts.simulated else []
        if self.recipe.audit_split != "test":
            notes.append(f"These are scores on the {self.recipe.audit_split} split.")
        if count := self.roles.unlabelled_in_audit:
            notes.append(f"{count} {self.recipe.audit_split} images have no label and are not scored.")
        for attribute, known in processor.attribute_groups.items():
            groups = groups_by_file(metadata(self.roles.audited), attribute, processor.bins).dropna()
            if count := int((~groups.isin(known)).sum()):
                notes.append(f"For {count} images, training never saw their {attribute}; the model got it as unknown.")
        return notes

    def _summary(self, checkpoint: str | None) -> str:
        recipe, trainer = self.recipe, self.trainer
        images = "simulated images" if self.roles.facts.simulated else "images"
        lines = [
            f"Training {recipe.model}{f' with FIA on {recipe.fia}' if recipe.fia else ''} by {recipe.method}: "
            f"{trainer.args.max_steps} steps of {trainer.batch_size} at {recipe.image_size} px.",
            f"Source: {len(trainer.source)} {images} of {recipe.source}.",
        ]
        if recipe.target:
            use = f"{len(trainer.target)} {images}, without labels" if trainer.adapts else "unseen in training"
            lines.append(f"Target: {recipe.target}, {use}.")
        if names := self.resolved[RECORD]["environments"]:
            lines.append(f"Environments ({recipe.environments}): {', '.join(names)}.")
        if recipe.model in MODELS and not recipe.backbone:
            lines.append("The encoder starts from scratch. For real images, try --backbone microsoft/resnet-18.")
        if checkpoint:
            lines.append(f"Resuming from {checkpoint}.")
        return "\n".join(lines)


def _bins(recipe: Recipe) -> Bins:
    return parse_bins(recipe.bins.split(";") if recipe.bins else None)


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
    environments = Environments.build(rule, frame, _bins(recipe))
    if not method.min_environments <= len(environments) <= MAX_ENVIRONMENTS:
        raise InputError(
            f"--method {recipe.method} needs {method.min_environments} to {MAX_ENVIRONMENTS} environments, and "
            f"--environments {rule} gives {len(environments)}. Try --environments {APPEARANCE}, or --bins for a number."
        )
    return environments
