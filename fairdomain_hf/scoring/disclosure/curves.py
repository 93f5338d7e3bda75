"""ROC curves, reliability curves and the spread of scores, drawn so that no point stands for a few patients.

A full ROC curve steps once for each case, and a quantile or an outlier is one patient's score. Here the sorted cases
are cut into slices, and a point is a slice's rounded mean. Two sets of slices of the same patients can be subtracted
from each other, so only one is saved.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fairdomain_hf.scoring.disclosure.grouping import SafeDomain, Shown, saved_name
from fairdomain_hf.scoring.disclosure.saved_sums import MIN_PATIENTS
from fairdomain_hf.scoring.metrics import metric_named
from fairdomain_hf.scoring.stats.domains import Groups
from fairdomain_hf.scoring.stats.estimates import Record, count_patients
from fairdomain_hf.scoring.stats.estimators import Auc, Mean
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_TESTED

MAX_GROUPS_DRAWN = 6
_ROC_STEPS, _ROC_STEP_PATIENTS = 24, 2 * MIN_PATIENTS
_DOTS = 10


def curves_of(saved: Record, domains: dict[str, SafeDomain]) -> Iterator[Record]:
    """For each domain and class, the curves of the largest groups of the attribute with the surest gap."""
    results = sorted(saved["results"], key=lambda each: 1 if each["p_value"] is None else each["p_value"])
    true = {each["name"]: domains[each["name"]].true for each in saved["domains"]}
    later = {name: set(domain.ids[domain.labelled].dropna()) for name, domain in true.items()}
    for name in true:
        safe, ids = domains[name], later.pop(name)
        repeats_labels = any(ids & others for others in later.values())
        # The labels of one of several exclusive classes are the rest of the others'.
        sizes = {of.measure.class_name: of.family.strata[0].sum() for of in safe.shown.values() if of.family.together}
        implied = sorted(sizes, key=sizes.__getitem__)[-1:]
        for measure in (each.tested for each in safe.scored.measures if _is_drawn(each, saved["settings"]["values"])):
            if measure.estimator is Auc and (repeats_labels or measure.class_name in implied):
                continue
            subject: Record = {"domain": name, "metric": measure.metric, "class_name": measure.class_name}
            own = (each["non_empty"] or each for each in results if subject.items() <= each.items())
            choices = {each["attribute"]: _largest(safe.of(each)) for each in own}
            for attribute, rows in (choices | {None: {"Everyone": measure.counted}}).items():
                if groups := _groups(safe, measure, rows):
                    yield subject | {"attribute": attribute, "groups": groups}
                    break


def _is_drawn(measure: Measure, values: list[str]) -> bool:
    if measure.estimator is Auc:
        return measure.inputs[0].shape[1] == 1
    is_leading = measure.estimator is Mean and (metric_named(measure.metric).is_primary or measure.metric in values)
    return is_leading and not np.isin(measure.inputs[0][measure.counted], (0, 1)).all()


def _largest(shown: Shown) -> Groups:
    largest = sorted(shown.groups, key=lambda name: -shown.groups[name].sum())[:MAX_GROUPS_DRAWN]
    return {saved_name(shown, name): rows for name, rows in shown.groups.items() if name in largest}


def _groups(safe: SafeDomain, measure: Measure, groups: Groups) -> dict[str, Record]:
    found, order = {}, np.argsort(measure.inputs[-1].ravel())
    for name, rows in groups.items():
        n_patients = count_patients(safe.scored.patients, rows & measure.counted)
        if n_patients < MIN_PATIENTS_TESTED or measure.why_undefined(rows):
            continue
        cases = order[(rows & measure.counted)[order]]
        patients, weights = safe.scored.patients[cases], measure.case_weights(rows)[cases]
        if measure.estimator is Auc:
            found[name] = _classifier(measure, cases[::-1], patients[::-1], weights[::-1], safe.counts_labels)
        else:
            found[name] = {"distribution": {"all": _dots(measure.inputs[0][cases], patients, weights)}}
    return found


def _classifier(
    measure: Measure, cases: np.ndarray, patients: np.ndarray, weights: np.ndarray, counts_labels: bool
) -> Record:
    """`cases` are in falling order of their scores."""
    truth, ranks = (array[cases, 0] for array in measure.inputs)
    scores = ranks if measure.probabilities is None else measure.probabilities[cases, 0]
    shares = [weights * kind / (weights @ kind) for kind in (~truth, truth)]
    rates = np.vstack([[0, 0], np.cumsum(shares, axis=1).T])
    # The threshold's point is saved anyway, so no other may lie a few patients from it.
    called = measure.context["selection_rate"][cases] if "selection_rate" in measure.context else None
    threshold = int(called.sum()) if called is not None and (np.diff(called) <= 0).all() else None
    wanted = _quantiles(shares[0] + shares[1], _ROC_STEPS)
    wanted = np.searchsorted(-ranks, -ranks[wanted - 1], side="right")  # equal scores stay together
    ends = sorted({0, threshold or 0, len(cases)})
    steps = sorted({cut for span in pairwise(ends) for cut in _cuts(wanted, patients, _ROC_STEP_PATIENTS, *span)})
    bins = _cuts(np.array(steps[2:-1:2], dtype=int), patients, MIN_PATIENTS_TESTED)  # they end where steps do
    reliability = np.column_stack([_means(each, weights, bins) for each in (scores, truth)])[::-1]
    classes = {"positive": truth, "negative": ~truth}
    return {
        "roc": rates[steps].round(2).tolist(),
        "operating_point": None if threshold is None else rates[threshold].round(2).tolist(),
        "reliability": reliability.round(2).tolist() if measure.probabilities is not None and counts_labels else None,
        "distribution": {name: _dots(scores[rows], patients[rows], weights[rows]) for name, rows in classes.items()},
    }


def _dots(values: np.ndarray, patients: np.ndarray, weights: np.ndarray) -> list[float]:
    """The means of equal parts of sorted values, to about a hundredth of their size."""
    count = min(_DOTS, len(np.flatnonzero(np.bincount(patients))) // MIN_PATIENTS)
    means = _means(values, weights, _cuts(_quantiles(weights, count), patients, MIN_PATIENTS))
    return sorted(means.round(2 - math.ceil(math.log10(np.abs(means).max() or 1))).tolist())


def _quantiles(weights: np.ndarray, count: int) -> np.ndarray:
    """Where to cut, so that `count` slices weigh the same."""
    return np.searchsorted(np.cumsum(weights), weights.sum() * (np.arange(1, count) / count - 1e-9)) + 1


def _cuts(wanted: np.ndarray, patients: np.ndarray, least: int, start: int = 0, end: int | None = None) -> list[int]:
    """The two ends, and the wanted cuts between them that leave `least` patients in every slice."""
    end, cuts = len(patients) if end is None else end, [start]
    for cut in wanted.tolist():
        slices = patients[cuts[-1] : cut], patients[cut:end]
        if all(len(set(each[: 50 * least].tolist())) >= least for each in slices):
            cuts.append(cut)
    return [*cuts, end]


def _means(values: np.ndarray, weights: np.ndarray, cuts: list[int]) -> np.ndarray:
    return np.add.reduceat(values * weights, cuts[:-1]) / np.add.reduceat(weights, cuts[:-1])
