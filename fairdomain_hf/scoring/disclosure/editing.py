"""Make a record that was scored on safe groups say so: name the pools, list what is withheld, and hide small counts."""

from decimal import ROUND_UP, Context

import numpy as np

from fairdomain_hf.scoring.disclosure.grouping import WITHHELD, SafeDomain, Shown, is_broad, saved_name
from fairdomain_hf.scoring.disclosure.saved_sums import has_few, is_few
from fairdomain_hf.scoring.stats.domains import group_codes
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.estimators import Auc
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.measures import Measure

_COUNTS = ("n", "n_patients", "n_scored_patients", "n_labelled", "n_labelled_patients", "n_chosen", "n_paired")
_SAME_FINDING = ("kind", "domain", "metric", "class_name", "attribute", "group")


def hide_counts(record: Record) -> Record:
    """Counts of 1 to 4 become None, and so do all the counts of so few patients."""
    is_small = is_few(record.get("n_patients"))
    record |= {key: None for key in _COUNTS if key in record and (is_small or is_few(record[key]))}
    if record.get("confusion"):
        record["confusion"] = {key: None if is_few(count) else count for key, count in record["confusion"].items()}
    return record


def edit_result(result: Record, true: Record, safe: SafeDomain) -> None:
    if inner := result["non_empty"]:
        edit_result(inner, true["non_empty"], safe)
    shown = safe.of(result)
    if inner:
        result |= {key: inner[key] for key in ("adjusted", "explanations", "worst_group", "best_group", "surest_pair")}
    else:
        _rename(result, shown)
        if result["adjusted"] and true["adjusted"]:
            _keep_verdict(result["adjusted"], true["adjusted"])
        for record in filter(None, [result["adjusted"], *result["explanations"]]):
            _edit_adjusted(record, result, shown, safe)
    _keep_verdict(result, true)
    if shown.measure.if_none_counted == WITHHELD:
        result |= {"reason": WITHHELD if true["verdict"] else true["reason"], "patients_needed": None}
    if shown.is_partial or not safe.counts_labels or shown.measure.if_none_counted == WITHHELD:
        _uncount(result, shown)
    hide_counts(result)
    if result["attribute"]:
        _edit_groups(result, shown, safe)


def edit_change(change: Record, true: Record, *domains: SafeDomain) -> None:
    """Grids' changes lack some of the keys."""
    both = [domain.of({"attribute": None} | change) for domain in domains]
    if "groups" in change:
        change["groups"] = {
            max((saved_name(shown, name) for shown in both), key=len): move for name, move in change["groups"].items()
        }
        named = [name for shown in both for name in (*shown.groups, *shown.withheld)]
        left_out = [*change["groups_left_out"], *(name for shown in both for name in shown.withheld)]
        change["groups_left_out"] = [name for name in dict.fromkeys(left_out) if name in named]
    if true["overall"] and not change["overall"]:
        change["overall"] = dict.fromkeys(true["overall"]) | {"verdict": true["overall"]["verdict"]}
    is_withheld = any(shown.measure.if_none_counted == WITHHELD for shown in both)
    _keep_verdict(change, true)
    if is_withheld or (true["gap"] and not change["gap"]):
        change["reason"] = WITHHELD
    if scores := change.get("scores"):
        counted = (domain.counts_labels and not shown.is_partial for domain, shown in zip(domains, both, strict=True))
        scores["n_patients"] = [
            n if keep and n else None for n, keep in zip(scores["n_patients"], counted, strict=True)
        ]
    hide_counts(change)


def edit_findings(headline: Record, true: Record, domains: dict[str, SafeDomain]) -> Record:
    """The true findings, each with its figures on safe groups, or with none."""
    rescored = {tuple(each[key] for key in _SAME_FINDING): each for each in headline["degraded"] + headline["warnings"]}

    def edited(finding: Record) -> Record:
        if finding["metric"] is None:
            return finding | {key: None for key in ("value", "reference") if is_few(finding[key])}
        safe = domains[finding["domain"]]
        found, shown = rescored.get(tuple(finding[key] for key in _SAME_FINDING)), safe.of(finding)
        if found is None or (finding["kind"] == "unknown_worse" and not _is_unknown(shown, safe, finding["attribute"])):
            is_given = finding["kind"].endswith(("floor", "chance", "unfamiliar"))
            return finding | {"value": None, "interval": None, "reference": finding["reference"] if is_given else None}
        naming_groups = ["group"]
        if finding["kind"] in ("unknown_worse", "untested_gap", "signal_gap"):
            naming_groups.append("against")
        return found | {key: saved_name(shown, found[key]) for key in naming_groups}

    p_value = _p_value(headline["p_adjusted"], true["p_adjusted"])
    return true | {key: list(map(edited, true[key])) for key in ("degraded", "warnings")} | {"p_adjusted": p_value}


