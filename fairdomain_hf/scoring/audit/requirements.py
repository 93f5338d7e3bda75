"""The floors of `--require`: whether each is met, missed or not shown."""

from collections.abc import Iterator

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.audit.evidence import ROUNDING, Score, Test, distance, findings_of, scores_of
from fairdomain_hf.scoring.metrics import METRICS, metric_named
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.estimators import Mean
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_TESTED
from fairdomain_hf.scoring.stats.summaries import group_by

# Why a score does not show that it reaches its floor, the gravest first.
DOUBTS = (
    SHORT := "it falls short, but among so many scores that may be chance",
    BEYOND := "its interval reaches past the requirement",
    RARE_FAILURES := "too few patients to rule out rare failures",
    TOO_FEW := "too few patients to tell",
    UNSCORED := "it was not scored there",
)
_OTHER_SCALE = 10  # a floor and a mean that lie so many times apart may be a fraction and a percentage


def floor_names(metric: str, class_name: str | None) -> list[str]:
    """What `require` may call a measure, the most specific name last."""
    return [metric, *([f"{metric}:{class_name}"] if class_name else [])]


def judge_floors(report: Record, settings: AuditSettings) -> tuple[list[Record], list[Record]]:
    """A record for each requirement, and the findings `floor` and `possible_floor`.

    A floor is met if every score shows it, which needs no correction. One score is enough to miss it, which does.
    """
    held = {name: list(_scores_held_to(name, report, settings)) for name in settings.require}
    pairs = (
        (score, Score.given(score.result, settings.require[name]))
        for name, scores in held.items()
        for score in scores
        if score.interval
    )
    findings = findings_of(Test("floor", score, floor, score.p_value(floor)) for score, floor in pairs)
    records = []
    for name, scores in held.items():
        if report["results"] and not scores:  # each class has a floor of its own
            continue
        floor, scored = settings.require[name], {score.result["domain"] for score in scores}
        missed = [each for each in findings if each["kind"] == "floor" and _floor_name(each, settings) == name]
        unscored = [each["name"] for each in report["domains"] if each["name"] not in scored]
        records.append({"name": name, "floor": floor, **_outcome(name, floor, scores, missed, unscored)})
    return records, findings


def _floor_name(record: Record, settings: AuditSettings) -> str | None:
    names = reversed(floor_names(record["metric"], record["class_name"]))
    return next((name for name in names if name in settings.require), None)


def _scores_held_to(name: str, report: Record, settings: AuditSettings) -> Iterator[Score]:
    """A floor holds with the empty references and without: they may hide poor outlines, or hold false ones."""
    results = [result for result in report["results"] if _floor_name(result, settings) == name]
    results += [result["non_empty"] for result in results if result["non_empty"]]
    for _, by_attribute in group_by(results, "domain", "class_name", "leaves_out_empty"):
        yield from scores_of(by_attribute)


def _outcome(name: str, floor: float, scores: list[Score], missed: list[Record], unscored: list[str]) -> Record:
    """The outcome, why if it is not shown, and the score that decides it."""
    if missed:
        worst = max(missed, key=distance)
        figures = {key: worst[key] for key in worst if key not in ("kind", "reference", "against")}
        return {"outcome": "missed", "reason": None, **figures}
    doubts = {score: _doubt(score, floor) for score in scores}
    for domain in unscored:
        metric, _, class_name = name.partition(":")
        doubts[Score({"domain": domain, "metric": metric, "class_name": class_name or None}, None, None)] = UNSCORED

    def rank(score: Score) -> tuple[int, float]:
        return (*DOUBTS, None).index(doubts[score]), score.merit[0] if score.interval else np.inf

    lowest = min(doubts, key=rank)
    return {"outcome": "not_shown" if doubts[lowest] else "met", "reason": doubts[lowest], **lowest.record()}


def _doubt(score: Score, floor: float) -> str | None:
    if score.interval is None or score.value is None:
        return TOO_FEW
    if score.merit[2] < Score.given(score.result, floor).merit[0] - ROUNDING:
        return SHORT
    if score.merit[0] < Score.given(score.result, floor).merit[1] - ROUNDING:
        return BEYOND
    if score.n_patients < MIN_PATIENTS_TESTED:
        return TOO_FEW
    # No interval knows of failures that the sample lacks. This many may score 0, and one sample in 20 holds none.
    failing = 1 - ALPHA ** (1 / score.n_patients)
    if score.result["metric"] in METRICS and score.result["higher_is_better"] and score.value * (1 - failing) < floor:
        return RARE_FAILURES
    return None


def check_scales(measures: list[Measure], settings: AuditSettings) -> None:
    """Refuse a fraction as the floor of percentages, and the reverse, since either is met or missed by any model."""
    for name, floor in settings.require.items():
        own = [each for each in measures if name in floor_names(each.metric, each.class_name) and each.counted.any()]
        if not own or metric_named(own[0].metric).in_own_units:
            continue
        largest = max(abs(end) for each in own for end in each.range)
        if own[0].metric in METRICS or own[0].estimator is not Mean:  # ours are fractions, unless a table says not
            too_high, too_low = largest <= 1 < floor, 0 < floor <= 1 and largest > 2
        else:
            usual = np.abs(np.concatenate([each.inputs[0][each.counted] for each in own])).mean()
            too_high = largest <= 1 < floor and (own[0].higher_is_better or floor > _OTHER_SCALE * usual)
            too_low = 0 < floor <= 1 and usual > _OTHER_SCALE * floor and 2 < largest <= 100
        if too_high:
            raise InputError(f"--require {name}={floor:g}: {name} never exceeds 1, so write a fraction, such as 0.8.")
        if too_low:
            raise InputError(
                f"--require {name}={floor:g} is a fraction, but {name} reaches {largest:.0f}. Write the floor and "
                "--margin in the table's unit."
            )
