"""Which cases to label for a budget, and what they can show."""

import hashlib
from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import failure_explained
from fairdomain_hf.scoring.cases.classes import Classification, rule_columns
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN, read_chosen
from fairdomain_hf.scoring.cases.reading import Table, open_table
from fairdomain_hf.scoring.cases.table import (
    check_attributes,
    columns_named,
    has_findings,
    identified,
    number_patients,
    patient_ids,
    rows_of_split,
)
from fairdomain_hf.scoring.cases.worklist import CASE, PLAN, PLAN_FILE, ROW, WORKLIST_FILE, moved_paths, naming_columns
from fairdomain_hf.scoring.plan.drawing import chances_for, doubt, draw, leverage, likely_positive
from fairdomain_hf.scoring.settings import AuditSettings, Names, PlanSettings
from fairdomain_hf.scoring.stats.power import USUAL_AUC, auc_variance, detectable, rounded_up, too_small
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.cells import MISSING, locate, per_value, plain_text, read_numbers
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.groups import assign_groups
from fairdomain_hf.tables.labels import PROBABILITY, THRESHOLD, columns_by_class, label_column
from fairdomain_hf.tables.rows import write_table
from fairdomain_hf.tasks import SEGMENTATION


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """What `plan` returns.

    Attributes:
        table: every row, with `to_label` and `label_chance`.
        worklist: the chosen cases in random order, with an empty column to fill in and nothing that the model said.
        groups: a row for each domain, attribute and group, with its `patients` and how many are `chosen`.
        detectable_gap: the gap that these labels find 8 times in 10, for every attribute. None if one cannot be tested.
        labels_needed: how many labels the `gap` that was asked for needs.
        notes: what the plan can show, and what it assumes.

    Example:
        >>> cases = pd.DataFrame({"age": [40, 70] * 200, "confidence": np.linspace(0.5, 1, 400)})
        >>> plan(cases, ["age"], labels=80).groups["chosen"].tolist()
        [40, 40]
    """

    table: pd.DataFrame
    worklist: pd.DataFrame
    groups: pd.DataFrame
    detectable_gap: float | None
    labels_needed: int | None
    notes: list[str]

    @property
    def labels(self) -> int:
        return len(self.worklist)

    def save(self, folder: str | Path) -> None:
        """Write `plan.csv` and `worklist.csv`, with paths that start from `folder`. Neither may be there already."""
        folder, start = Path(folder).expanduser(), Path(self.table.attrs.get("path", "")).parent
        with failure_explained(folder):
            if taken := [folder / name for name in (WORKLIST_FILE, PLAN_FILE) if (folder / name).exists()]:
                raise InputError(
                    f"{taken[0]} exists, and labels may depend on it. Remove it, or choose another --output-dir."
                )
        keyed = self.table.assign(**{CASE: self.worklist[CASE].reindex(self.table.index)})
        if ROW in self.worklist.columns and ROW not in keyed.columns:
            keyed[ROW] = keyed.index
        write_table(moved_paths(keyed, start, folder), folder / PLAN_FILE)
        where = {PLAN: (folder / PLAN_FILE).resolve().as_posix()}
        write_table(moved_paths(self.worklist, start, folder).assign(**where), folder / WORKLIST_FILE)


