"""The headline, and the findings that rule out a pass. They are drawn from an audit's record alone."""

from collections import Counter
from collections.abc import Iterator
from statistics import NormalDist

from fairdomain_hf.scoring.metrics import mask_metrics, metric_named
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.intervals import ALPHA, NORMAL_CRITICAL, holm
from fairdomain_hf.scoring.stats.summaries import group_by
from fairdomain_hf.tasks import SEGMENTATION

DEGRADED = ("chance", "fall", "floor")
WARNINGS = (
    *("unfamiliar", "possible_chance", "possible_fall", "possible_floor", "unknown_worse", "untested_gap"),
    *("signal_shift", "signal_gap", "left_unlabelled"),
)
CHANCE = 0.5
USUAL_UNFAMILIAR = 0.1  # the share of flagged images that a model's own test data stays under
_LARGE_GAP = 0.2
_SHIFT_IN_SHARE, _SHIFT_IN_SIZE = 0.1, 0.25  # of all cases, and of the source's size
_SUBJECT = ("domain", "metric", "class_name", "attribute", "unit", "leaves_out_empty")


def conclude(report: Record, settings: AuditSettings) -> Record:
    """The whole report's verdict. A disparity counts here only if it survives the correction for all its tests."""
    results = report["results"]
    verdicts = Counter(result["verdict"] for result in results if result["verdict"])
    adjusted = [result["p_adjusted"] for result in results if result["p_adjusted"] is not None]
    confirmed = sum(p_value < ALPHA for p_value in adjusted)
    of_gaps = "disparity" if confirmed else "within_margin" if set(verdicts) == {"within_margin"} else "inconclusive"
    found = [*_falls(report, settings), *_other_falls(report, settings)]
    found += [*_label_free(report, settings), *_left_unlabelled(report["domains"])]
    for _, by_attribute in group_by(map(basis, results), "domain", "metric", "class_name"):
        found += [*_at_chance(by_attribute[0], settings), *_floors(by_attribute, settings)]
        found += [finding for result in by_attribute for finding in _beyond_the_test(result)]
    found.sort(key=lambda each: ((*DEGRADED, *WARNINGS).index(each["kind"]), -_distance(each)))
    degraded = [each for each in found if each["kind"] in DEGRADED]
    verdict = of_gaps if verdicts else None
    if not confirmed and (found or any(domain["labels"] == "none" for domain in report["domains"])):
        verdict = "inconclusive"
    return {
        "verdict": "degraded" if degraded else verdict,
        "gap_verdict": of_gaps if verdicts else None,
        "degraded": degraded,
        "warnings": [each for each in found if each["kind"] in WARNINGS],
        "n_comparisons": verdicts.total(),
        "n_tests": len(adjusted),
        "n_disparities": confirmed,
        "n_before_correction": verdicts["disparity"],
        "n_within_margin": verdicts["within_margin"],
        "p_adjusted": min(adjusted, default=None),
    }


def basis(result: Record) -> Record:
    """The figures that the verdict rests on: those without the empty references, if there are any."""
    return result["non_empty"] or result


def floor_names(metric: str, class_name: str | None) -> list[str]:
    """What `require` may call a measure, the most specific name last."""
    return [metric, *([f"{metric}:{class_name}"] if class_name else [])]


def _finding(
    kind: str, about: Record, score: Record, reference: float, against: str | None = None, group: str | None = None
) -> Record:
    subject = {key: about.get(key) for key in _SUBJECT}
    subject |= {} if group or kind == "unknown_worse" else {"attribute": None}
    figures = {"value": score.get("value"), "interval": score.get("interval"), "reference": reference}
    return {"kind": kind, **subject, "group": group, **figures, "against": against}


def _distance(finding: Record) -> float:
    return 0 if finding["value"] is None else abs(finding["value"] - finding["reference"])


def _overall(result: Record) -> Record:
    return result | {"value": result["overall"], "interval": result["overall_interval"]}


def _shortfall(result: Record, value: float, reference: float) -> float:
    """By how much a value is worse than the reference."""
    if result.get("best_at_zero"):
        return abs(value) - abs(reference)
    return reference - value if result["higher_is_better"] else value - reference


def _apart(one: Record, other: Record) -> bool:
    (low, high), (other_low, other_high) = one["interval"], other["interval"]
    return high < other_low or other_high < low


