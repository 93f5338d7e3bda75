"""For each measure and attribute of a domain, the groups that may be scored for a saved file.

Groups are pooled in three steps, each within the last: over all cases, over those that a measure counts, and over each
stratum that some figure sums apart (positives and negatives; filled and empty references).
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.disclosure.pooling import REMAINDER, pool
from fairdomain_hf.scoring.disclosure.saved_sums import MIN_PATIENTS, SavedSums, has_few
from fairdomain_hf.scoring.metrics import FALSE_OUTLINES, class_metrics
from fairdomain_hf.scoring.stats.domains import Domain, Groups, group_codes
from fairdomain_hf.scoring.stats.estimators import Auc
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.tables.groups import INTERSECTION, columns_of

WITHHELD = f"withheld: it could reveal under {MIN_PATIENTS} patients"
_EVERYONE = "everyone"
_ONE_STRATUM = {"sensitivity": 0, "specificity": 1, FALSE_OUTLINES: 1}
PREDICTIVE = ("ppv", "npv")  # with sensitivity and specificity, either gives the prevalence


@dataclass(frozen=True)
class Family:
    """Measures whose figures add up to one another, and so must share their groups."""

    key: Hashable
    known: np.ndarray
    strata: list[np.ndarray]  # of the known cases
    sums_unknown: bool = False  # the share called positive also counts the cases without a label
    # Of exclusive classes, one's false alarms follow from the others' misses. A group then keeps all strata or none.
    together: bool = False

    def strata_of(self, measure: Measure) -> list[np.ndarray]:
        """Those that its figure sums."""
        index = 0 if measure.leaves_out_empty else _ONE_STRATUM.get(measure.metric)
        own = self.strata if index is None or len(self.strata) == 1 else [self.strata[index]]
        return [*own, ~self.known] if (measure.counted & ~self.known).any() else own


@dataclass(frozen=True)
class Shown:
    """One measure's groups under one attribute."""

    measure: Measure
    family: Family
    is_partial: bool  # a stratum of the whole domain is left out, so nothing may count its cases
    groups: Groups = field(default_factory=dict)  # to be scored
    pooled: set[str] = field(default_factory=set)  # these hold other patients too
    partial: set[str] = field(default_factory=set)  # these lack a stratum, so only their score is true of them
    withheld: list[str] = field(default_factory=list)  # these may be named, but not scored


def saved_name(shown: Shown, name: str) -> str:
    return f"{name} + others" if name in shown.pooled else name


@dataclass(frozen=True)
class SafeDomain:
    """A domain as it is `scored` for a saved file. `shown` says how its groups differ from the `true` ones."""

    true: Domain
    scored: Domain
    shown: dict[tuple[str | None, str, str | None, bool], Shown]  # by attribute, metric, class and `leaves_out_empty`
    label_blocks: list[np.ndarray]  # codes of the blocks whose labels are counted, and -1 outside them
    counts_labels: bool

    def of(self, record: Mapping[str, Any]) -> Shown:
        """For a result, or for what rests on one, as a change or a finding does."""
        key = record["attribute"], record["metric"], record["class_name"]
        present = record.get("leaves_out_empty", True)
        return self.shown.get((*key, present)) or self.shown[(*key, not present)]

    def saved_sums(self, measure: Measure) -> SavedSums:
        """The saved sums of one measure."""
        sums = SavedSums.empty(self.scored.patients).with_sum(measure.counted)
        for shown in (each for each in self.shown.values() if each.measure is measure):
            codes = np.where(measure.counted, group_codes(shown.groups, len(measure.counted)), REMAINDER)
            sums, by_cell = sums.refined(codes)
            sums = sums.with_sums(by_cell[:, None] == np.arange(1, len(shown.groups) + 1))
        return sums


@dataclass
class DomainSums:
    """All that is saved of one domain's cases."""

    whole: Domain
    entries: dict[Hashable, SavedSums] = field(default_factory=dict)

    def spread(self, domain: Domain, values: np.ndarray) -> np.ndarray:
        """Values of some of the cases as values of all of them, zero elsewhere."""
        if domain.cases is self.whole.cases:
            return values
        found = np.zeros(len(self.whole.cases), dtype=values.dtype)
        found[self._positions(domain)] = values
        return found

    def inherits(self, key: Hashable, cases: np.ndarray) -> bool:
        """A new subset that holds every case needs no pooling beyond the first step's, and takes over its sums."""
        if is_covered := key not in self.entries and _EVERYONE in self.entries and bool(cases.all()):
            self.entries[key] = self.entries[_EVERYONE]
        return is_covered

    def admit(self, domain: Domain, subsets: dict[Hashable, np.ndarray]) -> bool:
        """Enter the subsets' totals, unless any would expose a patient."""
        found = {
            key: (self.entries.get(key) or SavedSums.empty(self.whole.patients)).with_sum(self.spread(domain, cases))
            for key, cases in subsets.items()
        }
        if is_safe := not any(sums.exposed for sums in found.values()):
            self.entries |= found
        return is_safe

    def pool(self, domain: Domain, codes: np.ndarray, subsets: dict[Hashable, np.ndarray]) -> np.ndarray:
        chosen = [(self.entries[key], self.spread(domain, cases)) for key, cases in subsets.items()]
        blocks, extended = pool(self.spread(domain, codes), chosen)
        self.entries |= zip(subsets, extended, strict=True)
        return blocks if domain.cases is self.whole.cases else blocks[self._positions(domain)]

    def _positions(self, domain: Domain) -> np.ndarray:
        return self.whole.cases.index.get_indexer(domain.cases.index)


