"""The settings of `fairdomain adapt`. Reading and refusing them needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fairdomain_hf.data.options import LoaderOptions
from fairdomain_hf.scoring.settings import AIMS, AuditSettings, Threshold, read_goals, read_threshold
from fairdomain_hf.settings import setting
from fairdomain_hf.tables.flags import parse_bins, parse_names


def _read_operating_point(given: Any) -> Threshold:
    """As in an audit, but each class may have a goal of its own."""
    is_goal = any(given) if isinstance(given, Mapping) else isinstance(given, str) and given.strip().startswith(AIMS)
    return read_goals(given) if is_goal else read_threshold(given)


@dataclass
class AdaptSettings(LoaderOptions):
    target: list[str] | None = setting(None, "the new scanner's domain, if the data has several")
    source: list[str] | None = setting(None, "the old scanner's domains; by default the run's own, else the rest")
    attributes: list[str] | None = setting(
        None, "the groups to protect, such as sex,age; by default all that the data has", read=parse_names
    )
    bins: dict[str, list[float]] | None = setting(
        None, "where to cut numbers into groups, such as age=40,60,80;weight=70", read=parse_bins
    )
    threshold: Threshold = setting(
        None,
        "a classifier's operating point: a goal such as sensitivity=0.9, its threshold, a saved rule, or none "
        "(default: the model's own rule)",
        read=_read_operating_point,
    )
    same_patients: bool | None = setting(None, "whether an id that the model trained on means the same person here")
    unchecked: bool = setting(False, "with too few labels to check a change, make one all the same")
    labels: int | None = setting(None, "for a study, use the labels of only so many training patients, drawn by chance")
    max_steps: int | None = setting(None, "the steps of each fine-tuning; by default they follow the labels", low=1)
    learning_rate: float | None = setting(None, "the encoder's rate; by default half that of training", low=1e-12)
    use_cpu: bool = setting(False, "leave the GPU alone")
    seed: int = setting(0, "the seed of the folds, the training and the resamples")

    @property
    def goals(self) -> dict[str, float]:
        """Those that --threshold names."""
        return self.threshold if isinstance(self.threshold, dict) and any(self.threshold) else {}

    def for_scoring(self) -> AuditSettings:
        return AuditSettings(
            attributes=self.attributes or [], bins=self.bins or {}, threshold={}, seed=self.seed, blank_labels="ignore"
        )
