"""The ways in which `adapt` may change a model. Each changes only its weights, so any model will do."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformers import PrinterCallback

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.predictor import default_batch_size
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.trainers.adapt.choice import Groups
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Pool
from fairdomain_hf.trainers.engine.copies import batch_norms
from fairdomain_hf.trainers.engine.defaults import default_learning_rate, make_arguments
from fairdomain_hf.trainers.engine.inputs import without_labels
from fairdomain_hf.trainers.objectives.groups import TrainingGroups

FOLDS = 3
MIN_STEPS, MAX_STEPS, EPOCHS = 100, 2000, 5
MIN_UNLABELLED, MAX_UNLABELLED = 8, 256

Weights = Mapping[str, Tensor]


class FineTuner(FairTrainer):
    """Plain training that leaves batch norm's statistics alone. With `attributes`, it draws their groups evenly."""

    def prepare(self) -> None:
        self.held_norms = batch_norms(self.network)
        if self.attributes:
            self.row_chances = TrainingGroups.find(self.source.frame, self.attributes, self.bins).balanced_chances()


@dataclass(frozen=True)
class CandidateFitter:
    """Makes changed copies of one model. `scratch` is a folder for the trainers, which save nothing in it."""

    model: FairModel
    processor: FairProcessor
    settings: AdaptSettings
    scratch: Path

    def arguments(self, images: int = 0) -> Any:
        settings, batch = self.settings, default_batch_size(self.model.task, self.processor.image_size)
        steps = settings.max_steps or int(np.clip(math.ceil(EPOCHS * images / batch), MIN_STEPS, MAX_STEPS))
        return make_arguments(
            {
                "output_dir": self.scratch,
                "max_steps": steps,
                "warmup_steps": steps // 20,
                "learning_rate": settings.learning_rate or default_learning_rate(self.model) / 2,
                "weight_decay": 0.01,
                "per_device_train_batch_size": batch,
                "seed": settings.seed,
                "use_cpu": settings.use_cpu,
                "save_strategy": "no",
                "logging_strategy": "no",
                "disable_tqdm": True,
            }
        )

    def holding(self, weights: Weights | None = None) -> FairModel:
        model = copy.deepcopy(self.model)
        if weights:
            model.load_state_dict(weights)
        return model

    def fine_tuned(self, cases: Cases, start: Weights | None = None, balanced: Sequence[str] = ()) -> Weights:
        trainer = FineTuner(
            self.holding(start),
            self.arguments(len(cases.rows)),
            train_dataset=cases.rows,
            processing_class=self.processor,
            settings={"soft_dice_weight": float(self.model.task.has_masks)},
            attributes=balanced,
            bins=self.settings.bins,
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        return trainer.network.state_dict()

    def halfway(self, weights: Weights) -> Weights:
        return mean_weights(self.model.state_dict(), weights)

    @torch.no_grad()
    def renormalised(self, cases: Cases | None) -> Weights | None:
        """With batch norm's statistics taken on these images. None if the model has none, or the images are too few."""
        if not cases or len(cases.rows) < MIN_UNLABELLED or not batch_norms(self.model):
            return None
        model = self.holding().eval()
        chosen = np.random.default_rng(self.settings.seed).permutation(len(cases.rows))[:MAX_UNLABELLED]
        pool = Pool(without_labels(cases.rows.select(chosen)), self.processor)
        for norm in batch_norms(model):
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean over the batches
        batches = max(1, len(pool) // default_batch_size(model.task, self.processor.image_size))
        for rows in np.array_split(np.arange(len(pool)), batches):
            sample = pool.take(rows, model.device)
            model(self.processor.normalise(sample.pixels), sample.attribute_ids, **sample.text)
        return model.state_dict()


def mean_weights(*members: Weights) -> Weights:
    """Models that were tuned from one start can be averaged (Wortsman et al., 2022)."""
    return {
        name: torch.stack([each[name] for each in members]).mean(0) if first.is_floating_point() else first
        for name, first in members[0].items()
    }


def held_out_folds(frame: pd.DataFrame, groups: Groups, strata: np.ndarray | None, seed: int) -> Iterator[np.ndarray]:
    """The cases of each fold. Patients stay whole, and each group and class is dealt out evenly."""
    kinds = pd.DataFrame(np.column_stack([np.zeros(len(frame)) if strata is None else strata, *groups.values()]))
    patients = kinds.groupby(frame["patient_id"].to_numpy()).first().sample(frac=1, random_state=seed)
    order = patients.sort_values(list(kinds), kind="stable").index
    return (frame["patient_id"].isin(order[fold::FOLDS]).to_numpy() for fold in range(FOLDS))
