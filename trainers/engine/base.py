"""The base of every method. On its own it is `erm`: plain supervised training on the source."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import TrainingArguments

from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.scorer import validation_score
from fairdomain_hf.models import CLASSIFICATION, SEGMENTATION, FairModel, FairOutput, FairProcessor
from fairdomain_hf.models.lora import has_lora
from fairdomain_hf.models.losses import cross_entropies, dice_loss, soft_dice
from fairdomain_hf.trainers.engine.augment import random_affine, warp
from fairdomain_hf.trainers.engine.batches import Batch, Pool, Sample, to_device
from fairdomain_hf.trainers.engine.environments import Environments
from fairdomain_hf.trainers.engine.phases import Losses, PhasedTrainer
from fairdomain_hf.trainers.engine.pushing import push_run
from fairdomain_hf.trainers.engine.settings import Settings
from fairdomain_hf.trainers.objectives import Objective, ObjectiveSettings, TrainingGroups

SOURCE_STREAM, TARGET_STREAM = 0, 1


class FairTrainer(PhasedTrainer):
    """Draws and augments batches, and computes the supervised loss. A method overrides `losses`, and little else.

    Class attributes:
        settings_class: the method's settings.
        tasks: the tasks that it makes sense for.
        adapts: whether it sees unlabelled target images.
        min_environments: how many environments it needs; 0 if it uses none.
        argument_defaults: its own defaults for `TrainingArguments`.
        model_defaults: its own defaults for the model's config.
        default_objective, dafn_by_default: what it switches on over `--attributes`, unless told otherwise.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    tasks: ClassVar[tuple[str, ...]] = (SEGMENTATION, CLASSIFICATION)
    adapts: ClassVar[bool] = False
    min_environments: ClassVar[int] = 0
    argument_defaults: ClassVar[dict[str, Any]] = {}
    model_defaults: ClassVar[dict[str, Any]] = {}
    default_objective: ClassVar[str | None] = None
    dafn_by_default: ClassVar[bool] = False

    def __init__(
        self,
        model: FairModel,
        args: TrainingArguments,
        processor: FairProcessor,
        source: Pool,
        target: Pool | None = None,
        environments: Environments | None = None,
        settings: Settings | None = None,
        validation: Dataset | None = None,
        **trainer_options: Any,
    ) -> None:
        super().__init__(model, args, eval_dataset=validation, **trainer_options)
        self.processor, self.source = processor, source
        self.target: Any = target
        self.environments: Any = environments
        self.settings: Any = replace(settings) if settings else self.settings_class()
        self.batch_size: int = args.per_device_train_batch_size
        if self.settings.head_lr_factor is None:
            self.settings.head_lr_factor = 10.0 if model.config.pretrained_backbone and not has_lora(model) else 1.0
        if self.settings.soft_dice_weight is None and model.prompted:
            self.settings.soft_dice_weight = 1.0
        self.groups: TrainingGroups | None = None
        self._chances: np.ndarray | None = None
        model.updates_dafn = False
        self.prepare()
        self.model.to(args.device).train()
        self.refuse_accumulating(self.phases())
        self._refuse_splitting_a_term()

    @classmethod
    def check_model(cls, model_class: type[FairModel]) -> str | None:
        """Why this method makes no sense for the model, or None if it does."""
        if model_class.task not in cls.tasks:
            return f"the method is for {' and '.join(cls.tasks)}, and the model does {model_class.task}"
        return None

    def prepare(self) -> None:
        """Choose the settings that were left as None, and put the method's modules and buffers into `memory`."""

    def batch_wide_term(self) -> str | None:
        """A part of the loss that is no mean over images, if it has one. Gradients cannot then be accumulated."""
        pooled = self.network.task == SEGMENTATION and self.settings.dice_weight
        return "the Dice loss of --dice-weight" if pooled else None

    def _refuse_splitting_a_term(self) -> None:
        folder = Path(self.args.output_dir)
        has_begun = (folder / "model").is_dir() or any(folder.glob("checkpoint-*"))  # a stored run goes on as it began
        if self.args.gradient_accumulation_steps > 1 and (term := self.batch_wide_term()) and not has_begun:
            raise InputError(
                f"This run cannot accumulate gradients, because {term} is taken over a whole batch. "
                "Raise --per-device-train-batch-size instead, with --gradient-checkpointing if memory is short."
            )

    def summary(self) -> list[str]:
        """Lines to print before training."""
        return []

    def record(self) -> dict[str, Any]:
        """Facts to keep in `recipe.yaml`. A run does not resume if one whose name ends in `fingerprint` has changed."""
        return {}

    def add_objective(self, objective: type[Objective], groups: TrainingGroups, settings: ObjectiveSettings) -> None:
        """Let a fairness objective over the source's `groups` take the place of the mean supervised loss."""
        if self.args.gradient_accumulation_steps > 1 and not objective.accumulates:
            raise InputError("This objective compares the groups of a whole batch, so it cannot accumulate gradients.")
        if settings.balance_groups:
            if self.chooses_rows:
                raise InputError("This method chooses its own batches. Leave --balance-groups out.")
            self._chances = groups.balanced_chances()
        self.groups = groups
        self.memory.objective = objective.for_run(self, groups, settings)
        self.model.to(self.args.device).train()

    def losses(self, batch: Batch, phase: str) -> Losses:
        return {"source": self.supervised_loss(self.run(batch.source), batch.source)}

    def run(self, sample: Sample, network: Callable[..., FairOutput] | None = None, **inputs: Any) -> FairOutput:
        """The outputs of the network, or of a copy of it, with each image under its own attributes and prompt."""
        if sample.input_ids is not None:
            inputs |= {"input_ids": sample.input_ids, "attention_mask": sample.attention_mask}
        return (network or self.network)(self.processor.normalise(sample.pixels), sample.attribute_ids, **inputs)

    def run_together(self, *samples: Sample) -> list[FairOutput]:
        """The outputs for several samples from one pass, in which batch norm treats all alike, as it will in use."""
        joint = self.run(sum(samples[1:], samples[0]))
        return [joint.take(slice(*ends)) for ends in pairwise(accumulate(map(len, samples), initial=0))]

    @torch.no_grad()
    def pooled_width(self) -> int:
        """For `prepare`: how many channels the network's `pooled` output has."""
        return self.run(self.source.take(np.arange(1), self.args.device), self.network.eval()).pooled.shape[1]

    def sample_losses(self, outputs: FairOutput, sample: Sample) -> Tensor:
        """The supervised loss of each image, (B,)."""
        losses = cross_entropies(outputs.logits, sample.labels, smoothing=self.args.label_smoothing_factor)
        if self.network.task != SEGMENTATION:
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
        return dict.fromkeys([*self.network.head_parameters(), *self.memory.parameters()], rate)

    # Batches

    def next_batch(self) -> Batch:
        rows = self.source_rows()
        source = self.augmented(self.source.take(rows, self.args.device))
        if self.groups is not None:
            source.groups = to_device(self.groups.of_rows[rows], self.args.device)
        if self.environments:
            source.environments = to_device(self.environments.of_positions(len(source)), self.args.device)
            source.pixels = self.environments.restyle(source.pixels)
        return Batch(source, self.augmented(self.target_sample()) if self.adapts else None, rows)

    @property
    def chooses_rows(self) -> bool:
        """Whether the method has its own rule for which source images a batch holds."""
        return bool(self.environments) or type(self).source_rows is not FairTrainer.source_rows

    def source_rows(self) -> np.ndarray:
        if self._chances is not None:
            return self.rng.choice(len(self.source), self.batch_size, p=self._chances)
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
        return self.target.take(self.next_rows(np.arange(len(self.target)), TARGET_STREAM), self.args.device)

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
        matrices = random_affine(sample.pixels, flip=bool(self.settings.flip), **amounts)
        has_masks = self.network.task == SEGMENTATION
        pixels, masks = warp(sample.pixels, sample.labels if has_masks else None, matrices)
        return replace(sample, pixels=pixels, labels=masks if has_masks else sample.labels)

    def sweep(self, pool: Pool, measure: Callable[[Sample], tuple[Tensor, ...]]) -> Iterator[tuple[Tensor, ...]]:
        """For `refresh`: measure a whole pool, unaugmented, in chunks that come in row order.

        The ranks share the work, and every rank gets all the results. `measure` returns tensors with a row per image.
        """
        count, ranks = self.args.per_device_eval_batch_size, self.args.world_size
        for start in range(0, len(pool), count * ranks):
            # Ranks must pass equal shapes, so the last chunk repeats its last row.
            rows = (start + self.args.process_index * count + np.arange(count)).clip(max=len(pool) - 1)
            with self.accelerator.autocast():
                measured = measure(pool.take(rows, self.args.device))
            yield tuple(self.accelerator.gather(part.contiguous())[: len(pool) - start] for part in measured)

    # What `Trainer` does with a plain model

    def evaluate(self, eval_dataset: Dataset | None = None, *_: Any, **__: Any) -> dict[str, float]:
        """Mean Dice or AUC on the source's validation rows, as `eval_score`. Nothing else may choose a checkpoint."""
        self.agree_on_batch_norm()
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        metrics = {"eval_score": validation_score(self.network, self.processor, rows, self.args)}
        self.model.train()
        self.log(metrics)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Save the network and its processor, and nothing of the method."""
        if self.args.should_save:
            folder = str(output_dir or Path(self.args.output_dir) / "model")
            self.network.save_pretrained(folder)
            self.processor.save_pretrained(folder)

    def push_to_hub(self, commit_message: str | None = None, **options: Any) -> Any:
        """Publish `model/` alone, privately unless told otherwise. `Trainer`'s own would upload the whole run."""
        return push_run(self.args, commit_message, **options)
