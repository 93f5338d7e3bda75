"""The base of every method. On its own it is `erm`: plain supervised training on the source."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import TrainingArguments, set_seed

from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import IGNORE
from fairdomain_hf.inference.familiarity import remember_images
from fairdomain_hf.models import CLASSIFICATION, MODELS, MULTI_LABEL, SEGMENTATION, FairModel, FairOutput, Task
from fairdomain_hf.models.hub.card import model_card
from fairdomain_hf.models.hub.destination import CARD_FILE
from fairdomain_hf.models.losses import dice_loss, image_losses, soft_dice
from fairdomain_hf.models.parts.lora import add_peft, has_lora
from fairdomain_hf.models.precision import use_channels_last
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.trainers.engine import inputs
from fairdomain_hf.trainers.engine.augment import grid_of, random_affine, resample, roughen
from fairdomain_hf.trainers.engine.averaging import AverageWeights
from fairdomain_hf.trainers.engine.batches import Batch, Sample, to_device
from fairdomain_hf.trainers.engine.cache_lock import in_turn
from fairdomain_hf.trainers.engine.copies import batch_norms
from fairdomain_hf.trainers.engine.evaluation import EvaluatingTrainer
from fairdomain_hf.trainers.engine.modality import is_other_modality
from fairdomain_hf.trainers.engine.patches import bent, pool_of, random_motion, roughen_patches
from fairdomain_hf.trainers.engine.phases import Losses
from fairdomain_hf.trainers.engine.pushing import push_run
from fairdomain_hf.trainers.engine.settings import Settings
from fairdomain_hf.trainers.objectives import OBJECTIVES, OFF
from fairdomain_hf.trainers.objectives.groups import TrainingGroups

SOURCE_STREAM, TARGET_STREAM = 0, 1
PATCH_SETTINGS = {"roughen": True, "soft_dice_weight": 1.0, "average_weights": 0.5, "bend": 0.02}

Names = str | Sequence[str] | None


class FairTrainer(EvaluatingTrainer):
    """Plain supervised training, and the base of every method. A method overrides `losses`, and little else.

    Args:
        model: ours, a stock segmenter or classifier, a module from `wrap`, or a folder or Hub id. `trainer.network` is
            the model that is trained.
        args: any `TrainingArguments`. They are copied. The batch is rounded up to hold every environment equally.
        train_dataset: the source: rows with `image`, `mask` or `label`, and any attributes.
        eval_dataset: labelled rows for `evaluate`, or a dict of such sets.
        processing_class: the model's processor. By default, the one that was saved with it.
        target_dataset: images to adapt to. Their labels are removed, and a method that does not adapt ignores them.
        settings: the method's `settings_class`, or a dict of its fields.
        attributes: the columns whose groups `evaluate` scores and the objective trains on.
        bins: where numbers are cut into groups, such as `{"age": [40, 60]}`.
        objective: `fcl`, `group-dro`, `adversarial` or `febs`, with `objective_settings` and `objective_attributes`.
        environments: `domains`, `styles` or an attribute, for a method that compares them.
        fia, dafn: attributes for the model to read through these parts.
        peft_config: trains the encoder through adapters, which are merged into the saved model.
        **trainer_options: `Trainer`'s others, such as `callbacks`, `compute_metrics` and `optimizers`.

    Class attributes:
        settings_class: the method's settings.
        tasks: the tasks that it makes sense for. A method with `losses` of its own must name multi-label to get it.
        adapts, needs_target: whether it sees unlabelled target images, and whether it must.
        takes_patches: whether it can train a 3-D network. A method with `losses` of its own must say so.
        needs_features: whether it reads `feature_maps` or `pooled`.
        min_environments: how many environments it needs; 0 if it uses none.
        argument_defaults, model_defaults: its own defaults for a run's `TrainingArguments` and the model's config.

    Attributes that `prepare` may set:
        row_chances: each source image's chance of being drawn. By default they are gone through in turn.
        held_norms: the batch norm layers that keep their statistics.

    Example:
        >>> trainer = FairTrainer(model, TrainingArguments("out"), train_dataset=rows, attributes=["age"])
        >>> trainer.train()
        >>> trainer.evaluate(held_out)["eval_worst_score"]
        >>> trainer.save_model("out/model")
    """

    settings_class: ClassVar[type[Settings]] = Settings
    tasks: ClassVar[tuple[str, ...]] = (SEGMENTATION, CLASSIFICATION, MULTI_LABEL)
    adapts: ClassVar[bool] = False
    needs_target: ClassVar[bool] = True
    takes_patches: ClassVar[bool] = True
    needs_features: ClassVar[bool] = False
    min_environments: ClassVar[int] = 0
    argument_defaults: ClassVar[dict[str, Any]] = {}
    model_defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        # Such losses most often take a softmax, which is wrong for findings that occur together.
        if "losses" in vars(cls) and "tasks" not in vars(cls):
            cls.tasks = tuple(task for task in cls.tasks if task != MULTI_LABEL)
        if "losses" in vars(cls) and "takes_patches" not in vars(cls):
            cls.takes_patches = False

    def __init__(
        self,
        model: Any = None,
        args: TrainingArguments | None = None,
        data_collator: None = None,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | dict[str, Dataset] | None = None,
        processing_class: Any = None,
        model_init: Callable[[], Any] | None = None,
        *,
        target_dataset: Dataset | None = None,
        settings: Settings | Mapping[str, Any] | None = None,
        attributes: Names = None,
        bins: Any = None,
        objective: str | None = None,
        objective_settings: Any = None,
        objective_attributes: Names = None,
        environments: str | None = None,
        fia: Names = None,
        dafn: Names = None,
        peft_config: Any = None,
        **trainer_options: Any,
    ) -> None:
        if data_collator is not None:
            raise InputError("A method draws, resizes and augments its own batches. Leave data_collator out.")
        if not isinstance(train_dataset, Dataset) or (model is None) == (model_init is None):
            raise InputError("A trainer needs a model or a model_init, and a datasets.Dataset as its train_dataset.")
        args = copy.copy(args or TrainingArguments("trainer_output"))
        # `Trainer` would upload the whole folder, to a public repository.
        self._pushes, args.push_to_hub = args.push_to_hub, False
        self.settings: Any = inputs.own_settings(self.settings_class, settings)
        self.attributes = parse_names(attributes)
        set_seed(args.seed)  # for a new head, FIA and adapters
        model = model_init() if model_init else model
        model, processor, source = inputs.trainable(model, processing_class, train_dataset)
        objective = objective or self.settings.default_objective or OFF
        self.check_parts(model.task, type(model), objective, environments)
        self.bins = parse_bins(bins)
        cuts = self.bins | processor.bins  # a trained model goes on with its own groups
        inputs.check_source(source, model.task.label_column, self.attributes)
        target = self._target_rows(model, processor, target_dataset)
        seen = pd.concat([metadata(rows) for rows in (source, target) if rows is not None], ignore_index=True)
        groups_of = partial(inputs.groups_to_read, seen, bins=cuts)
        model = self._with_parts(model, groups_of, parse_names(fia), parse_names(dafn), peft_config)
        self.processor = model.own_processor = inputs.processor_for(model, processor, seen, cuts)
        self.source = inputs.labelled_pool(source, model, self.processor)
        self.target: Any = None if target is None else pool_of(target, self.processor)
        inputs.refuse_further_classes(self.source, model.config.class_names)
        self._choose_settings(model)
        self.environments: Any = inputs.environments_for(environments, self.min_environments, source, self.bins)
        share = len(self.environments) if self.environments else 1
        self.batch_size = args.per_device_train_batch_size = share * math.ceil(args.per_device_train_batch_size / share)
        if eval_dataset is not None:
            eval_dataset = self.rows_to_score(model, eval_dataset, source if args.load_best_model_at_end else None)
        trainer_options |= {"train_dataset": source, "eval_dataset": eval_dataset, "processing_class": self.processor}
        super().__init__(model, args, len(self.source), **trainer_options)
        self.refuse_unknown_metric()
        self.groups: TrainingGroups | None = None
        self.objective_settings: Any = None
        self.row_chances: np.ndarray | None = None
        holds = self.settings.hold_statistics and model.config.pretrained_backbone
        self.held_norms = batch_norms(model.encoder) if holds else []
        self.prepare()
        self.model.to(args.device)
        self.refuse_accumulating(self.phases())
        if args.gradient_accumulation_steps > 1 and (term := self.batch_wide_term()):
            raise InputError(
                f"This run cannot accumulate gradients, because {term} is taken over a whole batch. "
                "Raise --per-device-train-batch-size instead, with --gradient-checkpointing if memory is short."
            )
        if objective != OFF:
            self._add_objective(objective, objective_settings, parse_names(objective_attributes) or self.attributes)
        if self.settings.average_weights:
            self.add_callback(averaging := AverageWeights(model, self.settings.average_weights))
            self.memory.mean_weights = averaging.means
        self.model.to(args.device).train()

    @classmethod
    def check_model(cls, model_class: type[FairModel]) -> str | None:
        """Why this method makes no sense for a class of model, or None if it does."""
        return cls._check_task(model_class.task) if hasattr(model_class, "task") else None

    @classmethod
    def _check_task(cls, task: Task) -> str | None:
        if task.reads_patches and not cls.takes_patches:
            return "the method is for 2-D networks. A 3-D one is trained by erm or robust"
        return None if task in cls.tasks else f"the method is for {' and '.join(cls.tasks)}, and the model does {task}"

    @classmethod
    def check_parts(cls, task: Task, model_class: type[FairModel], objective: str, environments: str | None) -> None:
        """Refuse a model, an objective or environments that make no sense with this method."""
        if reason := cls.check_model(model_class) or cls._check_task(task):
            raise InputError(f"This method cannot train this model: {reason}.")
        if objective != OFF and task not in OBJECTIVES.named(objective).tasks:
            raise InputError(f"--objective {objective} is not for {task}, which the model does.")
        if environments and not cls.min_environments:
            raise InputError("This method uses no environments. Leave --environments out.")

    def _target_rows(self, model: FairModel, processor: Any, target: Dataset | None) -> Dataset | None:
        """Without any label, and only if the method may see them."""
        if self.adapts and target is None and self.needs_target:
            raise InputError("This method adapts to a target domain. Give its images as the target_dataset.")
        if not self.adapts or target is None:
            return None
        unlabelled = inputs.without_labels(target) if isinstance(target, Dataset) else target
        return inputs.without_labels(inputs.rows_for(model, processor, unlabelled, "train"))

    def _with_parts(self, model: FairModel, groups_of: Any, fia: list[str], dafn: list[str], peft: Any) -> FairModel:
        if self.needs_features:
            model.require_features(type(self).__name__)
        if not dafn and self.settings.dafn_by_default and not model.config.dafn_groups:
            dafn = self.attributes
        model = inputs.with_parts(model, self.model_defaults, fia, [] if dafn == [OFF] else dafn, groups_of)
        if peft is not None:
            add_peft(model, peft)
        if type(model) in MODELS.values():  # another's code may take a view that this layout forbids
            use_channels_last(model)
        model.updates_dafn = False
        return model

    def _choose_settings(self, model: FairModel) -> None:
        settings = self.settings
        if settings.head_lr_factor is None:
            is_gentle = model.config.pretrained_backbone and not (has_lora(model) or model.task.reads_patches)
            settings.head_lr_factor = 10.0 if is_gentle else 1.0
        for name, in_3d in PATCH_SETTINGS.items() if model.task.reads_patches else ():
            if getattr(settings, name) is None:
                setattr(settings, name, in_3d)
        settings.average_weights, settings.bend = settings.average_weights or 0.0, settings.bend or 0.0
        if settings.bend and not model.task.reads_patches:
            raise InputError("--bend is for a 3-D network.")
        if settings.soft_dice_weight is None and model.prompted:
            settings.soft_dice_weight = 1.0
        if settings.hold_statistics is None:
            settings.hold_statistics = model.task.holds_statistics
        if settings.roughen is None:
            settings.roughen = bool(
                self.source.has_masks and self.target and is_other_modality(self.source, self.target)
            )
        self.why_not_mirrored = None
        if settings.flip is None:
            self.why_not_mirrored = inputs.reason_not_to_mirror(self.source, self.target, model.config.class_names)
            settings.flip = not self.why_not_mirrored

    def _add_objective(self, name: str, settings: Any, attributes: list[str]) -> None:
        """Let a fairness objective over the source's groups take the place of the mean supervised loss."""
        objective, self.objective_settings = (
            OBJECTIVES[name],
            inputs.own_settings(OBJECTIVES.settings_class(name), settings),
        )
        if not attributes:
            raise InputError(f"--objective {name} compares groups. Name them with --attributes.")
        if self.args.gradient_accumulation_steps > 1 and not objective.accumulates:
            raise InputError("This objective compares the groups of a whole batch, so it cannot accumulate gradients.")
        self.groups = TrainingGroups.find(self.source.frame, attributes, self.bins)
        if self.objective_settings.balance_groups:
            if self.chooses_rows:
                raise InputError("This method chooses its own batches. Leave --balance-groups out.")
            self.row_chances = self.groups.balanced_chances()
        self.memory.objective = objective.for_run(self, self.groups, self.objective_settings)

    # What a method defines

    def prepare(self) -> None:
        """Choose the settings that were left as None, and put the method's modules and buffers into `memory`."""

    def batch_wide_term(self) -> str | None:
        """A part of the loss that is no mean over images, if it has one. Gradients cannot then be accumulated."""
        pooled = self.source.has_masks and self.settings.dice_weight
        return "the Dice loss of --dice-weight" if pooled else None

    def summary(self) -> list[str]:
        """Lines to print before training."""
        return []

    def record(self) -> dict[str, Any]:
        """Facts to keep in `recipe.yaml`. A run does not resume if one whose name ends in `fingerprint` has changed."""
        return {}

    def losses(self, batch: Batch, phase: str) -> Losses:
        return {"source": self.supervised_loss(self.run(batch.source), batch.source)}

    def run(self, sample: Sample, network: Callable[..., FairOutput] | None = None, **inputs: Any) -> FairOutput:
        """The outputs of the network, or of a copy of it, with each image under its own attributes and prompt."""
        inputs |= sample.text
        return (network or self.network)(self.processor.normalise(sample.pixels), sample.attribute_ids, **inputs)

    def run_together(self, *samples: Sample) -> list[FairOutput]:
        """The outputs for several samples from one pass, in which batch norm treats all alike, as it will in use."""
        joint = self.run(sum(samples[1:], samples[0]))
        return [joint.take(slice(*ends)) for ends in pairwise(accumulate(map(len, samples), initial=0))]

    @torch.no_grad()
    def pooled_width(self) -> int:
        """For `prepare`: how many channels the network's `pooled` output has."""
        self.network.require_features("This method or objective")
        return self.run(self.source.take(np.arange(1), self.args.device), self.network.eval()).pooled.shape[1]

    def sample_losses(self, outputs: FairOutput, sample: Sample) -> Tensor:
        """The supervised loss of each image, (B,)."""
        if own := self.compute_loss_func:
            each = zip(outputs.logits.split(1), sample.labels.split(1), strict=True)
            return torch.stack([own(FairOutput(logits=one), label, num_items_in_batch=None) for one, label in each])
        losses = image_losses(self.network.task, outputs.logits, sample.labels, self.args.label_smoothing_factor)
        if not self.source.has_masks:
            return losses
        if weight := self.settings.dice_weight:
            losses = (1 - weight) * losses + weight * dice_loss(outputs.logits, sample.labels)
        if weight := self.settings.soft_dice_weight:
            losses = losses + weight * (1 - soft_dice(outputs.logits, sample.labels))
        return losses

    def weighted(self, losses: Tensor, sample: Sample) -> Tensor:
        """Each image's loss as the method counts it, before any objective."""
        return losses

    def supervised_loss(self, outputs: FairOutput, sample: Sample) -> Tensor:
        """The loss on the labelled source view. A method calls this once a batch: it moves DAFN and the objective."""
        if outputs.moments:
            is_last_part = (self.draw + 1) % self.args.gradient_accumulation_steps == 0
            self.network.update_dafn(outputs.moments, settle=is_last_part)
        losses = self.weighted(self.sample_losses(outputs, sample), sample)
        if self.groups is None:
            return losses.mean()
        self.memory.objective.progress = self.step / self.args.max_steps
        return self.memory.objective(outputs, sample.labels, losses, sample.groups)

    def learning_rates(self) -> dict[nn.Parameter, float]:
        rate = self.args.learning_rate * self.settings.head_lr_factor
        new = [*self.network.head_parameters(), *self.network.dafn.parameters(), *self.memory.parameters()]
        return dict.fromkeys(new, rate)

    # Batches

    def next_batch(self) -> Batch:
        for norm in self.held_norms:  # `Trainer` wakes them after every evaluation
            norm.eval()
        rows = self.source_rows()
        source = self.augmented(self.source.draw(rows, self.args.device, self.rng))
        if self.groups is not None:
            source.groups = to_device(self.groups.of_rows[rows], self.args.device)
        if self.environments:
            source.environments = to_device(self.environments.of_positions(len(source)), self.args.device)
            source.pixels = self.environments.restyle(source.pixels)
        if self.settings.roughen:
            source.pixels = (roughen_patches if self.network.task.reads_patches else roughen)(source.pixels)
        return Batch(source, self.augmented(self.target_sample()) if self.target else None, rows)

    @property
    def chooses_rows(self) -> bool:
        """Whether the method has its own rule for which source images a batch holds."""
        return bool(self.environments) or type(self).source_rows is not FairTrainer.source_rows

    def source_rows(self) -> np.ndarray:
        if self.row_chances is not None:
            return self.rng.choice(len(self.source), self.batch_size, p=self.row_chances)
        if not self.environments:
            return self.next_rows(np.arange(len(self.source)), SOURCE_STREAM)
        share = self.batch_size // len(self.environments)
        by_environment = [
            self.next_rows(members, SOURCE_STREAM, environment, count=share)
            for environment, members in enumerate(self.environments.members)
        ]
        return np.stack(by_environment, 1).ravel()

    def target_sample(self) -> Sample:
        """The target images before augmentation. A method that gives them masks has those moved along."""
        rows = self.next_rows(np.arange(len(self.target)), TARGET_STREAM)
        return self.target.draw(rows, self.args.device, self.rng)

    def next_rows(self, rows: np.ndarray, *stream: int, count: int | None = None) -> np.ndarray:
        """This step's and rank's share of `rows`, which are gone through again and again, shuffled each time.

        `stream` tells one such sequence from another.
        """
        count = count or self.batch_size
        start = (self.draw * self.args.world_size + self.args.process_index) * count
        first, last = start // len(rows), (start + count - 1) // len(rows)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        shuffles = [np.random.default_rng([seed, len(stream), *stream, turn + 1]) for turn in range(first, last + 1)]
        return np.concatenate([shuffle.permutation(rows) for shuffle in shuffles])[start % len(rows) :][:count]

    def augmented(self, sample: Sample) -> Sample:
        if not (self.settings.augment or self.settings.flip):
            return sample
        amounts = {"zoom": 0.15, "degrees": 10, "shift": 0.05} if self.settings.augment else {}
        if rule := self.processor.voxel_rule:
            grid = grid_of(sample.pixels, random_motion(sample.pixels, rule, flip=bool(self.settings.flip), **amounts))
            grid = bent(grid, rule, self.settings.bend) if self.settings.augment and self.settings.bend else grid
        else:
            grid = grid_of(sample.pixels, random_affine(sample.pixels, flip=bool(self.settings.flip), **amounts))
        has_masks = self.source.has_masks
        pixels, masks = resample(sample.pixels, sample.labels if has_masks else None, grid)
        return replace(sample, pixels=pixels, labels=masks if has_masks else sample.labels)

    # What `Trainer` does with a plain model

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with in_turn(self.args):
            for pool in filter(None, (self.source, self.target)):
                remember_images(self.network, pool.rows)
                pool.take(np.arange(1), self.args.device)  # resizes the whole pool
        if self.source.has_masks and not any(((mask > 0) & (mask != IGNORE)).any() for mask in self.source.masks()):
            raise InputError(
                "The training masks hold only background and ignored pixels, so there is nothing to learn."
            )
        return super().train(*args, **kwargs)

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Save the network and its processor, and nothing of the method. By default they go to `OUTPUT_DIR/model`."""
        if self.args.should_save:
            folder = str(output_dir or Path(self.args.output_dir) / "model")
            self.network.save_pretrained(folder)
            self.processor.save_pretrained(folder)
        if self._pushes and not _internal_call:
            self.push_to_hub()

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Write our card to `OUTPUT_DIR/README.md`. It takes none of `Trainer`'s options."""
        if self.args.should_save:
            model_card(self.network, None, self.processor).save(Path(self.args.output_dir) / CARD_FILE)

    def push_to_hub(self, commit_message: str | None = None, **options: Any) -> Any:
        """Publish the model alone, privately unless told otherwise. `Trainer`'s own would upload the whole folder."""
        return push_run(self, commit_message, **options)
