"""The headline, and the findings that rule out a pass. They are drawn from an audit's record alone.

Each kind of finding is one family of tests, so that more domains, groups or metrics raise no more false alarms.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from typing import Any

from fairdomain_hf.scoring.audit.evidence import DEGRADED, Score, Test, basis, distance, findings_of, scores_of
from fairdomain_hf.scoring.audit.falls import falls, unproven_falls
from fairdomain_hf.scoring.audit.requirements import judge_floors
from fairdomain_hf.scoring.metrics import FALSE_OUTLINES
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.summaries import group_by
from fairdomain_hf.tasks import SEGMENTATION

WARNINGS = (
    *("unfamiliar", "possible_chance", "possible_fall", "possible_floor", "threshold_shift", "unknown_worse"),
    *("untested_gap", "signal_shift", "signal_gap", "left_unlabelled"),
)
CHANCE = 0.5
USUAL_UNFAMILIAR = 0.1  # the share of flagged images that a model's own test data stays under
_USEFUL_AUC = 0.75
_SIGNAL_LEVEL = 0.005  # the three signs that need no labels are all tested at once, and their false alarms add up
_SHIFT_IN_SHARE, _SHIFT_IN_SIZE = 0.1, 0.25  # of all cases, and of the source's size


def conclude(report: Record, settings: AuditSettings) -> Record:
    """The whole report's verdict. A disparity counts here only if it survives the correction for all its tests."""
    results = report["results"]
    verdicts = Counter(result["verdict"] for result in results if _is_compared(result))
    adjusted = [result["p_adjusted"] for result in results if result["p_adjusted"] is not None]
    confirmed = sum(p_value < ALPHA for p_value in adjusted)
    of_gaps = "disparity" if confirmed else "within_margin" if set(verdicts) == {"within_margin"} else "inconclusive"
    requirements, found = judge_floors(report, settings)
    found += [*falls(report, settings), *_left_unlabelled(report["domains"])]
    for family in (_at_chance, _unknown_worse, _untested_gaps):
        found += _overall_or_groups(findings_of(family(report, settings)))
    for family in (_unfamiliar, _signal_shifts, _confidence_gaps):
        found += _overall_or_groups(findings_of(family(report, settings), _SIGNAL_LEVEL))
    if of_gaps == "within_margin" and not found:  # no pass hides a fall beyond the margin
        found = unproven_falls(report, settings)
    found.sort(key=lambda each: ((*DEGRADED, *WARNINGS).index(each["kind"]), -distance(each)))
    degraded = [each for each in found if each["kind"] in DEGRADED]
    verdict = of_gaps if verdicts else None
    is_unlabelled = any(domain["labels"] == "none" for domain in report["domains"])
    if not confirmed and (found or is_unlabelled or any(each["outcome"] != "met" for each in requirements)):
        verdict = "inconclusive"
    return {
        "verdict": "degraded" if degraded else verdict,
        "gap_verdict": of_gaps if verdicts else None,
        "requirements": requirements,
        "degraded": degraded,
        "warnings": [each for each in found if each["kind"] in WARNINGS],
        "n_comparisons": verdicts.total(),
        "n_tests": len(adjusted),
        "n_disparities": confirmed,
        "n_before_correction": verdicts["disparity"],
        "n_within_margin": verdicts["within_margin"],
        "p_adjusted": min(adjusted, default=None),
    }


def _is_compared(result: Record) -> bool:
    """A few empty references, which are too few to compare groups on, do not stand in the way of a pass."""
    return bool(result["verdict"]) and (result["metric"] != FALSE_OUTLINES or result["p_value"] is not None)


def _overall_or_groups(findings: list[Record]) -> Iterator[Record]:
    """What holds for everyone is not said again of each group."""
    for _, members in group_by(findings, "domain", "metric", "class_name"):
        yield from [each for each in members if each["attribute"] is None] or members


