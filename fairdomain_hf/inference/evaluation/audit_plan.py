"""From a model and a dataset's cases to a saved audit, at the end of a run and in `fairdomain evaluate` alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from datasets import Dataset

from fairdomain_hf.data import DatasetFacts
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.predictor import Context
from fairdomain_hf.inference.scorer import Scorer
from fairdomain_hf.inference.seen import unseen_cases
from fairdomain_hf.inference.settings import EVERY_SPLIT
from fairdomain_hf.models import FairModel
from fairdomain_hf.models.hashing import weights_hash
from fairdomain_hf.reports import WorstCases, save_audit
from fairdomain_hf.scoring.audit.command import Audit, audit
from fairdomain_hf.scoring.cases.mask_files import ScoredPair, case_groups
from fairdomain_hf.scoring.cases.table import columns_named
from fairdomain_hf.scoring.disclosure import count_text
from fairdomain_hf.tables.flags import WHOLE_TABLE
from fairdomain_hf.tables.groups import Bins


@dataclass(frozen=True)
class AuditPlan:
    """The cases to score and what to ask of them. `options` are further keywords of `audit`."""

    cases: Cases
    facts: DatasetFacts
    classes: ClassMap
    split: str
    attributes: list[str]
    bins: Bins
    sources: list[str]
    targets: list[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def rows(self) -> Dataset:
        return self.cases.rows

    @property
    def simulated_note(self) -> list[str]:
        return ["The images are simulated."] if self.facts.simulated else []

    def keeping(self, kept: np.ndarray, notes: Sequence[str]) -> Self:
        return replace(self, cases=self.cases.select(kept), notes=[*self.notes, *notes])

    def unseen_by(
        self,
        run: Path | None,
        data: Mapping[str, Dataset],
        domains: Sequence[str] | None = None,
        same_patients: bool | None = None,
        by_split: bool = False,
    ) -> tuple[np.ndarray, list[str]]:
        """The cases of these domains that the run did not learn from, and notes on those that it did.

        With `by_split`, each case's column `split` says what it is to serve for.
        """
        frame, notes = self.cases.frame, []
        chosen = frame["domain"].isin(domains).to_numpy() if domains else np.ones(len(frame), bool)
        related = frame["patient_id"].isin(frame["patient_id"][chosen])  # the run may have seen their other images
        roles = frame["split"] if by_split else pd.Series(self.split, frame.index)
        unseen = np.zeros(len(frame), bool)
        for role in roles[related].unique():
            part = (related & (roles == role)).to_numpy()
            unseen[part], found = unseen_cases(run, self.cases.select(part), data, role, same_patients)
            notes += found
        return chosen & unseen, list(dict.fromkeys(notes))

    def scorable(self, label: str) -> Self:
        """Without the cases that lack their `mask` or `label` where others of their domain have one.

        A domain without any is judged by what needs none, and so is the rest of a planned sample.
        """
        frame, labelled = self.cases.frame, self.cases.have(label)
        kept = labelled | ~frame["domain"].isin(frame["domain"][labelled]).to_numpy() | ("label_chance" in frame)
        if kept.all():
            return self
        note = f"Of the cases, {count_text(int((~kept).sum()))} have no {label} and are not scored."
        return self.keeping(kept, [note])

    def audit(self, scores: pd.DataFrame, notes: Sequence[str]) -> Audit:
        scored = set(scores["domain"])
        findings = (
            {"blank_labels": "ignore"} if columns_named(scores.drop(columns="label", errors="ignore"), "label") else {}
        )
        return audit(
            scores.drop(columns=[] if self.facts.has_patient_ids else ["patient_id"]),
            self.attributes,
            bins=self.bins,
            ids_within=WHOLE_TABLE,  # the loader has settled who is one patient
            source=[domain for domain in self.sources if domain in scored],
            target=[domain for domain in self.targets if domain in scored],
            notes=[*self._notes(), *self.notes, *notes],
            **{**self.options, **findings},
        )

    def _notes(self) -> list[str]:
        notes = [*self.simulated_note, *self.facts.notes]
        if self.split == EVERY_SPLIT:
            notes.append("Every split is scored. That is a fair test only of a model that trained on none of them.")
        elif self.split != "test":
            notes.append(f"These are scores on the {self.split} split.")
        return notes


def subject(model: Any, data: Any, network: FairModel) -> dict[str, str]:
    """The names under which a report speaks of them. A path could name a person, so only its end is kept."""
    return {"model_name": _short_name(model), "data_name": _short_name(data), "model_hash": weights_hash(network)}


def _short_name(given: Any) -> str:
    if not isinstance(given, str | Path):
        return getattr(given, "display_name", None) or f"a {type(given).__name__} in memory"
    if not (path := Path(given).expanduser()).exists():
        return path.name if path.is_absolute() else str(given)
    path = path.resolve()
    return path.parent.name if path.stem in ("model", "metadata") else path.name


def save_with_gallery(result: Audit, scorer: Scorer, context: Context, folder: Path) -> None:
    """The worst cases are predicted once more, so that no process has to keep or send pictures."""
    gallery, frame = WorstCases(), scorer.cases.frame
    dice = result.cases[columns_named(result.cases, "dice")].mean(axis=1).dropna()
    if len(worst := dice.sort_values(kind="stable").index[: gallery.keep].tolist()):
        groups = case_groups(frame, result.settings.attributes, result.settings.bins)
        for case, (answer,) in replace(scorer, batching=replace(scorer.batching, quiet=True)).answers(worst, [context]):
            row, scores = case.row, scorer.case_scores(case, answer, distances=False)
            pair = (scorer.cases.image(row), case.kept, answer.values)
            gallery.add(ScoredPair(frame["file_name"][row], *pair, scores, scorer.classes.names, groups[row]))
    save_audit(result, folder, gallery or None)