def _falls(report: Record, settings: AuditSettings) -> Iterator[Record]:
    """Where nobody said which domain is the new one, a fall either way counts."""
    either_way = not (settings.source or settings.target)
    results = {(each["domain"], each["metric"], each["class_name"]): each for each in report["results"]}
    changes = [members[0] for _, members in group_by(report["changes"], "source", "target", "metric", "class_name")]
    changes = _with_margins(changes, settings)
    tails = 2 if either_way else 1
    p_values = holm([_p_value(each["overall"]) * tails for each in changes])
    for change, p_value in zip(changes, p_values, strict=True):
        metric, margin = change["metric"], settings.margin_of(change["metric"])
        both = [results[change[role], metric, change["class_name"]] for role in ("source", "target")]
        if both[0]["unit"] != both[1]["unit"] or (change["overall"] is None and _lacks_spacing(both[0])):
            continue
        is_clear = change["overall"] is not None and change["overall"]["verdict"] != "inconclusive"
        # With the empty references too, since a model may begin to draw where there is nothing.
        for is_basis, (old, new) in ((True, map(basis, both)), (False, both)):
            if old["overall_interval"] is None or new["overall_interval"] is None:
                continue
            if abs(fall := _shortfall(change, new["overall"], old["overall"])) <= margin:
                continue
            if fall < 0 and not either_way:
                continue
            old, new = (old, new) if fall > 0 else (new, old)
            is_primary = metric_named(metric).is_primary or metric in settings.values
            if is_clear or is_primary or _apart(_overall(old), _overall(new)):
                kind = "fall" if is_basis and p_value < ALPHA and is_clear else "possible_fall"
                yield _finding(kind, new, _overall(new), old["overall"], old["domain"])
                break


def _other_falls(report: Record, settings: AuditSettings) -> Iterator[Record]:
    """In pairs of domains that are not compared otherwise, a fall counts if the two intervals do not meet."""
    compared = {frozenset((each["source"], each["target"])) for each in report["changes"]}
    sources = [domain["name"] for domain in report["domains"] if domain["role"] == "source"]
    results = [basis(members[0]) for _, members in group_by(report["results"], "domain", "metric", "class_name")]
    judged = [_overall(each) for each in _with_margins(results, settings) if each["overall_interval"]]
    for shared, members in group_by(judged, "metric", "class_name", "unit"):
        references = [each for each in members if each["domain"] in sources or not sources]
        if not references or not metric_named(shared["metric"]).is_comparable or _lacks_spacing(shared):
            continue
        best = min(references, key=lambda each: _shortfall(each, each["value"], 0))
        for each in (each for each in members if {each["domain"], best["domain"]} not in compared):
            fall = _shortfall(each, each["value"], best["value"])
            if fall > settings.margin_of(each["metric"]) and _apart(each, best):
                yield _finding("fall", each, each, best["value"], best["domain"])


def _with_margins(records: list[Record], settings: AuditSettings) -> list[Record]:
    """Beside Dice, a distance or a volume is judged only against a margin of its own."""
    if not any(each["metric"] == SEGMENTATION.metric for each in records):
        return records
    return [each for each in records if settings.has_margin(each["metric"])]


def _lacks_spacing(record: Record) -> bool:
    """Whether a length or a volume is counted in pixels, whose size may differ between domains."""
    computed = mask_metrics().get(record["metric"])
    return bool(record["unit"] and computed and computed.units and record["unit"] == computed.units[1])


def _p_value(change: Record | None) -> float:
    """One-sided, in the direction that the score took."""
    if change is None:
        return 1.0
    low, high = change["interval"]
    return NormalDist().cdf(-abs(change["change"]) * 2 * NORMAL_CRITICAL / max(high - low, 1e-300))


def _at_chance(result: Record, settings: AuditSettings) -> Iterator[Record]:
    if result["metric"] != "auc" or settings.values or result["overall_interval"] is None:
        return
    low, high = result["overall_interval"]
    # A small sample's interval reaches 0.5 for a good model too, so the score itself must be near it.
    if high < CHANCE + 0.05 or (low <= CHANCE and result["overall"] < CHANCE + 0.1 and high < CHANCE + 0.25):
        yield _finding("chance", result, _overall(result), CHANCE)
    elif low <= CHANCE:
        yield _finding("possible_chance", result, _overall(result), CHANCE)