def _at_chance(report: Record, settings: AuditSettings) -> Iterator[Test]:
    """A small sample's interval reaches 0.5 for a good model too, so it must also be shown not to be good."""
    aucs = (each for each in report["results"] if each["metric"] == "auc" and not settings.values)
    for _, (result, *_) in group_by(aucs, "domain", "class_name"):
        if result["overall_interval"]:
            score = Score.overall(result)
            low, auc, high = score.merit
            kind = "chance" if auc < CHANCE + 0.1 else "possible_chance"
            p_value = score.p_value(Score.given(result, _USEFUL_AUC))
            yield Test(kind, score, Score.given(result, CHANCE), p_value, low <= CHANCE or high < CHANCE + 0.05)


def _compared(report: Record) -> Iterator[tuple[Record, list[Score], list[Score]]]:
    """Each result that compares groups, with the groups that have an interval and the ones to compare them with."""
    for result in map(basis, report["results"]):
        if result["verdict"] and result["metric"] != "calibration_error" and result["gap_all_groups"] is not None:
            shown = [Score.of_group(result, name) for name, group in result["groups"].items() if group["interval"]]
            yield result, shown, [each for each in shown if result["groups"][each.group]["tested"]] or shown


def _unknown_worse(report: Record, _settings: AuditSettings) -> Iterator[Test]:
    for result, _, references in _compared(report):
        if result["unknown"] and result["unknown"]["interval"]:
            unknown, fares_worse = Score.of_group(result, None), result["unknown"]["fares_worse"]
            for other in references:
                yield Test("unknown_worse", unknown, other, unknown.p_value(other), fares_worse, other.group)


def _untested_gaps(report: Record, _settings: AuditSettings) -> Iterator[Test]:
    for result, shown, references in _compared(report):
        for score in (each for each in shown if not result["groups"][each.group]["tested"]):
            for other in (each for each in references if each is not score):
                matters = score.shortfall(other) > result["margin"]
                yield Test("untested_gap", score, other, score.p_value(other), matters, other.group)


def _signals(report: Record) -> Iterator[Score]:
    for _, by_attribute in group_by(report["signals"], "domain", "metric", "class_name"):
        yield from (score for score in scores_of(by_attribute) if score.interval)


def _unfamiliar(report: Record, _settings: AuditSettings) -> Iterator[Test]:
    for score in (each for each in _signals(report) if each.result["metric"] == "unfamiliar"):
        usual = Score.given(score.result, USUAL_UNFAMILIAR)
        yield Test("unfamiliar", score, usual, score.p_value(usual))


def _signal_shifts(report: Record, settings: AuditSettings) -> Iterator[Test]:
    sources = [domain["name"] for domain in report["domains"] if domain["compared_from"]]
    watched = [each["name"] for each in report["domains"] if each["labels"] != "all" and not each["compared_from"]]
    scores: dict[tuple[Any, ...], Score] = {
        (each.result["domain"], each.result["metric"], each.result["class_name"], each.attribute, each.group): each
        for each in _signals(report)
    }
    for (domain, metric, *rest), new in scores.items():
        for source in sources if domain in watched and metric != "unfamiliar" else []:
            if old := scores.get((source, metric, *rest)):
                least = {"confidence": settings.margin_of(), "called_positive": _SHIFT_IN_SHARE}.get(metric)
                matters = abs(new.shortfall(old)) > (least or _SHIFT_IN_SIZE * abs(old.merit[1]))
                either_way = 2 * min(new.p_value(old), old.p_value(new))
                yield Test("signal_shift", new, old, either_way, matters, source)


def _confidence_gaps(report: Record, settings: AuditSettings) -> Iterator[Test]:
    unlabelled = [domain["name"] for domain in report["domains"] if domain["labels"] == "none"]
    for result in report["signals"] if report["task"] == SEGMENTATION.name else []:
        if result["metric"] == "confidence" and result["domain"] in unlabelled:
            groups = [Score.of_group(result, name) for name, group in result["groups"].items() if group["interval"]]
            for score, other in permutations(groups, 2):
                matters = score.shortfall(other) > settings.margin_of()
                yield Test("signal_gap", score, other, score.p_value(other), matters, other.group)


def _left_unlabelled(domains: list[Record]) -> Iterator[Record]:
    for domain in domains:
        if (left := domain["n_chosen"] - domain["n_labelled"]) > 0:
            yield Score({"domain": domain["name"]}, left, None).finding("left_unlabelled", domain["n_chosen"])
