"""The leading score overall, by group and for the worst group, without resampling."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.reading import open_table
from fairdomain_hf.scoring.cases.table import identified, prepare_cases
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.scoring.stats.domains import side_of
from fairdomain_hf.scoring.stats.estimates import count_patients
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_SHOWN
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.tables.groups import Bins


@dataclass(frozen=True)
class GroupScores:
    """Each score is NaN where it is undefined. Without a `worst_group`, as (attribute, name), `worst` is `overall`."""

    metric: str
    overall: float
    groups: dict[str, dict[str, float]]
    worst: float
    worst_group: tuple[str, str] | None


def group_scores(
    cases: pd.DataFrame,
    attributes: str | Iterable[str] | None = (),
    bins: Bins | None = None,
    positive_label: object = None,
    min_patients: int = MIN_PATIENTS_SHOWN,
) -> GroupScores:
    """The mean over classes of Dice or AUC, with all domains together. Rows without a label are skipped.

    Args:
        cases: a table as `audit` takes it, with its scores. `label_chance` is honoured.
        attributes, bins, positive_label: as in `audit`.
        min_patients: a smaller group cannot be the worst.

    Example:
        >>> group_scores(pd.DataFrame({"age": [40, 70] * 5, "dice": [1.0, 0.5] * 5}), "age").worst_group
        ('age', '60+')
    """
    label = None if positive_label is None else str(positive_label)
    settings = Settings(parse_names(attributes), parse_bins(bins), positive_label=label, blank_labels="ignore")
    table, _ = prepare_cases(identified(open_table(cases))[0], settings, skip_missing=True)
    classification = Classification.of(table, settings)
    side, metric = side_of(table, settings, classification, table), "auc" if classification else "dice"
    measures = [each for each in side.measures if each.metric == metric]
    measures = [each for each in measures if each.class_name] or measures
    overall = _mean_over_classes(measures, np.ones(len(table), dtype=bool))
    groups: dict[str, dict[str, float]] = {attribute: {} for attribute in settings.attributes}
    ranked = []
    for attribute, scores in groups.items():
        for name, rows in side.groups(attribute).items():
            scores[name] = _mean_over_classes(measures, rows)
            if not np.isnan(scores[name]) and count_patients(side.patients, rows & side.labelled) >= min_patients:
                ranked.append((scores[name], (attribute, name)))
    worst, worst_group = min(ranked) if ranked else (overall, None)
    return GroupScores(metric, overall, groups, worst, worst_group)


def _mean_over_classes(measures: list[Measure], rows: np.ndarray) -> float:
    """Over the classes that have a score."""
    return float(pd.Series([measure.value(rows) for measure in measures], dtype=float).mean())