@dataclass(frozen=True)
class _Patients:
    """The patients who can be chosen. Every array has a row for each."""

    costs: np.ndarray  # their numbers of cases
    priority: np.ndarray
    positive: np.ndarray | None  # for a classifier, their chance of having each class
    groups: pd.DataFrame  # their `domain`, and their group under each attribute
    order: list[np.ndarray]  # to sort them by, the last first. Like costs lie together, which holds the budget
    spread: float
    earlier: np.ndarray | float = 0  # their chance in a plan that this one adds to

    def chances(self, budget: float) -> np.ndarray:
        partitions = []
        for attribute in self.groups.columns[1:] if self.groups.shape[1] > 1 else ["domain"]:
            codes = self.groups.groupby(["domain", attribute], dropna=False).ngroup().to_numpy()
            partitions.append(np.where(self.groups[attribute].isna(), -1 - codes, codes))
        return np.maximum(chances_for(budget, self.costs, self.priority, partitions), self.earlier)

    def draw(self, chances: np.ndarray, taken: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Those `taken` before, and further ones, so that each has had its chance over both draws."""
        further = np.where(taken, 1, (chances - self.earlier) / np.maximum(1 - self.earlier, 1e-12))
        in_order, drawn = np.lexsort((rng.random(len(chances)), *self.order)), taken.copy()
        drawn[in_order] = draw(further[in_order], rng)
        return drawn

    def detectable_gap(self, chances: np.ndarray) -> float | None:
        gaps = []
        for attribute in self.groups.columns[1:]:
            for _, groups in self.groups.groupby("domain")[attribute]:
                members = [groups.index[rows] for rows in groups.groupby(groups).indices.values()]
                variances = [each for rows in members if (each := self._variance(rows.to_numpy(), chances[rows]))]
                if len(variances) < 2 and sum(not too_small(len(rows)) for rows in members) > 1:
                    return None
                if len(variances) > 1:
                    gaps.append(detectable(variances))
        return max(gaps, default=None)

    def _variance(self, rows: np.ndarray, chances: np.ndarray) -> float | None:
        """That of a group's score, or None if it would not be tested."""
        if self.positive is None:
            return None if too_small(round(chances.sum())) else self.spread**2 / chances.sum()
        positive = self.positive[rows, np.argsort(self.positive.mean(axis=0))[self.positive.shape[1] // 2]]
        if too_small(round(chances.sum()), round(chances @ positive)):
            return None
        return auc_variance(*(each.sum() ** 2 / (each / chances).sum() for each in (positive, 1 - positive)))


def plan(frame: Table, attributes: Names = None, **options: Any) -> Plan:
    """Choose which patients to label.

    Args:
        frame: a table with a row per case and the model's `confidence` or `score`, or its path.
        attributes: the columns whose groups are to be compared.
        options: the fields of `PlanSettings`, which are the command's flags. `labels` or `gap` is needed.
    """
    settings: PlanSettings = settings_from(PlanSettings, {"attributes": attributes, **options})
    labels, gap = settings.labels, settings.gap
    as_audited = AuditSettings(
        settings.attributes, settings.bins, positive_label=settings.positive_label, threshold=settings.threshold
    )
    given, pair_notes = _given(frame, settings)
    table, notes = identified(given, settings.ids_within)
    notes += pair_notes
    rows = np.ones(len(table), dtype=bool) if settings.split is None else rows_of_split(table, settings.split)
    given, table = given.set_axis(table.index)[rows], table[rows]  # a frame's own index may repeat
    if table.empty:
        raise InputError(f"{locate(table)} has no rows to choose from.")
    check_attributes(table, as_audited)
    asked = _asked(table, as_audited)
    called, supplied = _decided(table, asked, as_audited, notes)
    if settings.threshold is not None:
        carried = [column for stem in (THRESHOLD, PROBABILITY) for column in columns_by_class(given, stem).values()]
        given = given.drop(columns=carried).assign(**supplied)
    labelled, earlier, was_chosen = _so_far(table, asked, notes)
    waiting = ~labelled | (earlier > 0)
    owner = number_patients(patient_ids(table)[waiting])
    patients = _patients(table[waiting], owner, asked, called[waiting], as_audited, settings.spread, notes)
    patients = replace(patients, earlier=np.bincount(owner, earlier[waiting]) / patients.costs)
    needed = None if gap is None else _labels_for(gap, patients)
    chances = patients.chances(labels + (labelled & waiting).sum() if labels else needed or 0)
    rng = np.random.default_rng(settings.seed)
    drawn = patients.draw(chances, np.bincount(owner, was_chosen[waiting]) > 0, rng)

    chosen, chance = np.zeros(len(table), dtype=bool), np.ones(len(table))
    chosen[waiting], chance[waiting] = drawn[owner], chances[owner]
    planned = given.drop(columns=CASE, errors="ignore").assign(**{CHOSEN: chosen, CHANCE: chance})
    worklist = _worklist(planned, rng.permutation(np.flatnonzero(chosen & ~labelled)), asked)
    if not drawn.any():
        raise InputError(f"A patient has {patients.costs.mean():.0f} cases, and is labelled whole. Raise --labels.")
    result = Plan(planned, worklist, _counts(patients.groups, drawn), patients.detectable_gap(chances), needed, [])
    return replace(result, notes=[*notes, *_outlook(result, patients, gap)])


def _given(frame: Table, settings: PlanSettings) -> tuple[pd.DataFrame, list[str]]:
    """The table, with what a folder of predicted masks says of its rows."""
    table = open_table(frame, settings.columns)
    if settings.predictions is None:
        return table, []
    from fairdomain_hf.scoring.cases.predicted_masks import with_predictions  # with it come the readers of pictures

    check_attributes(table, AuditSettings(settings.attributes, settings.bins))  # before the slow part
    rows = None if settings.split is None else rows_of_split(table, settings.split)
    return with_predictions(
        table, settings.predictions, settings.id, settings.prediction_values, settings.skip_missing, rows
    )


def _asked(table: pd.DataFrame, settings: AuditSettings) -> list[str]:
    """The columns that the labeller fills in."""
    if not columns_named(table, "score"):
        return [SEGMENTATION.table_column]
    return list(map(label_column, columns_by_class(table, "score"))) if has_findings(table, settings) else ["label"]


def _decided(
    table: pd.DataFrame, asked: list[str], settings: AuditSettings, notes: list[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each case's calls, with no column unless a threshold is known, and the columns that pass it on to the audit."""
    scores = pd.DataFrame({name: read_numbers(table, name) for name in columns_named(table, "score")}, table.index)
    scores = scores.assign(**dict.fromkeys(asked, np.nan))
    supplied, rule_notes = rule_columns(table, scores, settings)
    notes += rule_notes
    if settings.thresholds:
        classification = Classification.of(scores, settings)
        if classification is None or (len(classification.columns) > 1 and not classification.multi_label):
            raise InputError(f"{locate(table)}: a number for --threshold needs the scores of two classes or findings.")
        supplied = {
            f"{THRESHOLD}:{name}": np.full(len(table), settings.thresholds[""]) for name in classification.columns
        }
    if not supplied:
        return np.empty((len(table), 0)), {}
    classification = Classification.of(cases := scores.assign(**supplied), settings)
    assert classification is not None
    return classification.called(cases, classification.scores(cases)[0]), supplied


def _so_far(table: pd.DataFrame, asked: list[str], notes: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which cases have a label and, if an earlier plan was begun, their chances in it and which it chose."""
    labelled, earlier = np.zeros(len(table), dtype=bool), np.zeros(len(table))
    stems = [*asked, SEGMENTATION.metric] if SEGMENTATION.table_column in asked else ["label"]
    for column in columns_named(table, *stems):
        labelled |= ~per_value(table[column], plain_text).isin(MISSING).to_numpy()
    if labelled.all():
        notes.append("Every case has a label already. The plan is drawn as if none had.")
        return ~labelled, earlier, ~labelled
    chosen = read_chosen(table) if {CHOSEN, CHANCE} <= set(table.columns) else np.zeros(len(table), dtype=bool)
    if (chosen & labelled).any():
        notes.append(f"This adds to an earlier plan, and its {(chosen & labelled).sum()} labels are used too.")
        chance = np.nan_to_num(read_numbers(table, CHANCE)).clip(0, 1)
        return labelled & (chosen | (chance == 1)), np.where(chosen | (chance < 1), chance, 0), chosen
    if labelled.any():
        notes.append(f"{labelled.sum()} cases have a label already, and count for themselves.")
    return labelled, earlier, chosen & labelled


def _patients(
    table: pd.DataFrame,
    owner: np.ndarray,
    asked: list[str],
    called: np.ndarray,
    settings: AuditSettings,
    spread: float,
    notes: list[str],
) -> _Patients:
    costs, first = np.bincount(owner), np.unique(owner, return_index=True)[1]

    def means(stem: str) -> pd.DataFrame:
        numbers = {name: read_numbers(table, name) for name in columns_named(table, stem)}
        return pd.DataFrame(numbers, index=owner).groupby(level=0).mean()

    named = {name: assign_groups(table, name, settings.bins) for name in settings.attributes}
    groups = pd.DataFrame({"domain": read_domains(table)} | named, dtype=object).iloc[first].reset_index(drop=True)
    cells = groups.groupby(list(groups), dropna=False).ngroup().to_numpy()
    if SEGMENTATION.table_column in asked:
        confidence = means("confidence").mean(axis=1).to_numpy(dtype=float)
        if np.isnan(confidence).all():
            notes.append("There is no confidence or score, so the cases of each group are drawn at random.")
        return _Patients(costs, doubt(confidence), None, groups, [confidence, costs, cells], spread)
    scores = means("score").assign(**dict.fromkeys(asked, np.nan))
    classification = Classification.of(scores, settings)
    assert classification is not None
    values = classification.scores(scores)[0]
    if np.isnan(values).all(axis=0).any():
        raise InputError(f"{locate(table)}: a score column is empty. Plan from the model's predictions.")
    positive = np.column_stack([likely_positive(column, cells) for column in values.T])
    likeliest = (positive / positive.mean(axis=0)).argmax(axis=1)
    priority = leverage(
        positive, pd.DataFrame(called, owner).groupby(level=0).mean().to_numpy() if called.size else None
    )
    return _Patients(costs, priority, positive, groups, [values.max(axis=1), likeliest, costs, cells], spread)


def _worklist(planned: pd.DataFrame, rows: np.ndarray, asked: list[str]) -> pd.DataFrame:
    worklist = planned.iloc[rows][naming_columns(planned)]
    if ROW not in worklist.columns and (worklist.columns.empty or worklist.duplicated().any()):
        worklist = worklist.assign(**{ROW: worklist.index})
    # The mark keeps one plan's labels from being read into another.
    mark = hashlib.sha256(planned[CHANCE].to_numpy().tobytes() + rows.tobytes()).hexdigest()[:6]
    keys = [f"plan-{mark}-{number}" for number in range(1, len(rows) + 1)]
    return worklist.assign(**{CASE: keys}, **dict.fromkeys(asked, ""))[[CASE, *worklist.columns, *asked]]


def _labels_for(gap: float, patients: _Patients) -> int:
    """More than there are cases, if even all of them would not do."""
    total = int(patients.costs.sum())
    if (least := patients.detectable_gap(np.ones(len(patients.costs)))) is None:
        raise InputError("--gap needs --attributes with two groups that could be tested, were every case labelled.")
    if least > gap:
        return rounded_up(total * (least / gap) ** 2)
    budgets = range(1, total + 1)
    return budgets[
        bisect_left(budgets, True, key=lambda n: (patients.detectable_gap(patients.chances(n)) or np.inf) <= gap)
    ]


def _counts(groups: pd.DataFrame, drawn: np.ndarray) -> pd.DataFrame:
    members = groups.assign(all="all") if groups.shape[1] == 1 else groups
    long = members.fillna("unknown").assign(**{CHOSEN: drawn}).melt(["domain", CHOSEN], None, "attribute", "(group)")
    counts = long.groupby(["domain", "attribute", "(group)"])[CHOSEN].agg(patients="size", chosen="sum")
    return counts.reset_index().rename(columns={"(group)": "group"})


def _outlook(result: Plan, patients: _Patients, gap: float | None) -> list[str]:
    total, metric = int(patients.costs.sum()), "Dice" if patients.positive is None else "AUC"
    notes = [f"Label {result.labels:,} of the {total:,} cases."]
    if patients.positive is None:
        assumed = f"if Dice varies by {patients.spread:g} among cases of one confidence (--spread)"
    else:
        assumed = f"if AUC is {USUAL_AUC:g} and {np.median(patients.positive.mean(axis=0)):.0%} of cases are positive"
    if result.detectable_gap is not None:
        notes.append(f"That finds a gap of {result.detectable_gap:.2g} in {metric} 8 times in 10, {assumed}.")
    elif patients.groups.shape[1] == 1:
        notes.append("That estimates the overall score. Name the columns to compare groups by with --attributes.")
    elif patients.detectable_gap(np.ones(len(patients.costs))) is None:
        notes.append("No two groups are large enough to be tested, even with every case labelled.")
    else:
        notes.append(f"That is too few to test the groups. It takes about {_labels_for(1, patients):,} labels.")
    if result.labels_needed is not None:
        beyond = ", which is more than the table holds" if result.labels_needed > total else ""
        notes.append(f"A gap of {gap:g} needs about {result.labels_needed:,} labels in all{beyond}.")
    return notes
