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

from fairdomain_hf.scoring.audit.command import load_audit
from fairdomain_hf.scoring.disclosure import disclose_changes
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.changes import changes_between
from fairdomain_hf.scoring.stats.domains import Domain
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.estimators import Auc
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.measures import Measure


class Audited(NamedTuple):
    domain: Domain
    settings: AuditSettings


def read_cases(audit: Path) -> dict[str, Audited]:
    """A saved audit's cases by domain. Without patient ids, each file is a patient."""
    loaded = load_audit(audit)
    return {
        name: Audited(replace(domain, ids=domain.ids.fillna(domain.cases["file_name"])), loaded.settings)
        for name, domain in loaded.domains.items()
    }


def paired_changes(
    before: Sequence[Audited], after: Sequence[Audited], attribute: str, metrics: Collection[str], resamples: int
) -> list[Record]:
    """What `changes_between` gives, as far as it may be disclosed. Each row has the same cases once for each seed."""
    by_seed = [[audit.domain for audit in row] for row in (before, after)]

    def compute(one: Domain, other: Domain, attributes: list[str], settings: AuditSettings) -> list[Record]:
        means = [replace(each, measures=[m for m in each.measures if m.metric in metrics]) for each in (one, other)]
        records = changes_between(means[0], means[1], attributes, settings)
        for record in (record for record in records if record["overall"]):
            scores = [_scores_by_seed(mean, seeds, record) for mean, seeds in zip(means, by_seed, strict=True)]
            _widen(record["overall"], scores[1][:, 0] - scores[0][:, 0])
            if record["gap"]:
                _widen_fairness(record, [each[:, 1:] for each in scores])
        return records

    one, other = (_seed_mean(domains, metrics) for domains in by_seed)
    settings, audited = (
        replace(before[0].settings, resamples=resamples),
        [(one, before[0].settings), (other, after[0].settings)],
    )
    records = disclose_changes(one, other, [attribute] if attribute else [], settings, compute, audited)
    return [record | {"seeds": len(before)} for record in records]


def _like(subject: Record | Measure, domain: Domain) -> Measure:
    key = subject if isinstance(subject, dict) else vars(subject)
    wanted = key["metric"], key["class_name"]
    return next(each for each in domain.measures if (each.metric, each.class_name) == wanted)


def _seed_mean(domains: Sequence[Domain], metrics: Collection[str]) -> Domain:
    """One domain whose scores in `metrics`, on any resample of patients, are the means of the seeds' scores."""

    def averaged(measure: Measure) -> Measure:
        versions = [_like(measure, domain) for domain in domains]
        inputs = zip(*(each.inputs for each in versions), strict=True)
        # AUC's estimator averages over its columns. Averaging the probabilities would score an ensemble.
        joined = [np.hstack(arrays) if measure.estimator is Auc else np.mean(arrays, axis=0) for arrays in inputs]
        return replace(measure, inputs=tuple(joined), counted=np.all([each.counted for each in versions], axis=0))

    return replace(
        domains[0], measures=[averaged(each) if each.metric in metrics else each for each in domains[0].measures]
    )


def _scores_by_seed(mean: Domain, domains: Sequence[Domain], record: Record) -> np.ndarray:
    """A row for each seed: the overall score, then that of each group that was compared on `mean`."""
    tested = _like(record, mean).tested
    groups = mean.groups(record["attribute"], tested)
    subsets = [tested.counted, *(tested.counted & groups[name] for name in record["groups"])]
    return np.array([[_like(record, domain).value(rows) for rows in subsets] for domain in domains])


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
