"""One result: a metric in one domain, split by one attribute, with its intervals, equity measures and verdict."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fairdomain_hf.scoring.equity import dispersion, equity_scaled, scale_columns, spread
from fairdomain_hf.scoring.settings import SCALINGS, AuditSettings
from fairdomain_hf.scoring.stats.adjusting import adjusted, explanations
from fairdomain_hf.scoring.stats.domains import Domain, Groups, group_codes
from fairdomain_hf.scoring.stats.estimates import Estimate, Record, count_patients
from fairdomain_hf.scoring.stats.intervals import GapTest, gap_test, verdict_of
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import (
    MIN_OF_EACH_CLASS,
    MIN_PATIENTS_SHOWN,
    MIN_PATIENTS_TESTED,
    growth_to_settle,
    rounded_up,
)
from fairdomain_hf.scoring.stats.resampling import Resampled, Resampler, correlations, normal_draws, strata_of

DIFFERENT_GRIDS = "distances in pixels are not comparable across image sizes"


@dataclass(frozen=True, eq=False)
class Result:
    domain_name: str
    attribute: str | None
    domain: Domain
    overall: Estimate
    groups: dict[str, Estimate]
    unknown: Estimate | None
    settings: AuditSettings
    non_empty: "Result | None" = None  # the same on the cases whose reference is not empty, if some are

    @property
    def measure(self) -> Measure:
        return self.overall.measure

    @cached_property
    def tested(self) -> dict[str, Resampled]:
        if len(self.measure.grids) > 1:
            return {}
        scores = {name: estimate.score for name, estimate in self.groups.items() if estimate.reason is None}
        return {name: score for name, score in scores.items() if len(scores) > 1 and not isinstance(score, str)}

    @cached_property
    def test(self) -> GapTest | None:
        if not self.tested or self.overall.scale is None or self.measure.no_verdict:
            return None
        return gap_test(list(self.tested.values()), self.overall.scale, self.settings.seed)

    @cached_property
    def explanations(self) -> list[Record]:
        """What else differs between the two groups that surely differ, and accounts for much of their gap."""
        if self.non_empty is not None:
            return self.non_empty.explanations
        assert self.test and self.attribute
        pair = [list(self.tested)[index] for index in self.test.surest_pair]
        return explanations(self.domain, self.attribute, {name: self.groups[name] for name in pair}, self.settings)

    def record(self) -> Record:
        """The result as `audit.json` holds it."""
        record = deepcopy(self._scores)
        if self.non_empty is None:
            return record | deepcopy(self._verdict) | {"non_empty": None}
        return record | deepcopy(self.non_empty._verdict) | {"non_empty": self.non_empty.record()}

    @property
    def _values(self) -> dict[str, float]:
        values = {name: estimate.value for name, estimate in self.groups.items() if estimate.value is not None}
        return {} if len(self.measure.grids) > 1 else values

    @cached_property
    def _scores(self) -> Record:
        measure, labelled = self.measure, self.domain.labelled
        overall = self.overall.record(labelled)
        value, interval, _, reason = (overall.pop(key) for key in ("value", "interval", "tested", "reason"))
        return {
            "domain": self.domain_name,
            "metric": measure.metric,
            "class_name": measure.class_name,
            "attribute": self.attribute,
            "unit": measure.unit,
            "leaves_out_empty": measure.leaves_out_empty,
            "higher_is_better": measure.higher_is_better,
            "best_at_zero": measure.best_at_zero,
            **overall,
            "n_unknown": int(self.unknown.rows.sum()) if self.unknown else 0,
            "overall": value,
            "overall_interval": interval,
            "overall_reason": reason if value is None else None,
            **self._equity(value, self._values),
            **dispersion(list(self._values.values())),
            "groups": {name: estimate.record(labelled) for name, estimate in self.groups.items()},
            "unknown": self.unknown and self.unknown.record(labelled) | {"fares_worse": self._unknown_fares_worse},
        }

    @cached_property
    def _verdict(self) -> Record:
        values, higher = self._values, self.measure.higher_is_better
        compared = {name: values[name] for name in self.tested} or values
        ranked = self.measure.worst_first(compared)
        margin = self.settings.margin_of(self.measure.metric)
        verdict, reason = self._judge(margin)
        several = len(ranked) > 1
        surest = [list(self.tested)[index] for index in self.test.surest_pair] if self.test else None
        return {
            "worst_group": ranked[0] if several else None,
            "best_group": ranked[-1] if several else None,
            "gap": spread(list(compared.values()), higher)["gap"],
            "gap_all_groups": spread(list(values.values()), higher)["gap"],
            "gap_interval": list(self.test.interval) if self.test else None,
            "surest_pair": sorted(surest, key=ranked.index) if surest else None,
            "detectable_gap": self.test.detectable if self.test else None,
            "p_value": self.test.p_value if self.test else None,
            "p_adjusted": None,
            "margin": margin,
            "verdict": verdict,
            "reason": reason,
            "patients_needed": self._patients_needed(margin) if verdict == "inconclusive" else None,
            "adjusted": adjusted(self.domain, self.attribute, self.groups, self.settings) if self.test else None,
            "explanations": [],
        }

    @property
    def _unknown_fares_worse(self) -> bool:
        """Whether the patients in no group lie clearly below the best group: their intervals do not meet."""
        if not self.tested or self.unknown is None or self.unknown.interval is None:
            return False
        best = self.groups[self.measure.worst_first({name: self._values[name] for name in self.tested})[-1]]
        assert best.interval and best.value is not None and self.unknown.value is not None
        apart = self.unknown.interval[1] < best.interval[0] or best.interval[1] < self.unknown.interval[0]
        return apart and self.measure.worst_first({"best": best.value, "unknown": self.unknown.value})[0] == "unknown"

    def _judge(self, margin: float) -> tuple[str | None, str | None]:
        if self.attribute is None or self.measure.no_verdict:
            return None, self.measure.no_verdict or "no attribute"
        if self.test is None:
            if len(self.measure.grids) > 1:
                return "inconclusive", DIFFERENT_GRIDS
            undefined = self.overall.score if isinstance(self.overall.score, str) else None
            return "inconclusive", undefined or "fewer than two groups can be tested"
        verdict, reason = verdict_of(self.test, margin, len(self.tested) == len(self.groups))
        if verdict == "within_margin" and self._unknown_fares_worse:
            return "inconclusive", "the patients in no group fare worse"
        return verdict, reason

    def _patients_needed(self, margin: float) -> int | None:
        """How many more, in today's mix of groups, make the gap's interval too short to hold zero and the margin."""
        scale, overall, metric = self.overall.scale, self.overall.score, self.measure.metric
        if scale is None or isinstance(overall, str) or not self.settings.has_margin(metric):
            return None
        estimates = [self.groups[name] for name in self._values]
        # A group of a few patients would set the figure alone, so it counts only if nothing else is left to settle.
        larger = [estimate for estimate in estimates if estimate.counts[0] >= MIN_PATIENTS_SHOWN]
        is_short = self.test is not None and self.test.interval[1] < margin
        estimates = estimates if is_short or len(larger) < 2 else larger
        if len(estimates) < 2 or (is_short and all(estimate.reason is None for estimate in estimates)):
            return None
        position = scale.position(overall.values[:1])
        least = (MIN_PATIENTS_TESTED, MIN_OF_EACH_CLASS, MIN_OF_EACH_CLASS)
        growth = max(
            1.2,
            growth_to_settle([estimate.variance(position) for estimate in estimates], margin / scale.span),
            *(needed / count for estimate in estimates for needed, count in zip(least, estimate.counts, strict=False)),
        )
        return rounded_up((growth - 1) * count_patients(self.domain.patients, self.domain.labelled))

    def _equity(self, overall: float | None, values: dict[str, float]) -> Record:
        reason = None
        if overall is None or not values:
            reason = "no group has a score"
        elif self.measure.no_verdict:
            reason = self.measure.no_verdict
        elif not self.measure.higher_is_better:
            reason = "lower is better"
        elif self.measure.range[0] < 0 or self.measure.range[1] > 1:
            reason = "the values are not fractions between 0 and 1"
        variants = None
        if overall is not None and reason is None:
            variants = {scaling: equity_scaled(overall, list(values.values()), scaling) for scaling in SCALINGS}
        return {
            "equity_scaled": variants[self.settings.scaling] if variants else None,
            "equity_scaled_if_fair": self._scaled_if_fair(list(values)) if variants else None,
            "equity_scaled_variants": variants,
            "equity_reason": reason,
            "equity_leaves_out": [name for name in self.groups if name not in values],
        }

    def _scaled_if_fair(self, names: list[str]) -> float:
        """The mean equity-scaled score of samples like this one in which every group's true score is the overall."""
        scale, overall = self.overall.scale, self.overall.score
        assert scale is not None and not isinstance(overall, str)
        scores = [score for name in names if not isinstance(score := self.groups[name].score, str)]
        sizes = np.array([score.size for score in scores])
        position = scale.position(overall.values[:1])
        variances = np.array([self.groups[name].variance(position) for name in names])
        noise = np.sqrt(variances)[:, None] * normal_draws(correlations(scores), self.settings.seed)
        # The overall score holds the groups' own cases, so it follows their noise.
        shares = sizes / max(sizes.sum(), overall.size)
        rest = np.sqrt(max(1 - shares.sum(), 0) * scale.variance_per_patient / overall.size)
        shift = shares @ noise + rest * np.random.default_rng([self.settings.seed, 1]).standard_normal(noise.shape[1])
        groups = scale.low + scale.span * (position + noise - shift).clip(0, 1)
        return float(scale_columns(overall.values[:1], groups, self.settings.scaling).mean())