def _floors(by_attribute: list[Record], settings: AuditSettings) -> Iterator[Record]:
    first = by_attribute[0]
    names = [name for name in floor_names(first["metric"], first["class_name"]) if name in settings.require]
    if not names:
        return
    floor, unchecked = settings.require[names[-1]], False
    groups = [(result, name, group) for result in by_attribute for name, group in result["groups"].items()]
    for result, name, score in [(first, None, _overall(first)), *groups]:
        misses = score["value"] is None or _shortfall(result, score["value"], floor) > 1e-12
        if misses and score["interval"]:  # a score of a few patients, or an AUC of a few positives, has none
            yield _finding("floor", result, score, floor, group=name)
        else:
            unchecked |= misses
    if unchecked:
        yield _finding("possible_floor", first, {}, floor)


def _beyond_the_test(result: Record) -> Iterator[Record]:
    """Patients who fare worse, but whom the test between groups does not see."""
    shown = {name: group for name, group in result["groups"].items() if group["interval"]}
    if not result["verdict"] or not shown or result["metric"] == "calibration_error":
        return
    tested = {name: group for name, group in shown.items() if group["tested"]} or shown
    best = min(tested, key=lambda name: _shortfall(result, tested[name]["value"], 0))
    reference = tested[best]["value"]
    if result["unknown"] and result["unknown"]["fares_worse"]:
        yield _finding("unknown_worse", result, result["unknown"], reference, best)
    for name, group in shown.items():
        gap, (low, high) = _shortfall(result, group["value"], reference), group["interval"]
        is_large = gap >= _LARGE_GAP and low >= -1 and max(high, reference) <= 1
        is_clear = gap > result["margin"] and (is_large or not low <= reference <= high)
        if is_clear and not group["tested"] and result["gap_all_groups"] is not None:
            yield _finding("untested_gap", result, group, reference, best, name)


def _label_free(report: Record, settings: AuditSettings) -> Iterator[Record]:
    labels = {domain["name"]: domain["labels"] for domain in report["domains"]}
    sources = [domain["name"] for domain in report["domains"] if domain["compared_from"]]
    grouped = group_by(report["signals"], "domain", "metric", "class_name")
    scores = {tuple(subject.values()): dict(_with_intervals(members)) for subject, members in grouped}
    for (domain, metric, class_name), own in scores.items():
        if metric == "unfamiliar":
            flagged = [score for score in own.values() if score["interval"][0] > USUAL_UNFAMILIAR]
            yield from _overall_or_groups([_about("unfamiliar", score, USUAL_UNFAMILIAR) for score in flagged])
        elif labels[domain] != "all":
            for source in (name for name in sources if domain not in sources):
                theirs = scores.get((source, metric, class_name), {})
                pairs = ((score, theirs[key]) for key, score in own.items() if key in theirs)
                shifted = [(new, old["value"]) for new, old in pairs if _has_shifted(new, old, settings.margin_of())]
                yield from _overall_or_groups([_about("signal_shift", *each, source) for each in shifted])
            if metric == "confidence" and labels[domain] == "none" and report["task"] == SEGMENTATION:
                yield from _confidence_gaps([score for score in own.values() if score["group"]], settings.margin_of())


def _with_intervals(by_attribute: list[Record]) -> Iterator[tuple[tuple[str, str] | None, Record]]:
    if by_attribute[0]["overall_interval"]:
        yield None, _overall(by_attribute[0]) | {"group": None}
    for signal in by_attribute:
        groups = ((name, group) for name, group in signal["groups"].items() if group["interval"])
        yield from (((signal["attribute"], name), signal | group | {"group": name}) for name, group in groups)


def _about(kind: str, score: Record, reference: float, against: str | None = None) -> Record:
    return _finding(kind, score, score, reference, against, score["group"])


def _overall_or_groups(findings: list[Record]) -> list[Record]:
    """What holds for everyone is not said again of each group."""
    return [each for each in findings if each["group"] is None] or findings


def _has_shifted(new: Record, old: Record, margin: float) -> bool:
    change = new["value"] - old["value"]
    least = {"confidence": margin, "called_positive": _SHIFT_IN_SHARE}.get(new["metric"])
    return _apart(new, old) and abs(change) > (least or _SHIFT_IN_SIZE * abs(old["value"]))


def _confidence_gaps(groups: list[Record], margin: float) -> Iterator[Record]:
    for _, members in group_by(groups, "attribute"):
        best = max(members, key=lambda score: score["interval"][0])
        for score in members:
            if best["value"] - score["value"] > margin and _apart(score, best):
                yield _about("signal_gap", score, best["value"], best["group"])


def _left_unlabelled(domains: list[Record]) -> Iterator[Record]:
    for domain in domains:
        if (left := domain["n_chosen"] - domain["n_labelled"]) > 0:
            yield _finding("left_unlabelled", {"domain": domain["name"]}, {"value": left}, domain["n_chosen"])