def safe_domain(domain: Domain, attributes: Sequence[str], saved: DomainSums, counts_labels: bool = True) -> SafeDomain:
    """`domain` holds all or some of the cases of `saved`. The sums that are chosen here are added to it."""
    families = dict(_families(domain))
    # Intersections come last, so that it is they that give way.
    ordered = sorted(attributes, key=lambda name: INTERSECTION in name)
    base, lost = _first_step(domain, saved, ordered)
    distinct = {family.key: family for family in families.values()}
    chosen = {key: _family_codes(domain, saved, family, base, lost) for key, family in distinct.items()}
    barred = [] if counts_labels else [*PREDICTIVE]
    if any(each.together for each in distinct.values()) and any(each.metric == "confidence" for each in domain.signals):
        barred.append("calibration_bias")  # the two give the accuracy, and so the one class's hits that are withheld
    replaced, shown, label_blocks = {}, {}, []
    for measure, family in families.items():
        counted, codes, unsafe = chosen[family.key]
        candidates = {} if measure.metric in barred else dict.fromkeys([measure, measure.tested])
        scored = [each for each in candidates if _is_whole(domain, each, family, unsafe)]
        replaced[measure] = scored[0] if scored else _withheld(measure)
        for each, name in product(scored or [replaced[measure]], [None, *ordered]):
            found = Shown(each, family, is_partial=bool((unsafe & family.known).any()))
            if name is not None:
                _sort_groups(found, domain, name, np.where(family.known | each.counted, codes[name], base[name]))
            shown[name, each.metric, each.class_name, each.leaves_out_empty] = found
        if "prevalence" in measure.context and measure.estimator is Auc and not (unsafe & family.known).any():
            label_blocks += [np.where(family.known, each, -1) for each in [np.array(REMAINDER), *counted.values()]]
    regrouped = {
        (name, each.measure): each.groups
        for (name, *_), each in shown.items()
        if name is not None and not _is_same(each.groups, domain.groups(name))
    }
    measures, signals = ([replaced[each] for each in kind] for kind in (domain.measures, domain.signals))
    is_changed = regrouped or any(key is not value for key, value in replaced.items())
    changed = replace(domain, measures=measures, signals=signals, regrouped=regrouped) if is_changed else domain
    return SafeDomain(domain, changed, shown, label_blocks, counts_labels)


def _withheld(measure: Measure) -> Measure:
    """The measure, defined on no case."""
    blank = {name: np.full(len(values), np.nan) for name, values in measure.context.items()}
    nobody = np.zeros_like(measure.counted)
    return replace(measure, counted=nobody, if_none_counted=WITHHELD, has_reference=None, context=blank, confusion=None)


def _families(domain: Domain) -> Iterator[tuple[Measure, Family]]:
    prevalences = {
        each.class_name: each.context["prevalence"] for each in domain.measures if "prevalence" in each.context
    }
    exclusive = len(prevalences) > 2 and not (np.nansum(list(prevalences.values()), axis=0) > 1).any()
    calibration = [name for name, computed in class_metrics().items() if computed.taken_on == "top class"]
    of_the_scores = ["called_positive", "score", *calibration]
    dice = {each.class_name: each for each in domain.measures if each.metric == "dice"}
    for measure in [*domain.measures, *domain.signals]:
        name = measure.class_name
        if "prevalence" in measure.context or (measure.metric in of_the_scores and name in prevalences):
            truth = prevalences[name]
            yield measure, Family((None, name), ~np.isnan(truth), [truth == 1, truth == 0], True, exclusive)
        elif measure.metric == FALSE_OUTLINES and name in dice and dice[name].counted[measure.counted].all():
            yield measure, _family_of_mean(dice[name])  # Dice with and without the empty references gives it
        else:
            yield measure, _family_of_mean(measure)