@dataclass
class Results:
    """Scores measures by group. What was scored once, on the same groups, is not scored again."""

    settings: AuditSettings
    _known: dict[tuple[object, ...], Result] = field(default_factory=dict)
    _overall: dict[Measure, Estimate] = field(default_factory=dict)

    def of(self, domain_name: str, domain: Domain, measures: list[Measure]) -> list[Result]:
        attributes: list[str | None] = [*self.settings.attributes]
        by_attribute = [list(self._by(domain_name, domain, measures, name)) for name in attributes or [None]]
        return [result for results in zip(*by_attribute, strict=True) for result in results]

    def _by(self, domain_name: str, domain: Domain, measures: list[Measure], attribute: str | None) -> Iterator[Result]:
        resamplers: dict[object, Resampler] = {}

        def estimate(measure: Measure, rows: np.ndarray, groups: Groups, whole: Estimate | None = None) -> Estimate:
            drawn = measure.labelled
            if (key := _content({**groups, "": drawn})) not in resamplers:
                strata = strata_of(domain.patients[drawn], group_codes(groups, len(drawn))[drawn])
                resamplers[key] = Resampler(strata, self.settings.resamples, self.settings.seed)
            return Estimate.of(measure, rows, domain.patients, resamplers[key], whole.scale if whole else None)

        def result(measure: Measure, non_empty: Result | None = None) -> Result:
            groups = domain.groups(attribute, measure)
            if (key := (measure, attribute, non_empty, _content(groups))) not in self._known:
                if measure not in self._overall:
                    self._overall[measure] = estimate(measure, np.ones(len(domain.cases), dtype=bool), {})
                whole, rest = self._overall[measure], group_codes(groups, len(domain.cases)) == 0
                estimates = {name: estimate(measure, rows, groups, whole) for name, rows in groups.items()}
                unknown = estimate(measure, rest, groups, whole) if attribute and rest.any() else None
                self._known[key] = Result(
                    domain_name, attribute, domain, whole, estimates, unknown, self.settings, non_empty
                )
            return self._known[key]

        for measure in measures:
            yield result(measure, None if measure.tested is measure else result(measure.tested))


def _content(groups: Groups) -> tuple[object, ...]:
    return tuple((name, np.packbits(rows).tobytes()) for name, rows in groups.items())