def _keep_verdict(record: Record, true: Record) -> None:
    record |= {key: true[key] for key in ("verdict", "reason")}
    record |= {key: _p_value(record[key], true[key]) for key in ("p_value", "p_adjusted") if key in true}


def _p_value(rescored: float | None, true: float | None) -> float | None:
    """The true groups' p-value would give their gap away, so it is rounded up to one digit, on its side of 0.05."""
    if true is None or true == rescored:
        return true
    rounded = _up_to_one_digit(true)
    return 0.999 * ALPHA if true < ALPHA <= rounded else rounded


def _rename(record: Record, shown: Shown) -> None:
    record |= {key: saved_name(shown, record[key]) for key in ("worst_group", "best_group")}
    if record.get("surest_pair"):
        record["surest_pair"] = [saved_name(shown, name) for name in record["surest_pair"]]


def _uncount(record: Record, shown: Shown) -> None:
    """Take out whatever counts the cases of a stratum."""
    measure = shown.measure
    if len(shown.family.strata) > 1 or measure.if_none_counted == WITHHELD:
        counts = ["confusion"]
        if not np.array_equal(measure.counted, shown.family.known):
            counts.append("n_scored_patients")
        record |= {key: None for key in (*measure.context, *counts) if key in record}


def _edit_groups(result: Record, shown: Shown, safe: SafeDomain) -> None:
    domain, groups, listed = safe.true, {}, np.zeros(len(safe.true.cases), dtype=bool)
    for name, own in domain.groups(result["attribute"]).items():
        sizes = {"n": int(own.sum()), "n_patients": len(np.unique(domain.patients[own]))}
        if name in shown.groups:
            group = result["groups"][name] | ({"pooled": name} if name in shown.pooled else sizes)
            if name in shown.partial:
                group["n_labelled"] = None
            if name in shown.partial or not safe.counts_labels or shown.is_partial:
                _uncount(group, shown)
            listed |= own | shown.groups[name]
        elif name in shown.withheld:
            keys = ("n_scored_patients", "n_labelled", "value", "interval", *shown.measure.context)
            group = sizes | dict.fromkeys(keys) | {"tested": False, "reason": WITHHELD}
            listed |= own
        else:
            continue
        groups[saved_name(shown, name)] = hide_counts(group)
    result["groups"] = groups
    result["equity_leaves_out"] = [*(saved_name(shown, name) for name in result["equity_leaves_out"]), *shown.withheld]
    is_hidden = has_few(domain.patients, ~listed) or result["n"] is None
    result["n_unknown"] = None if is_hidden else int((~listed).sum())
    rest = group_codes(shown.groups, len(listed)) == 0
    if not result["unknown"] or result["unknown"]["value"] is None or not is_broad(domain, shown.measure, rest):
        result["unknown"] = None
        return
    if not _is_unknown(shown, safe, result["attribute"]):
        result["unknown"]["pooled"] = "unknown"
    if "pooled" in result["unknown"] or not safe.counts_labels or shown.is_partial:
        _uncount(result["unknown"], shown)
    hide_counts(result["unknown"])


def _is_unknown(shown: Shown, safe: SafeDomain, attribute: str) -> bool:
    """Whether the cases in no shown group are just those in no group, and enough to be shown."""
    rest, unknown = (
        group_codes(each, len(safe.true.cases)) == 0 for each in (shown.groups, safe.true.groups(attribute))
    )
    return np.array_equal(rest, unknown) and is_broad(safe.true, shown.measure, rest)


def _edit_adjusted(record: Record, result: Record, shown: Shown, safe: SafeDomain) -> None:
    """Beside a raw score, an adjusted one can give a rare kind of case back, so only the rounded gap is saved."""
    if names := list(record["groups"]):
        step = _up_to_one_digit(2 * max(_sway(shown.measure, shown.groups[name], safe) for name in names))
        gap, *ends = (round(step * round(each / step), 12) for each in (record["gap"], *record["gap_interval"]))
        if "share" in record:  # as the rounded gap gives it
            raw = np.ptp([result["groups"][name]["value"] for name in names])
            record["share"] = float(1 - np.sign(1 - record["share"]) * gap / raw)
        record |= {"gap": gap, "gap_interval": ends, "groups": {}}
    record |= {key: _p_value(None, record[key]) for key in ("p_value", "p_adjusted")} | {"overlap": None}
    _rename(record, shown)


def _sway(measure: Measure, rows: np.ndarray, safe: SafeDomain) -> float:
    """How far one patient can move a group's score."""
    values, weights = measure.inputs[0], measure.case_weights(rows)
    parts = [weights * kind for kind in (*values.T, *~values.T)] if measure.estimator is Auc else [weights]
    span = np.ptp(values[measure.counted].astype(float)) or 1
    return span * max(np.bincount(safe.scored.patients, each).max() / each.sum() for each in parts)


def _up_to_one_digit(number: float) -> float:
    return float(Context(prec=1, rounding=ROUND_UP).create_decimal(repr(float(number))))
