"""From a table of scores to the decision rule that meets a goal on a new scanner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.calibrate.risk import Cells, Risks, carried_risks, own_risks
from fairdomain_hf.scoring.calibrate.rows import source_and_target
from fairdomain_hf.scoring.calibrate.thresholds import (
    Goal,
    OperatingPoints,
    estimate,
    expected_at,
    own_cuts,
    recalibration,
    safer_if_cheap,
    shared_cut,
    threshold_at,
)
from fairdomain_hf.scoring.cases.classes import MIN_CASES_TO_FIT, Classification
from fairdomain_hf.scoring.cases.decision import ClassRule, DecisionRule
from fairdomain_hf.scoring.cases.reading import Table
from fairdomain_hf.scoring.cases.table import class_of, number_patients, patient_ids
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS, count_text
from fairdomain_hf.scoring.settings import DEFAULT_MARGIN, CalibrationSettings, Names
from fairdomain_hf.scoring.stats.estimates import count_patients
from fairdomain_hf.scoring.stats.group_scores import Group, by_attribute
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.cells import locate
from fairdomain_hf.tables.groups import Bins, assign_groups
from fairdomain_hf.tables.labels import THRESHOLD, label_name
from fairdomain_hf.tasks import CLASSIFICATION

USELESS_AUC = 0.6
MAX_GROUPS = 30  # in all, since each has a curve of its own
_NO_LABELS = (
    "The new scanner has no labels. This assumes that the condition is about as common there, and that the model ranks "
    "patients as well as before. A few labels from `fairdomain plan` would check both."
)


def calibrate(frame: Table | Sequence[Table], attributes: Names = None, **options: Any) -> DecisionRule:
    """Find the threshold that meets a goal on a new scanner, and recalibrate the probabilities.

    Args:
        frame: a table of scores or its path, or the old scanner's table and the new one's as a list.
        attributes: the columns for whose groups the goal must hold.
        options: the fields of `CalibrationSettings`, which are the command's flags.

    Example:
        rule = calibrate("scores.csv", threshold="sensitivity=0.9", source="old", target="new", attributes=["age"])
        rule.save("rule")
    """
    settings: CalibrationSettings = settings_from(CalibrationSettings, {"attributes": attributes, **options})
    cases, source, target, notes = source_and_target(frame, settings)
    classification = Classification.of(cases, settings.for_reading())
    if classification is None:
        raise InputError(f"{locate(cases)} has no column score. calibrate is for a classifier's scores.")
    (truth, known), scores = classification.truth(cases), classification.scores(cases)[0]
    given = settings.threshold or _carried_goals(classification, cases, source, target)
    goals = goals_by_class(given, list(classification.columns), not classification.multi_label)
    patients, rng = number_patients(patient_ids(cases)), np.random.default_rng(settings.seed)
    groups = groups_to_serve(cases, settings.attributes, settings.bins, patients, target)
    rules, expected = {}, {}
    for index, name in enumerate(classification.columns):
        labels, scored = np.where(known[:, index], truth[:, index], np.nan), ~np.isnan(scores[:, index])
        fit = ClassFit(name, scores[:, index], labels, patients, groups, source & scored, target & scored, rng)
        fit.refuse_too_few_labels(locate(cases))
        rules[name], expected[name] = fit.rule(goals.get(name), settings.by_group, classification.probabilities)
    if not known[target].any():
        notes.append(_NO_LABELS)
    if goals and not settings.attributes:
        notes.append("No group was checked. Name the columns for whose groups the goal must hold with --attributes.")
    scale = "logits" if classification.logits else "probabilities" if classification.probabilities else "numbers"
    return DecisionRule(
        task=CLASSIFICATION.with_findings(classification.multi_label).name,
        classes=rules,
        scale=scale,
        softmax_over=[label_name(class_of(column)) or "" for column in classification.logits],
        attribute=settings.attributes[0] if any(each.by_group for each in rules.values()) else None,
        bins=settings.bins,
        goals=settings.threshold or {},  # empty where they were the table's own thresholds
        expected=expected,
        notes=notes,
    )


def _carried_goals(
    classification: Classification, cases: pd.DataFrame, source: np.ndarray, target: np.ndarray
) -> dict[str, float]:
    """The thresholds that the table was decided at. Where they differ by case, the sensitivity that they had."""
    (truth, known), scores = classification.truth(cases), classification.scores(cases)[0]
    called, given = classification.called(cases, scores), {}
    for index, (name, carried) in enumerate(
        zip(classification.columns, classification.carried(cases, THRESHOLD).T, strict=True)
    ):
        rows = ~np.isnan(carried) & (source if (source & ~np.isnan(carried)).any() else target)
        if len(used := np.unique(carried[rows])) == 1:
            given[f":{name}"] = float(used[0])
        elif (sick := rows & truth[:, index] & known[:, index]).any():
            given[f"sensitivity:{name}"] = float(np.clip(called[sick, index].mean(), 0.01, 0.99))
    return given


def goals_by_class(given: dict[str, float], names: list[str], compete: bool) -> dict[str, Goal | float]:
    """Each class's goal, or the threshold at which it has been used."""
    goals: dict[str, Goal | float] = {}
    for key in sorted(given, key=lambda key: ":" in key):  # a class's own goal overrides the general one
        metric, _, name = key.partition(":")
        if name and label_name(name) not in names:
            raise InputError(f"--threshold names {name!r}, but the scores are those of {listed(names, 20)}.")
        goal = Goal(metric, given[key]) if metric else given[key]
        goals |= dict.fromkeys([label_name(name) or name] if name else names, goal)
    if not compete or len(names) == 1:
        if lacking := [name for name in names if name not in goals]:
            raise InputError(f"Give {listed(lacking)} a goal, as in --threshold sensitivity=0.9.")
    elif len(goals) > 1:
        raise InputError(
            f"Each case gets one of {listed(names, 20)}, so a goal can hold for only one of them. Name it, as in "
            f"--threshold sensitivity:{names[-1]}=0.9. Without --threshold, the probabilities alone are recalibrated."
        )
    return goals


