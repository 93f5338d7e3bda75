"""Whether a model does worse in one domain than in another."""

from collections.abc import Iterator
from itertools import permutations

from fairdomain_hf.scoring.audit.evidence import Score, Test, basis, findings_of, one_sided
from fairdomain_hf.scoring.metrics import ClassMetric, mask_metrics, metric_named
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.intervals import ALPHA, holm
from fairdomain_hf.scoring.stats.summaries import group_by
from fairdomain_hf.tasks import SEGMENTATION


def falls(report: Record, settings: AuditSettings) -> list[Record]:
    """From each source to every other domain. Where nobody said which is the new one, between any two."""
    tests = list(_tests(report, settings))
    if settings.source or settings.target or settings.values:
        return findings_of(tests)
    # Lower scores cost one domain sensitivity and the other specificity. Neither is at fault unless it ranks worse.
    aucs = [test for test in tests if test.score.result["metric"] == "auc"]
    adjusted = zip(aucs, holm([test.p_value for test in aucs]), strict=True)
    worse_ranked = {_pair(test) for test, p_value in adjusted if p_value < ALPHA / 2}
    return findings_of(
        test._replace(kind="threshold_shift") if _needs_threshold(test) and _pair(test) not in worse_ranked else test
        for test in tests
    )


def unproven_falls(report: Record, settings: AuditSettings) -> list[Record]:
    """Each fall beyond the margin, however unsure."""
    tests = (test._replace(kind="possible_fall", p_value=0) for test in _tests(report, settings))
    return findings_of(tests)


def _tests(report: Record, settings: AuditSettings) -> Iterator[Test]:
    sources = [domain["name"] for domain in report["domains"] if domain["role"] == "source"]
    changes = {
        (frozenset((each["source"], each["target"])), each["metric"], each["class_name"]): each["overall"]
        for each in report["changes"]
    }
    results = [basis(members[0]) for _, members in group_by(report["results"], "domain", "metric", "class_name")]
    judged = [each for each in _with_margins(results, settings) if each["overall_interval"]]
    for shared, members in group_by(judged, "metric", "class_name", "unit"):
        metric = metric_named(shared["metric"])
        for old, new in permutations(map(Score.overall, members), 2):
            names = old.result["domain"], new.result["domain"]
            if sources and names[0] not in sources:
                continue
            fall, change = new.shortfall(old), changes.get((frozenset(names), metric.name, shared["class_name"]))
            if change and (metric.is_comparable or (sources and names[1] not in sources)):
                # Unlike the two intervals, it knows which patients both domains share.
                p_value = one_sided(fall, (change["interval"][1] - change["interval"][0]) / 2)
            elif metric.is_comparable and not _lacks_spacing(shared):
                p_value = new.p_value(old)
            else:
                continue
            yield Test("fall", new, old, p_value, fall > settings.margin_of(metric.name), names[0])


def _pair(test: Test) -> tuple[str | None, ...]:
    return test.score.result["domain"], test.against, test.score.result["class_name"]


def _needs_threshold(test: Test) -> bool:
    computed = metric_named(test.score.result["metric"]).computed
    return isinstance(computed, ClassMetric) and computed.needs == "threshold"


def _with_margins(records: list[Record], settings: AuditSettings) -> list[Record]:
    """Beside Dice, a distance or a volume is judged only against a margin of its own."""
    if not any(each["metric"] == SEGMENTATION.metric for each in records):
        return records
    return [each for each in records if settings.has_margin(each["metric"])]


def _lacks_spacing(record: Record) -> bool:
    """Whether a length or a volume is counted in pixels, whose size may differ between domains."""
    computed = mask_metrics().get(record["metric"])
    return bool(record["unit"] and computed and computed.units and record["unit"] == computed.units[1])
