"""Order a model's many classes or findings, worst first."""

from dataclasses import dataclass

from fairdomain_hf.reports.wording import is_confirmed, metric_of
from fairdomain_hf.scoring.audit.evidence import basis
from fairdomain_hf.scoring.stats.results import Record

_SERIOUSNESS = {"disparity": 0, "inconclusive": 1, "within_margin": 2, None: 3}


@dataclass(frozen=True, eq=False)
class ClassResults:
    """A class, or a metric that has no class. Its first result is of its leading metric."""

    name: str
    results: list[Record]
    is_degraded: bool

    @property
    def surest_gap(self) -> Record:
        return min(self.results, key=lambda each: (_SERIOUSNESS[each["verdict"]], each["p_value"] or 1))


def worst_first(report: Record, *apart: str) -> list[ClassResults]:
    """Degraded ones, then those with a confirmed gap, then by their lowest score. `apart` names keys to split by."""

    def key(record: Record) -> tuple[str, ...]:
        return record["class_name"] or metric_of(record).title, *(record[name] for name in apart)

    found: dict[tuple[str, ...], list[Record]] = {}
    for result in report["results"]:
        found.setdefault(key(result), []).append(result)
    degraded = set(map(key, report["headline"]["degraded"]))
    return sorted((ClassResults(name[0], results, name in degraded) for name, results in found.items()), key=_rank)


def _rank(ranked: ClassResults) -> tuple[bool, float, float]:
    scores = [basis(each)["overall"] for each in ranked.results if metric_of(each).is_primary]
    lowest = min((score for score in scores if score is not None), default=2)
    return not ranked.is_degraded, ranked.surest_gap["p_adjusted"] if is_confirmed(ranked.surest_gap) else 1, lowest
