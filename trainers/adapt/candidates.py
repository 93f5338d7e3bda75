"""The ways in which `adapt` may change a model. A new one is a `Candidate`, and a line in `trained_candidates`."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PrinterCallback

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.selecting import groups_by_file
from fairdomain_hf.inference.familiarity import remember_images
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.trainers.adapt.label_fit import score_and_sketch
from fairdomain_hf.trainers.adapt.passes import Passes
from fairdomain_hf.trainers.adapt.selection import MAX_UNLABELLED
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.copies import batch_norms
from fairdomain_hf.trainers.engine.defaults import default_learning_rate, make_arguments
from fairdomain_hf.trainers.engine.inputs import without_labels
from fairdomain_hf.trainers.engine.patches import pool_of
from fairdomain_hf.trainers.objectives.groups import TrainingGroups

MIN_STEPS, MAX_STEPS, EPOCHS = 100, 2000, 5
MIN_UNLABELLED = 8

Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class BaseModel:
    """A trainable copy of the user's model. `scratch` is a folder for the trainers, which save nothing in it."""

    model: FairModel
    processor: FairProcessor
    settings: AdaptSettings
    scratch: Path
    passes: Passes

    @property
    def batch_size(self) -> int:
        return self.model.task.batch_size(self.processor.image_size)

    def pieces_of(self, cases: Cases) -> Sequence[range]:
        """The rows of each thing that the network reads: a picture, a slice, or for a 3-D network a volume."""
        if self.model.task.reads_patches:
            return [cases.rows_of(case) for case in range(len(cases))]
        return [range(row, row + 1) for row in range(len(cases.rows))]

    def training_arguments(self, images: int = 0) -> Any:
        settings, for_epochs = self.settings, math.ceil(EPOCHS * images / self.batch_size)
        steps = settings.max_steps or int(np.clip(for_epochs, MIN_STEPS, MAX_STEPS))
        return make_arguments(
            {
                "output_dir": self.scratch,
                "max_steps": steps,
                "warmup_steps": steps // 20,
                "learning_rate": settings.learning_rate or default_learning_rate(self.model) / 2,
                "weight_decay": 0.01,
                "per_device_train_batch_size": self.batch_size,
                "seed": settings.seed,
                "use_cpu": settings.use_cpu,
                "save_strategy": "no",
                "logging_strategy": "no",
                "disable_tqdm": True,
            }
        )

    def copy(self, weights: Weights | None = None) -> FairModel:
        model = copy.deepcopy(self.model)
        if weights:
            model.load_state_dict(weights)
        return model


class Candidate(ABC):
    """One way to change a model: how it is fitted, what it predicts, and how it is saved.

    It is fitted once for each fold of a cross-validation. A `fold` of None means the final model, which is saved.

    Attributes:
        is_held_near: whether its own fit keeps it close to the given model. Such a change seldom harms, and few labels
            seldom prove its gain, so it is refused only if its scores show a loss.
    """

    name: str
    folds = 3
    is_held_near = False

    def __init__(self, base: BaseModel) -> None:
        self.base = base

    @property
    def processor(self) -> FairProcessor:
        return self.base.processor

    @abstractmethod
    def fit(self, training_sets: Sequence[Cases]) -> None:
        """Fit each fold's model on its labelled cases."""

    @abstractmethod
    def model(self, fold: int | None = None) -> FairModel: ...

    def predict(self, cases: Cases, fold: int | None = None) -> pd.DataFrame:
        """A row for each case, as `score_and_sketch` gives it."""
        return score_and_sketch(self.model(fold), self.processor, cases)

    def objection(self) -> str | None:
        """What its own fit says against it."""
        return None

    def save(self, folder: Path, images: Any) -> FairModel:
        """Save the final model, to which the rows `images` are now familiar, and return it."""
        model = self.model()
        remember_images(model, images)
        model.save_pretrained(folder)
        self.processor.save_pretrained(folder)
        return model


class NewWeights(Candidate):
    """It changes only the weights, so any model will do."""

    @abstractmethod
    def weights(self, fold: int | None = None) -> Weights: ...

    def model(self, fold: int | None = None) -> FairModel:
        return self.base.copy(self.weights(fold))


