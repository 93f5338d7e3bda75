"""A classifier's decision rule, carried over to the scores of the mended model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.calibrate.command import ClassFit, goals_by_class, groups_to_serve
from fairdomain_hf.scoring.calibrate.thresholds import Goal
from fairdomain_hf.scoring.cases.classes import MIN_CASES_TO_FIT, round_between
from fairdomain_hf.scoring.cases.decision import ClassRule, DecisionRule
from fairdomain_hf.scoring.cases.table import number_patients, patient_ids
from fairdomain_hf.scoring.settings import AIMS
from fairdomain_hf.scoring.stats.group_scores import PairedScorer, by_attribute
from fairdomain_hf.tables.groups import columns_of
from fairdomain_hf.tables.labels import columns_by_class, label_key, read_labels
from fairdomain_hf.tasks import DEFAULT_THRESHOLD, Task
from fairdomain_hf.trainers.adapt.settings import AdaptSettings


@dataclass(frozen=True)
class OperatingPoint:
    """A class that has a goal meets it again, and any other is called as often as before.

    That takes no label, and a better ranking then raises its sensitivity and its specificity together.

    Attributes:
        untouched: the given model's predictions on the new scanner, with the labels that there are.
        stored: the given model's own rule.
        named_attributes: those of --attributes. A goal holds for each of their groups.
    """

    task: Task
    untouched: pd.DataFrame
    stored: DecisionRule | None
    settings: AdaptSettings
    named_attributes: list[str] | None

    @cached_property
    def columns(self) -> dict[str, str]:
        return columns_by_class(self.untouched, "score")

    @cached_property
    def before(self) -> DecisionRule:
        """How the given model decides, with an entry for each score. A goal of --threshold is not yet met."""
        given, has_one_of_several = self.settings.threshold, self.task.classes_compete and len(self.columns) > 1
        usual = dict.fromkeys(self.columns, ClassRule(None if has_one_of_several else DEFAULT_THRESHOLD))
        rule = self.stored if given is None or self.settings.goals else given
        if not rule:
            return DecisionRule(self.task.name, usual)
        rule = DecisionRule.at(rule[""], self.task, list(self.columns)) if isinstance(rule, dict) else rule
        if rule.scale == "numbers":
            raise InputError(
                "The decision rule was made for scores that are no probabilities. Give --threshold a goal."
            )
        rule = rule.for_table(self.task, self.columns, "The model's predictions")
        return replace(rule, classes=usual | rule.classes, scale="probabilities", softmax_over=[])

    @cached_property
    def goals(self) -> dict[str, Goal]:
        if self.settings.goals:
            found = goals_by_class(self.settings.goals, list(self.columns), self.task.classes_compete)
            return {name: goal for name, goal in found.items() if isinstance(goal, Goal)}
        met = {label_key(name): each.get("goal") for name, each in self.before.expected.items()}
        if len(met) == len(self.columns) == 1:  # the rule may know its one class only as the positive one
            met = dict(zip(map(label_key, self.columns), met.values(), strict=True))
        return {name: Goal(**goal) for name in self.columns if (goal := met.get(label_key(name)))}

    def rule_for(self, predictions: pd.DataFrame) -> DecisionRule:
        """For a model with these predictions of the same cases, none of which it was fitted on."""
        classes, expected, refusals = {}, {}, {}
        for name, column in self.columns.items():
            scores = predictions[column].to_numpy(float)
            classes[name] = self._calling_as_many(name, scores)
            if name in self.goals:
                try:
                    classes[name], expected[name] = self._meeting_goal(name, scores)
                except InputError as error:
                    refusals[name] = str(error)
        notes, own = self.before.unread_groups(self.untouched), self.before.attribute
        if expected and own and not notes and (others := [each for each in self.named_attributes or () if each != own]):
            notes.append(f"The rule has thresholds by {own}, so the goal is not fitted for {listed(others)}.")
        if refusals:
            reason = f"The goal cannot be fitted for {listed(refusals, 20)}. {next(iter(refusals.values()))}"
            if self.settings.goals and not expected:
                raise InputError(f"{reason} Mend that, or give --threshold a number, or leave it out.")
            notes.append(f"{reason} So as many cases are called as before.")
        rule = DecisionRule(self.task.name, classes, bins=self._bins, expected=expected, notes=notes)
        return replace(rule, attribute=self.before.attribute if rule.groups else None, goals=rule.lasting_goals)

    @property
    def _bins(self) -> dict[str, list[float]]:
        """A rule's own groups keep their bands."""
        return (self.settings.bins or {}) | self.before.bins

    def _calling_as_many(self, name: str, scores: np.ndarray) -> ClassRule:
        """Each group with a threshold of its own, and the other cases together."""
        old, before = self.before.classes[name], self.untouched[self.columns[name]].to_numpy(float)
        if old.threshold is None:
            return ClassRule()

        def moved(threshold: float, rows: np.ndarray) -> float:
            rows = rows if rows.any() else ~rows
            return threshold_calling(int((before[rows] >= threshold).sum()), scores[rows], threshold)

        in_force = self.before.thresholds(self.untouched)[:, list(self.before.classes).index(name)]
        by_group = {group: moved(each, in_force == each) for group, each in old.by_group.items()}
        return ClassRule(moved(old.threshold, in_force == old.threshold), by_group)

    def _meeting_goal(self, name: str, scores: np.ndarray) -> tuple[ClassRule, Any]:
        """Each class is calibrated against the rest, so that a rare finding does not stop the others."""
        table, goal, own = self.untouched, self.goals[name], self.before.attribute
        own = own if set(self.before.columns) <= set(table.columns) else None
        earlier = [attribute for each in self.before.expected.values() for attribute in each.get("groups", {})]
        wanted = [own] if own else self.named_attributes or list(dict.fromkeys(earlier))
        attributes = [each for each in wanted if set(columns_of([each])) <= set(table.columns)]
        patients, everyone = number_patients(patient_ids(table)), np.ones(len(table), bool)
        groups = groups_to_serve(table, attributes, self._bins, patients, everyone)
        labels, rng = self._labels(name).to_numpy(float), np.random.default_rng(self.settings.seed)
        fit = ClassFit(name, scores, labels, patients, groups, ~everyone, everyone, rng)
        if min(len(set(patients[labels == each])) for each in (0, 1)) < MIN_CASES_TO_FIT:
            raise InputError(f"That takes {MIN_CASES_TO_FIT} labelled patients with a class, and as many without.")
        fitted, expected = fit.rule(goal, by_group=own in attributes, are_probabilities=True)
        # One of several classes cannot be recalibrated alone.
        return replace(fitted, knots=[], odds=[]) if self.before.classes_compete else fitted, expected

    def _labels(self, name: str) -> pd.Series:
        """1, 0 or NaN."""
        if findings := columns_by_class(self.untouched, "label"):
            return pd.to_numeric(self.untouched[findings[name]], errors="coerce")
        labels = read_labels(self.untouched)
        return (labels == name).astype(float).where(labels.notna())


def threshold_calling(count: int, scores: np.ndarray, near: float) -> float:
    """The threshold that `count` of these probabilities reach, as `near` to the former one as that allows."""
    above, below = np.sort([0, *scores, 1])[::-1][count : count + 2]
    return round_between(below, above, float(np.clip(near, below, above)))


def rates_under(rule: DecisionRule, predictions: pd.DataFrame, settings: AdaptSettings) -> dict[str, Any]:
    """Sensitivity and specificity as an audit gives them: of each class, and as their mean overall and by group."""
    scorer = PairedScorer(predictions, replace(settings.for_scoring(), threshold=rule))

    def value(measures: list[Any], rows: np.ndarray) -> float | None:
        return None if np.isnan(found := scorer.score(measures, rows)) else found

    def rate(measures: list[Any]) -> dict[str, Any]:
        groups = by_attribute({group: value(measures, rows) for group, rows in scorer.groups.items()})
        return {"overall": value(measures, scorer.everyone), "groups": groups}

    found = {}
    for metric in AIMS:
        measures = [each for each in scorer.domain.measures if each.metric == metric]
        found[metric] = rate(measures) | {
            "classes": {each.class_name: rate([each]) for each in measures if each.class_name}
        }
    return found
