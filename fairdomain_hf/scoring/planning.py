"""Which cases to label for a budget, and what they can show."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import failure_explained
from fairdomain_hf.scoring import cases as reading
from fairdomain_hf.scoring.chances import CHANCE, CHOSEN
from fairdomain_hf.scoring.classes import Classification
from fairdomain_hf.scoring.drawing import chances_for, doubt, draw, likely_positive, rarity
from fairdomain_hf.scoring.power import USUAL_AUC, USUAL_SPREAD, auc_variance, detectable, rounded_up, too_small
from fairdomain_hf.scoring.reading import Table, open_table
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.scoring.worklist import CASE, PLAN, PLAN_FILE, SHOWN, WORKLIST_FILE, moved_paths
from fairdomain_hf.tables.cells import MISSING, locate, per_value, plain_text, read_numbers
from fairdomain_hf.tables.domains import read_domains
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.tables.groups import Bins, assign_groups
from fairdomain_hf.tables.labels import label_column, label_name
from fairdomain_hf.tables.rows import write_table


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
    spread: float

    def chances(self, budget: float) -> np.ndarray:
        partitions = []
        for attribute in self.groups.columns[1:] if self.groups.shape[1] > 1 else ["domain"]:
            codes = self.groups.groupby(["domain", attribute], dropna=False).ngroup().to_numpy()
            partitions.append(np.where(self.groups[attribute].isna(), -1 - codes, codes))
        return chances_for(budget, self.costs, self.priority, partitions)

    def detectable_gap(self, chances: np.ndarray) -> float | None:
        gaps = []
        for attribute in self.groups.columns[1:]:
            for _, groups in self.groups.groupby("domain")[attribute]:
                members = [groups.index[rows] for rows in groups.groupby(groups).indices.values()]
                variances = [each for rows in members if (each := self._variance(rows.to_numpy(), chances[rows]))]
                if len(variances) < 2 and sum(not too_small(len(rows)) for rows in members) > 1:
                    return None
                gaps += [detectable(variances)] if len(variances) > 1 else []
        return max(gaps, default=None)

    def _variance(self, rows: np.ndarray, chances: np.ndarray) -> float | None:
        """That of a group's score, or None if it would not be tested."""
        if self.positive is None:
            return None if too_small(round(chances.sum())) else self.spread**2 / chances.sum()
        positive = self.positive[rows, np.argsort(self.positive.mean(axis=0))[self.positive.shape[1] // 2]]
        if too_small(round(chances.sum()), round(chances @ positive)):
            return None
        return auc_variance(*(each.sum() ** 2 / (each / chances).sum() for each in (positive, 1 - positive)))


def plan(
    frame: Table,
    attributes: str | Iterable[str] | None = (),
    *,
    labels: int | None = None,
    gap: float | None = None,
    bins: Bins | str | Iterable[str] | None = None,
    spread: float = USUAL_SPREAD,
    positive_label: object = None,
    columns: Mapping[str, str] | str | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Plan:
    """Choose which patients to label. The keywords are the flags of docs/reference/plan.md.

    Args:
        frame: a table with a row per case and the model's `confidence` or `score`, or its path.
        attributes: the columns whose groups are to be compared.
        labels: how many cases can be labelled.
        gap: the gap that is to be found. Without `labels`, as many are chosen as that needs.
        spread: the standard deviation of Dice among cases of one confidence.
    """
    if labels is None and gap is None:
        raise InputError("Say how many cases can be labelled with --labels, or what gap is to be found with --gap.")
    if (
        (labels is not None and (labels < 1 or labels % 1))
        or not 0 < (1 if gap is None else gap) <= 1
        or not 0 < spread <= 1
    ):
        raise InputError("--labels is a whole number from 1. --gap and --spread are fractions above 0, such as 0.05.")
    label = None if positive_label is None else str(positive_label)
    settings = Settings(parse_names(attributes), parse_bins(bins), seed=seed, positive_label=label)
    given = open_table(frame, columns).drop(columns=[CHANCE, CHOSEN, CASE], errors="ignore")
    table, notes = reading.identified(given)
    given = given.set_axis(table.index)  # a frame's own index may repeat
    if split is not None:
        given, table = (each[reading.rows_of_split(table, split)] for each in (given, table))
    if table.empty:
        raise InputError(f"{locate(table)} has no rows to choose from.")
    reading.check_attributes(table, settings)
    waiting, waiting_notes = _unlabelled(table)
    owner = reading.number_patients(reading.patient_ids(table)[waiting])
    patients, order, asked = _patients(table, waiting, owner, settings, spread, notes)
    needed = None if gap is None else _labels_for(gap, patients)
    chances = patients.chances(labels or needed or 0)
    rng, drawn = np.random.default_rng(seed), np.zeros(len(chances), dtype=bool)
    cells = patients.groups.groupby(list(patients.groups), dropna=False).ngroup().to_numpy()
    in_order = np.lexsort((rng.random(len(cells)), *order, cells))
    drawn[in_order] = draw(chances[in_order], rng)

    chosen, chance = np.zeros(len(table), dtype=bool), np.ones(len(table))
    chosen[waiting], chance[waiting] = drawn[owner], chances[owner]
    mark = hashlib.sha256(chosen.tobytes() + chance.tobytes()).hexdigest()[:6]
    shuffled = rng.permutation(np.flatnonzero(chosen))
    planned = given.assign(**{CHOSEN: chosen, CHANCE: chance})
    shown = [name for name in (*SHOWN, "id", "case_id", "image_id") if name in given.columns]
    worklist = planned.iloc[shuffled][shown].assign(**dict.fromkeys(asked, ""))
    worklist.insert(0, CASE, [f"plan-{mark}-{number}" for number in range(1, len(shuffled) + 1)])
    if not shown:
        worklist.insert(1, "row", planned.index[shuffled])
    result = Plan(planned, worklist, _counts(patients.groups, drawn), patients.detectable_gap(chances), needed, [])
    return replace(result, notes=[*notes, *waiting_notes, *_outlook(result, patients, int(drawn.sum()), gap)])


def _unlabelled(table: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    labelled = np.zeros(len(table), dtype=bool)
    for column in reading.columns_named(table, "label", "mask_file_name", "dice"):
        labelled |= ~per_value(table[column], plain_text).isin(MISSING).to_numpy()
    if labelled.all():
        return labelled, ["Every case has a label already. The plan is drawn as if none had."]
    return ~labelled, [f"{labelled.sum()} cases have a label already, and count for themselves."] * bool(labelled.any())


def _patients(
    table: pd.DataFrame, waiting: np.ndarray, owner: np.ndarray, settings: Settings, spread: float, notes: list[str]
) -> tuple[_Patients, list[np.ndarray], list[str]]:
    """The patients, the keys to sort them by, and the columns that the labeller fills in."""
    costs, first = np.bincount(owner), np.unique(owner, return_index=True)[1]

    def means(columns: list[str]) -> pd.DataFrame:
        numbers = pd.DataFrame({name: read_numbers(table, name)[waiting] for name in columns}, index=owner)
        return numbers.groupby(level=0).mean()

    groups = {"domain": read_domains(table)} | {
        name: assign_groups(table, name, settings.bins) for name in settings.attributes
    }
    members = pd.DataFrame({name: each.to_numpy()[waiting][first] for name, each in groups.items()}, dtype=object)
    scores = means(reading.columns_named(table, "score")).dropna(axis=1, how="all")
    if scores.columns.empty:
        confidence = means(reading.columns_named(table, "confidence")).mean(axis=1).to_numpy(dtype=float)
        if np.isnan(confidence).all():
            notes.append("There is no confidence or score, so the cases of each group are drawn at random.")
        return _Patients(costs, doubt(confidence), None, members, spread), [confidence], ["mask_file_name"]
    several = reading.has_findings(table)
    names = [label_name(reading.class_of(name)) or "" for name in scores.columns]
    asked = [label_column(name) for name in names] if several else ["label"]
    blank = (
        dict.fromkeys(asked, np.nan)
        if several
        else {
            "label": per_value(table.get("label", pd.Series([""] * len(table))), plain_text).to_numpy()[waiting][first]
        }
    )
    classification = Classification.of(scores.assign(**blank), settings)
    assert classification is not None
    values = classification.scores(scores)[0]
    cells = members.groupby(list(members), dropna=False).ngroup().to_numpy()
    positive = np.column_stack([likely_positive(column, cells) for column in values.T])
    likeliest = (positive / positive.mean(axis=0)).argmax(axis=1)
    return _Patients(costs, rarity(positive), positive, members, spread), [values.max(axis=1), likeliest], asked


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


def _outlook(result: Plan, patients: _Patients, n_drawn: int, gap: float | None) -> list[str]:
    total, metric = int(patients.costs.sum()), "Dice" if patients.positive is None else "AUC"
    notes = [f"Label {result.labels:,} of the {total:,} cases, from {n_drawn:,} patients."]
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
        beyond = ", which is more than the table holds" * (result.labels_needed > total)
        notes.append(f"A gap of {gap:g} needs about {result.labels_needed:,} labels{beyond}.")
    return notes
