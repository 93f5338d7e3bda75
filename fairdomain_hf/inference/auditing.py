"""From a model and labelled rows to a saved audit, at the end of a run and in `fairdomain evaluate` alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import Dataset

from fairdomain_hf.data import DatasetFacts
from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.predictor import Context
from fairdomain_hf.inference.scorer import Batching, Scorer
from fairdomain_hf.reports import WorstCases, save_audit
from fairdomain_hf.scoring import Audit, audit
from fairdomain_hf.scoring.cases import columns_named
from fairdomain_hf.scoring.settings import Settings as AuditSettings
from fairdomain_hf.tables.groups import Bins, columns_of

EVERY_SPLIT = "all"


@dataclass(frozen=True)
class AuditPlan:
    """The rows to score and what to ask of them. `unlabelled` counts the split's rows that cannot be scored."""

    rows: Dataset
    facts: DatasetFacts
    classes: ClassMap
    split: str
    unlabelled: int
    attributes: list[str]
    bins: Bins
    sources: list[str]
    targets: list[str]
    resamples: int = AuditSettings.resamples
    seed: int = AuditSettings.seed

    def audit(self, scores: pd.DataFrame, notes: Sequence[str]) -> Audit:
        frame = metadata(self.rows)
        known = ["file_name", *["patient_id"] * self.facts.has_patient_ids, "domain", *columns_of(self.attributes)]
        scored = set(frame["domain"])  # a target may have no labels at all
        return audit(
            frame[known].join(scores),
            self.attributes,
            bins=self.bins,
            resamples=self.resamples,
            seed=self.seed,
            positive_label=self.classes.names[1] if "score" in scores else None,
            source=[domain for domain in self.sources if domain in scored],
            target=[domain for domain in self.targets if domain in scored],
            notes=[*self._notes(), *notes],
        )

    def _notes(self) -> list[str]:
        notes = ["The images are simulated."] if self.facts.simulated else []
        if self.split == EVERY_SPLIT:
            notes.append("Every split is scored. That is a fair test only of a model that trained on none of them.")
        elif self.split != "test":
            notes.append(f"These are scores on the {self.split} split.")
        if self.unlabelled:
            images = "images" if self.split == EVERY_SPLIT else f"{self.split} images"
            notes.append(f"{self.unlabelled} {images} have no label and are not scored.")
        return notes


def save_with_gallery(result: Audit, scorer: Scorer, context: Context, folder: Path) -> None:
    """The worst cases are predicted once more, so that no process has to keep or send pictures."""
    if not scorer.predictor.segments:
        return save_audit(result, folder)
    gallery = WorstCases(scorer.classes.names)
    dice = result.cases[columns_named(result.cases, "dice")].mean(axis=1).to_numpy()
    worst = np.argsort(dice, kind="stable")[: gallery.keep].tolist()
    for batch in Batching(scorer.batching.size).own(worst):
        for _, case, (prediction,) in scorer.predicted(batch, [context]):
            scores = scorer.case_scores(case, prediction, distances=False)
            gallery.add(case["file_name"], np.asarray(case["image"]), case["mask"], prediction, scores)
    save_audit(result, folder, gallery)
