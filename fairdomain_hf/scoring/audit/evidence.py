"""Whether a score lies below a reference by more than chance explains, given how many scores were looked at."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.intervals import ALPHA, NORMAL_CRITICAL, holm

DEGRADED = ("chance", "fall", "floor")
ROUNDING = 1e-12
_SUBJECT = ("domain", "metric", "class_name", "attribute", "unit", "leaves_out_empty")


def basis(result: Record) -> Record:
    """The figures that a result's verdict rests on: those without the empty references, if there are any."""
    return result["non_empty"] or result


@dataclass(frozen=True, eq=False)
class Score:
    """One score of a result: that of everyone, of a `group`, or of the patients in no group."""

    result: Record
    value: float | None
    interval: list[float] | None
    n_patients: int = 0
    attribute: str | None = None
    group: str | None = None

    @classmethod
    def overall(cls, result: Record) -> "Score":
        return cls(result, result["overall"], result["overall_interval"], result["n_scored_patients"])

    @classmethod
    def of_group(cls, result: Record, name: str | None) -> "Score":
        own = result["unknown"] if name is None else result["groups"][name]
        return cls(result, own["value"], own["interval"], own["n_scored_patients"], result["attribute"], name)

    @classmethod
    def given(cls, result: Record, value: float) -> "Score":
        """A reference that is known exactly, such as a floor."""
        return cls(result, value, [value, value])

    @property
    def merit(self) -> tuple[float, float, float]:
        """The interval's worse end, the value and the better end, signed so that higher is better."""
        assert self.value is not None and self.interval is not None
        low, high = self.interval
        if self.result.get("best_at_zero"):
            return -max(abs(low), abs(high)), -abs(self.value), -low if self.value > 0 else high
        return (low, self.value, high) if self.result["higher_is_better"] else (-high, -self.value, -low)

    def shortfall(self, reference: "Score") -> float:
        return reference.merit[1] - self.merit[1]

    def p_value(self, reference: "Score") -> float:
        """One-sided, of being no worse than the reference. It rests on the sides of the intervals that face."""
        (_, value, best), (worst, other, _) = self.merit, reference.merit
        return one_sided(other - value, math.hypot(best - value, other - worst))

    def record(self) -> Record:
        subject = {key: self.result.get(key) for key in _SUBJECT} | {"attribute": self.attribute, "group": self.group}
        return subject | {"value": self.value, "interval": self.interval}

    def finding(self, kind: str, reference: float | None, against: str | None = None) -> Record:
        return {"kind": kind, **self.record(), "reference": reference, "against": against}


def scores_of(by_attribute: list[Record]) -> Iterator[Score]:
    """Everyone's and each group's, from the results of one domain, metric and class."""
    yield Score.overall(by_attribute[0])
    for result in by_attribute:
        yield from (Score.of_group(result, name) for name in result["groups"])


def one_sided(shortfall: float, reach: float) -> float:
    """The p-value of a shortfall whose 95% interval reaches so far."""
    if shortfall <= ROUNDING:
        return 1.0
    return NormalDist().cdf(-shortfall * NORMAL_CRITICAL / max(reach, ROUNDING))


class Test(NamedTuple):
    """One look for a fault. It counts towards the number of tests even if it found nothing that `matters`."""

    kind: str
    score: Score
    reference: Score
    p_value: float
    matters: bool = True
    against: str | None = None  # the reference's domain or group


def findings_of(tests: Iterable[Test], level: float = ALPHA) -> list[Record]:
    """What survives Holm's correction for one family of tests, each score against its farthest reference.

    A warning is raised at `level`. To be degraded takes half that: for a single test, the end of its 95% interval.
    """
    family = list(tests)
    findings = []
    for test, adjusted in zip(family, holm([test.p_value for test in family]), strict=True):
        if test.matters and adjusted < level:
            is_unsure = test.kind in DEGRADED and adjusted >= level / 2
            kind = f"possible_{test.kind}" if is_unsure else test.kind
            findings.append(test.score.finding(kind, test.reference.value, test.against))
    found: dict[tuple[object, ...], Record] = {}
    for finding in sorted(findings, key=lambda each: (each["kind"] not in DEGRADED, -distance(each))):
        subject = tuple(finding[key] for key in ("domain", "metric", "class_name", "attribute", "group"))
        found.setdefault(subject, finding)
    return list(found.values())


def distance(finding: Record) -> float:
    return abs(finding["value"] - finding["reference"])
