"""From a run's options to what a trainer takes: the rows, the model and the arguments."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import DatasetDict
from transformers import TrainingArguments, set_seed

from fairdomain_hf.data.options import loader_keywords
from fairdomain_hf.data.volumes import volume_rows
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.input_rule import VOXELS
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.models.hashing import weights_hash
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.defaults import complete_arguments, make_arguments
from fairdomain_hf.trainers.engine.inputs import environments_for
from fairdomain_hf.trainers.engine.pushing import take_hub_options
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.objectives import OFF
from fairdomain_hf.trainers.runs.assembly import make_model, make_processor, source_classes, starting_point
from fairdomain_hf.trainers.runs.folder import resolved_recipe, resumable_options
from fairdomain_hf.trainers.runs.recipe import Recipe
from fairdomain_hf.trainers.runs.roles import Roles, assign_roles

GIVEN_IN_PYTHON = "(given in Python)"
NEED_EVALUATION = ("load_best", "eval_", "lr_scheduler")


class Setup:
    """The steps of `train` before the trainer, for a script that builds its own. `examples/train_seg.py` shows them.

    Args:
        processor: the processor of a stock model object.
        **options: those of `train`.

    Attributes:
        recipe, settings: what to train, and the method's own settings.
        method: the trainer's class.
        loader_options: the keywords of `load_dataset`.
        fixed_classes: those of a wrapped classifier, which whole numbers in a plain dataset stand for.

    Example:
        >>> setup = Setup(data="scans/", output_dir="runs/mine")
        >>> rows = setup.divide(load_dataset("scans/", **setup.loader_options))
        >>> model, processor = setup.make_model(rows)
    """

    def __init__(self, processor: Any = None, **options: Any) -> None:
        self._given = [name for name, value in options.items() if value is not None]
        self.recipe, self.settings, self._arguments, self._objective_settings = resumable_options(options)
        recipe, self.hub_options = self.recipe, take_hub_options(self._arguments)
        self.method: type[FairTrainer] = METHODS[recipe.method]
        # The full arguments depend on the data; these first ones know the seed and the processes.
        early = {name: value for name, value in self._arguments.items() if not name.startswith(NEED_EVALUATION)}
        self._launch = make_arguments(early)
        set_seed(self._launch.seed)
        self._start = start = starting_point(recipe, processor)
        self.method.check_parts(start.task, start.model_class, recipe.objective or OFF, recipe.environments)
        self._origin = {} if isinstance(recipe.model, str) else {"model_fingerprint": weights_hash(start.model)}
        self.loader_options = loader_keywords(recipe) | {"task": start.task.name}
        if start.task.reads_patches and not start.processor:  # --window is then the network's, and not the data's
            self.loader_options |= {"grey_scaling": VOXELS, "window": None}
        elif start.processor and not (recipe.window or recipe.grey_scaling):
            self.loader_options["grey_scaling"] = start.processor.grey_scaling
        self.fixed_classes = start.fixed_classes

    def divide(self, data: DatasetDict) -> Roles:
        """The labelled `source`, the `target` without labels, the source's `validation` rows, and those to audit."""
        return assign_roles(data, self.recipe, self._start.task, self.method)

    def make_model(self, rows: Roles) -> tuple[FairModel, FairProcessor]:
        """With the classes and groups of the rows that the method may see."""
        processor = make_processor(self.recipe, rows, self._start)
        processor = processor.settled_by(rows.facts.grey_scaling)
        classes = source_classes(rows, processor, self._start)
        set_seed(self._launch.seed)
        return make_model(self.recipe, rows, self._start, processor, classes), processor

    def make_arguments(self, rows: Roles, model: FairModel) -> TrainingArguments:
        """Those that were given, with defaults that suit the rows and the model."""
        environments = environments_for(
            self.recipe.environments, self.method.min_environments, rows.source, self.recipe.cuts()
        )
        self._arguments = complete_arguments(
            self.method.argument_defaults | self._arguments,
            model,
            self.recipe.image_size or model.config.image_size,
            len(volume_rows(rows.source) if model.task.reads_patches else rows.source),
            len(environments) if environments else 1,
            self._launch.world_size,
        )
        args = make_arguments({"save_total_limit": 1} | self._arguments)
        if args.eval_strategy != "no" and rows.validation is None:
            raise InputError("Evaluating during training needs labelled validation rows in a source domain.")
        return args

    @property
    def fairness_options(self) -> dict[str, Any]:
        """The trainer's keywords for the attributes, the objective and the environments."""
        names = ("attributes", "objective", "objective_attributes", "environments", "dafn", "bins")
        return {name: getattr(self.recipe, name) for name in names} | {"objective_settings": self._objective_settings}

    def resolve(self, rows: Roles, trainer: FairTrainer) -> dict[str, Any]:
        """What `recipe.yaml` will hold."""
        recipe, args, environments = self.recipe, trainer.args, trainer.environments
        recipe.source, recipe.target = rows.sources, rows.targets or None
        recipe.attributes = recipe.attributes or recipe.attributes_in_use or None
        recipe.environments = environments.rule if environments else None
        objects = {name: GIVEN_IN_PYTHON for name in ("data", "model") if not isinstance(getattr(recipe, name), str)}
        return resolved_recipe(
            [recipe, trainer.settings, trainer.objective_settings],
            self._arguments | objects,
            self._given,
            data_fingerprint=rows.facts.fingerprint,
            simulated=rows.facts.simulated,
            classes=trainer.network.config.class_names,
            environments=environments.names if environments else None,
            processes=args.world_size,
            precision=args.mixed_precision,
            checkpoint_kept="best on source validation data" if args.load_best_model_at_end else "last",
            **self._origin,
            **trainer.record(),
        )


@dataclass
class PreparedRun:
    """A checked recipe with its trainer.

    Attributes:
        resolved: what `recipe.yaml` holds.
        roles: the rows that it learns from and is audited on.
        audit: set by `write_audit`, in the main process.
    """

    folder: Path
    recipe: Recipe
    resolved: dict[str, Any]
    roles: Roles
    trainer: FairTrainer
    hub_options: dict[str, Any]
    audit: Any = None