def _family_of_mean(measure: Measure) -> Family:
    filled, counted = measure.tested.counted, measure.counted
    strata = [counted] if measure.has_reference is None else [filled, counted & ~filled]
    return Family((measure.metric, measure.class_name), counted, [each for each in strata if each.any()] or strata)


Codes = dict[str, np.ndarray]  # by attribute, each case's block


def _first_step(domain: Domain, saved: DomainSums, attributes: list[str]) -> tuple[Codes, np.ndarray]:
    """A case that joins another group follows it into the intersections, which then agree with their parts."""
    everyone: dict[Hashable, np.ndarray] = {_EVERYONE: np.ones(len(domain.cases), dtype=bool)}
    true = {
        name: group_codes(domain.groups(name), len(domain.cases)) for name in [*attributes, *columns_of(attributes)]
    }
    plain, lost = _step(domain, saved, {name: true[name] for name in attributes if INTERSECTION not in name}, everyone)
    joined = true | {name: np.where(codes == REMAINDER, true[name], codes) for name, codes in plain.items()}
    crossed = {}
    for name in (name for name in attributes if INTERSECTION in name):
        columns = name.split(INTERSECTION)
        stayed = np.all([joined[column] == true[column] for column in columns], axis=0)
        cells = pd.Series(true[name] * stayed).groupby([joined[column] for column in columns])
        crossed[name] = cells.transform("max").to_numpy()
    return plain | _step(domain, saved, crossed, everyone)[0], lost


def _step(
    domain: Domain, saved: DomainSums, codes: Codes, subsets: dict[Hashable, np.ndarray]
) -> tuple[Codes, np.ndarray]:
    """The codes with the subsets' cases pooled, and the cases whose very total may not be saved."""
    subsets = {key: cases for key, cases in subsets.items() if cases.any() and not saved.inherits(key, cases)}
    within = np.any([np.zeros(len(domain.cases), dtype=bool), *subsets.values()], axis=0)
    if not saved.admit(domain, subsets):
        return {name: np.where(within, REMAINDER, each) for name, each in codes.items()}, within
    pooled = {
        name: np.where(within, saved.pool(domain, each, subsets), each) for name, each in codes.items() if subsets
    }
    return codes | pooled, np.zeros_like(within)


def _family_codes(
    domain: Domain, saved: DomainSums, family: Family, base: Codes, lost: np.ndarray
) -> tuple[Codes, Codes, np.ndarray]:
    """The codes after the second step and after the third, and the cases that may enter no figure."""
    strata: dict[Hashable, np.ndarray] = {(family.key, index): cases for index, cases in enumerate(family.strata)}
    counted, unsafe = _step(domain, saved, base, {(family.key, "known"): family.known})
    steps = [strata] if family.together else [{key: cases} for key, cases in strata.items()]
    codes, lost = counted, lost | unsafe
    if family.sums_unknown:
        steps.append({(family.key, "unknown"): ~family.known})
    for subsets in steps:
        codes, unsafe = _step(domain, saved, codes, subsets)
        lost = lost | unsafe
    return counted, codes, lost


def _is_whole(domain: Domain, measure: Measure, family: Family, unsafe: np.ndarray) -> bool:
    """Whether the measure's overall score may be saved."""
    if not measure.counted.any():
        return not (unsafe & family.known).any()
    everyone = np.ones_like(unsafe)
    return not any((unsafe & each).any() for each in family.strata_of(measure)) and is_broad(domain, measure, everyone)


def is_broad(domain: Domain, measure: Measure, rows: np.ndarray) -> bool:
    """PPV rests on the cases called positive, and a mean of classes' AUCs on each class."""
    rows = rows & measure.counted
    subsets = [rows & truth for truth in measure.inputs[0].T] if measure.estimator is Auc else [rows]
    return not any(has_few(domain.patients, subset) for subset in subsets)


def _sort_groups(shown: Shown, domain: Domain, attribute: str, codes: np.ndarray) -> None:
    measure, family = shown.measure, shown.family
    summed = np.any(family.strata_of(measure), axis=0)
    for code, (name, own) in enumerate(domain.groups(attribute).items(), 1):
        if has_few(domain.patients, own):
            continue
        rows = codes == code
        is_broken = (own & summed & ~rows).any() or not rows.any() or not is_broad(domain, measure, rows)
        if is_broken or measure.if_none_counted == WITHHELD:
            shown.withheld.append(name)
            continue
        shown.groups[name] = rows
        if (rows & ~own).any():
            shown.pooled.add(name)
        if (own & family.known & ~rows).any():
            shown.partial.add(name)


def _is_same(one: Groups, other: Groups) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)