class FineTuned(NewWeights):
    """All weights are trained, from those of `start` if given. The groups of `balanced` are drawn evenly."""

    def __init__(self, base: BaseModel, start: NewWeights | None = None, balanced: Sequence[str] = ()) -> None:
        super().__init__(base)
        self.start, self.balanced = start, balanced
        self.name = f"{start.name} and fine-tuned" if start else "fine-tuned"
        if balanced:
            self.name += " on balanced groups"

    def fit(self, training_sets: Sequence[Cases]) -> None:
        shown = tqdm(training_sets, self.name.capitalize(), unit="fold", leave=False, disable=None)
        self._folds = [self.trained(cases, fold) for fold, cases in enumerate(shown)]

    def weights(self, fold: int | None = None) -> Weights:
        return mean_weights(*self._folds) if fold is None else self._folds[fold]

    def trained(self, cases: Cases, fold: int) -> Weights:
        base, bins = self.base, self.base.settings.bins or {}
        trainer = FineTuningTrainer(
            self.start.model(fold) if self.start else base.copy(),
            base.training_arguments(len(base.pieces_of(cases))),
            train_dataset=cases.rows,
            processing_class=base.processor,
            settings={"soft_dice_weight": float(base.model.task.metric == "dice"), "average_weights": 0.0},
            attributes=[each for each in self.balanced if groups_by_file(cases.frame, each, bins).nunique() > 1],
            bins=bins,
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        return trainer.network.cpu().state_dict()


class FineTuningTrainer(FairTrainer):
    """Plain training that leaves batch norm's statistics alone. With `attributes`, it draws their groups evenly."""

    def prepare(self) -> None:
        self.held_norms = batch_norms(self.network)
        if self.attributes:
            self.row_chances = TrainingGroups.find(self.source.frame, self.attributes, self.bins).balanced_chances()


class Renormalised(NewWeights):
    """Batch norm's statistics are taken on unlabelled images, so every fold has the same model."""

    name = "renormalised"

    def __init__(self, base: BaseModel, unlabelled: Cases) -> None:
        super().__init__(base)
        self.unlabelled = unlabelled

    @classmethod
    def if_possible(cls, base: BaseModel, unlabelled: Cases | None) -> "Renormalised | None":
        if unlabelled and len(base.pieces_of(unlabelled)) >= MIN_UNLABELLED and batch_norms(base.model):
            return cls(base, unlabelled)
        return None

    @torch.no_grad()
    def fit(self, training_sets: Sequence[Cases]) -> None:
        base, pieces, model = self.base, self.base.pieces_of(self.unlabelled), self.base.copy().eval()
        rng = np.random.default_rng(base.settings.seed)
        chosen = [row for piece in rng.permutation(len(pieces))[:MAX_UNLABELLED] for row in pieces[piece]]
        pool = pool_of(without_labels(self.unlabelled.rows.select(chosen)), base.processor)
        for norm in batch_norms(model):
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean over the batches
        for rows in np.array_split(np.arange(len(pool)), max(1, len(pool) // base.batch_size)):
            sample = pool.draw(rows, model.device, rng)
            model(base.processor.normalise(sample.pixels), sample.attribute_ids, **sample.text)
        self._weights = model.cpu().state_dict()

    def weights(self, fold: int | None = None) -> Weights:
        return self._weights


class Halfway(NewWeights):
    """The mean of the untouched weights and those of a candidate that is fitted already."""

    def __init__(self, other: NewWeights) -> None:
        super().__init__(other.base)
        self.other, self.name = other, f"half {other.name}"

    @property
    def processor(self) -> FairProcessor:
        return self.other.processor

    def fit(self, training_sets: Sequence[Cases]) -> None:
        pass

    def weights(self, fold: int | None = None) -> Weights:
        return mean_weights(self.base.model.state_dict(), self.other.weights(fold))


def trained_candidates(
    base: BaseModel, unlabelled: Cases | None, attributes: Sequence[str], helps: Callable[[Candidate], bool]
) -> Iterator[Candidate]:
    """Each is fitted and scored before the next is asked for. `attributes` are those whose groups can be balanced."""
    yield (fine_tuned := FineTuned(base))
    yield Halfway(fine_tuned)
    if attributes:
        yield FineTuned(base, balanced=attributes)
    if renormalised := Renormalised.if_possible(base, unlabelled):
        yield renormalised
        yield Halfway(renormalised)
        if helps(renormalised):
            yield FineTuned(base, start=renormalised)


def mean_weights(*members: Weights) -> Weights:
    """Models that were tuned from one start can be averaged (Wortsman et al., 2022)."""
    return {
        name: torch.stack([each[name].cpu() for each in members]).mean(0) if first.is_floating_point() else first
        for name, first in members[0].items()
    }
