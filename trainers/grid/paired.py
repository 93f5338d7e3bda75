"""How a row differs from its baseline, with the noise of both the test patients and the training seeds.

The patients' part is that of `fairdomain compare`, taken on the scores averaged over seeds. The seeds' part is
Student's interval on the paired differences. The two are added in quadrature.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from fairdomain_hf.scoring import read_audit
from fairdomain_hf.scoring.auditing import sides_of
from fairdomain_hf.scoring.cases import number_patients, prepare_cases
from fairdomain_hf.scoring.changes import Side, changes_between
from fairdomain_hf.scoring.estimators import Auc
from fairdomain_hf.scoring.intervals import ALPHA
from fairdomain_hf.scoring.measures import Measure
from fairdomain_hf.scoring.results import Record, group_rows
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.tables.rows import read_table


class Audited(NamedTuple):
    sides: dict[str, Side]
    settings: Settings


def read_cases(audit: Path, metrics: Collection[str]) -> Audited:
    """A saved audit's cases by domain. Without patient ids, each file is a patient."""
    settings = Settings(**read_audit(audit)["settings"])
    cases, _ = prepare_cases(read_table(audit / "cases.csv"), settings, skip_missing=False)
    sides = {
        domain: Side(
            side.cases,
            side.ids.fillna(side.cases["file_name"]),
            [measure for measure in side.measures if measure.metric in metrics],
        )
        for domain, side in sides_of(cases, settings).items()
    }
    return Audited(sides, settings)


def paired_changes(before: Sequence[Side], after: Sequence[Side], attribute: str, settings: Settings) -> list[Record]:
    """A record for each measure, as `changes_between` gives. Each side has the same cases once for each seed."""
    attributes = [attribute] if attribute else []
    records = changes_between(_seed_mean(before), _seed_mean(after), attributes, settings)
    for record in records:
        by_seed = [_scores_by_seed(sides, record, settings) for sides in (before, after)] if record["overall"] else []
        if by_seed:
            _widen(record["overall"], by_seed[1][:, 0] - by_seed[0][:, 0])
        if record["gap"]:
            _widen_fairness(record, [scores[:, 1:] for scores in by_seed])
    kept = ("metric", "class_name", "unit", "leaves_out_empty", "overall", "worst", "best", "gap", "verdict", "reason")
    return [{key: record[key] for key in (*kept, "groups_left_out")} | {"seeds": len(before)} for record in records]


def _seed_mean(sides: Sequence[Side]) -> Side:
    """One side whose every score, on any resample of patients, is the mean of the seeds' scores."""
    measures = []
    for versions in zip(*(side.measures for side in sides), strict=True):
        inputs = zip(*(measure.inputs for measure in versions), strict=True)
        # AUC's estimator averages over its columns. Averaging the probabilities would score an ensemble.
        joined = [np.hstack(arrays) if versions[0].estimator is Auc else np.mean(arrays, axis=0) for arrays in inputs]
        measures.append(replace(versions[0], inputs=tuple(joined)))
    return replace(sides[0], measures=measures)


def _scores_by_seed(sides: Sequence[Side], record: Record, settings: Settings) -> np.ndarray:
    """A row for each seed: the overall score, then that of each compared group."""
    cases, patients = sides[0].cases, number_patients(sides[0].ids)
    groups = group_rows(cases, record["attribute"], settings) if record["groups"] else {}
    subsets = [np.ones(len(cases), dtype=bool), *(groups[name] for name in record["groups"])]

    def score(measure: Measure, rows: np.ndarray) -> float:
        estimator = measure.tested.on(rows, patients)
        return np.nan if isinstance(estimator, str) else estimator.observed[0]

    key = (record["metric"], record["class_name"])
    measures = [measure for side in sides for measure in side.measures if (measure.metric, measure.class_name) == key]
    return np.array([[score(measure, rows) for rows in subsets] for measure in measures])


def _widen_fairness(record: Record, groups: list[np.ndarray]) -> None:
    # Each seed is read at the groups that are extreme on average. A seed's own gap has lost its sign, so seeds that
    # favour different groups would seem to agree.
    highest, lowest = (
        np.subtract(*(scores[:, pick(scores.mean(axis=0))] for scores in reversed(groups)))
        for pick in (np.argmax, np.argmin)
    )
    best, worst = (highest, lowest) if record["higher_is_better"] else (lowest, highest)
    for name, differences in (("best", best), ("worst", worst), ("gap", highest - lowest)):
        _widen(record[name], differences)
    needs = {"fairer": "worst", "levelled_down": "best"}.get(record["verdict"])
    if record["gap"]["verdict"] == "inconclusive":
        record["verdict"] = "inconclusive"
    elif needs and record[needs]["verdict"] == "inconclusive":
        record["verdict"] = "narrower"


def _widen(change: Record, differences: np.ndarray) -> None:
    if (count := len(differences)) < 2:
        return
    reach = student.ppf(1 - ALPHA / 2, count - 1) * differences.std(ddof=1) / np.sqrt(count)
    centre, (low, high) = change["change"], change["interval"]
    low, high = centre - float(np.hypot(centre - low, reach)), centre + float(np.hypot(high - centre, reach))
    change["interval"] = [low, high]
    if low <= 0 <= high:
        change["verdict"] = "inconclusive"