def groups_to_serve(
    cases: pd.DataFrame, attributes: Sequence[str], bins: Bins, patients: np.ndarray, target: np.ndarray
) -> dict[Group, np.ndarray]:
    """Those that the new scanner has enough patients of to name."""
    groups = {}
    for attribute in attributes:
        found = assign_groups(cases, attribute, bins)
        for name in sorted(found.dropna().unique()):
            if count_patients(patients, (rows := (found == name).to_numpy()) & target) >= MIN_PATIENTS:
                groups[attribute, name] = rows
        if not any(attribute == each for each, _ in groups):
            raise InputError(f"No group of {attribute} has {MIN_PATIENTS} patients on the new scanner. Leave it out.")
    if len(groups) > MAX_GROUPS:
        raise InputError(f"--attributes makes {len(groups)} groups, and the most is {MAX_GROUPS}. Merge rare ones.")
    return groups


@dataclass(frozen=True)
class ClassFit:
    """One class against the rest. Every array has an entry for each case, and `source` may have no case at all."""

    name: str
    scores: np.ndarray
    labels: np.ndarray  # 1, 0 or NaN
    patients: np.ndarray
    groups: dict[Group, np.ndarray]
    source: np.ndarray
    target: np.ndarray
    rng: np.random.Generator

    def refuse_too_few_labels(self, where: str) -> None:
        rows = self.source if self.source.any() else self.target
        for label, word in ((1, "with"), (0, "without")):
            if (count := count_patients(self.patients, rows & (self.labels == label))) < MIN_CASES_TO_FIT:
                whose = "The old scanner has" if self.source.any() else "There are"
                cure = "" if self.source.any() else ", or add the old scanner's labelled scores"
                raise InputError(
                    f"{where}: {whose} {count_text(count)} labelled patients {word} {self.name!r}, and calibrating "
                    f"takes {MIN_CASES_TO_FIT}. Label more{cure}."
                )

    def rule(self, given: Goal | float | None, by_group: bool, are_probabilities: bool) -> tuple[ClassRule, Any]:
        """The rule, and what to expect of it."""
        knots, odds = recalibration(self._risks, are_probabilities)
        rule, expected = ClassRule(knots=knots, odds=odds), self._ranking()
        if given is None:
            return rule, expected
        goal, before = self._goal_and_old_threshold(given)
        everyone, groups = self._everyone, self._by_group
        plain, shared = shared_cut(goal, [everyone]), shared_cut(goal, [everyone, *groups.values()])
        if isinstance(given, Goal):  # an old threshold's operating point is to be kept, not bettered
            plain, shared = (safer_if_cheap(goal, cut, everyone) for cut in (plain, shared))
        separate = [group for group in groups if by_group and self._has_labels_for(goal, group)]
        own = dict(zip(separate, own_cuts(goal, [groups[each] for each in separate]), strict=True)) if separate else {}
        expected |= {"goal": {"metric": goal.metric, "value": round(goal.value, 3)}}
        expected |= {"overall": expected_at([*((groups[each], own[each]) for each in own), (self._rest(own), shared)])}
        expected["groups"] = by_attribute(
            {each: expected_at([(groups[each], own.get(each, shared))]) for each in groups}
        )
        if groups:
            expected["ignoring_groups"] = self._at(plain)
        if before is not None:
            expected["unchanged"] = self._at(int(np.searchsorted(self._risks.cells.edges, before)), before)
        by_name = {name: self._threshold(cut) for (_, name), cut in own.items()}
        return replace(rule, threshold=self._threshold(shared), by_group=by_name), expected

    def _goal_and_old_threshold(self, given: Goal | float) -> tuple[Goal, float | None]:
        """A threshold stands for the sensitivity that it has on the old scanner, or else on the new."""
        if not isinstance(given, Goal):
            rows = (self.source if self.source.any() else self.target) & (self.labels == 1)
            return Goal("sensitivity", float(np.clip(np.mean(self.scores[rows] >= given), 0.01, 0.99))), given
        if self._old is None:
            return given, None
        cut = shared_cut(given, [OperatingPoints.of(self._old)])
        return given, threshold_at(cut, self._old.cells.edges, self.scores[self.source])

    def _ranking(self) -> dict[str, Any]:
        """It is broken if it is near chance, or is shown to have lost more than the audit's usual margin."""
        auc = estimate(self._everyone.auc)
        old = None if self._old is None else estimate(OperatingPoints.of(self._old).auc)
        fell = old is not None and auc["interval"][1] < old["value"] - DEFAULT_MARGIN
        return {"auc": auc, "source_auc": old, "ranking_is_broken": fell or auc["value"] < USELESS_AUC}

    def _has_labels_for(self, goal: Goal, group: Group) -> bool:
        rows = self.groups[group] & (self.source | self.target) & (self.labels == (goal.metric == "sensitivity"))
        return count_patients(self.patients, rows) >= MIN_CASES_TO_FIT

    def _at(self, cut: int, threshold: float | None = None) -> dict[str, Any]:
        return {
            "threshold": self._threshold(cut) if threshold is None else threshold,
            "overall": expected_at([(self._everyone, cut)]),
            "groups": by_attribute({group: expected_at([(each, cut)]) for group, each in self._by_group.items()}),
        }

    def _threshold(self, cut: int) -> float:
        return threshold_at(cut, self._risks.cells.edges, self.scores[self.target])

    def _rest(self, groups: Sequence[Group] | dict[Group, int]) -> OperatingPoints:
        chosen = [group in groups for group in self.groups]
        return OperatingPoints.of(self._risks, self._risks.cells.members[:, chosen].sum(axis=1) == 0)

    def _cells(self, rows: np.ndarray) -> Cells:
        members = np.reshape(list(self.groups.values()), (len(self.groups), len(rows))).astype(bool).T
        return Cells.of(self.scores[rows], self.labels[rows], members[rows], self.patients[rows])

    @cached_property
    def _old(self) -> Risks | None:
        return own_risks(self._cells(self.source), self.rng) if self.source.any() else None

    @cached_property
    def _risks(self) -> Risks:
        cells = self._cells(self.target)
        return own_risks(cells, self.rng) if self._old is None else carried_risks(self._old.cells, cells, self.rng)

    @cached_property
    def _everyone(self) -> OperatingPoints:
        return OperatingPoints.of(self._risks)

    @cached_property
    def _by_group(self) -> dict[Group, OperatingPoints]:
        members = self._risks.cells.members.T
        return {group: OperatingPoints.of(self._risks, each) for group, each in zip(self.groups, members, strict=True)}
