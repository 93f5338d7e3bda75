"""Compare audited runs with a baseline: better, fairer, or only levelled down?"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from pathlib import Path

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.auditing import Audit, Names, sides_of
from fairdomain_hf.scoring.cases import prepare_cases
from fairdomain_hf.scoring.changes import Side, changes_between
from fairdomain_hf.scoring.measures import Classification
from fairdomain_hf.scoring.results import Record
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.scoring.stored import FORMAT_VERSION, audit_folder, read_audit
from fairdomain_hf.scoring.summaries import adjust_p_values
from fairdomain_hf.tables.groups import columns_of, group_name, parse_names
from fairdomain_hf.tables.rows import read_table

Run = Audit | str | Path


@dataclass(frozen=True)
class Comparison:
    runs: list[str]  # the baseline first
    notes: list[str]
    changes: list[Record]

    def to_dict(self) -> Record:
        """The contents of `comparison.json`."""
        return deepcopy({"format_version": FORMAT_VERSION, **vars(self)})


@dataclass(frozen=True)
class _Loaded:
    name: str
    cases: pd.DataFrame
    settings: Settings
    notes: list[str]


def compare(
    *runs: Run | Sequence[Run] | Mapping[str, Run], attributes: Names = None, resamples: int = 1000, seed: int = 0
) -> Comparison:
    """Compare each run with the first. A run is an `Audit`, an audit's folder or a training run's; a dict names them.

    By default the attributes are those that all the audits share. Groups are cut as in the first.
    """
    named = _named(runs)
    if len(named) < 2:
        raise InputError("Name at least two different runs: the baseline first, then those to compare with it.")
    baseline, *others = loaded = [_load(name, run) for name, run in named.items()]
    shared = [name for name in baseline.settings.attributes if all(name in run.settings.attributes for run in others)]
    chosen = parse_names(attributes) or shared
    for run in loaded:
        if absent := set(columns_of(chosen)) - set(run.cases.columns):
            raise InputError(f"{run.name} was not audited for {min(absent)!r}. Audit it again with that attribute.")
    settings = replace(baseline.settings, attributes=chosen, resamples=resamples, seed=seed)
    notes = [note for note in baseline.notes if all(note in run.notes for run in others)]
    notes += [f"{run.name}: {note}" for run in loaded for note in run.notes if note not in notes]
    changes = []
    before = sides_of(baseline.cases, baseline.settings)
    for run in others:
        _check_same_positive_class(baseline, run)
        theirs = sides_of(run.cases, run.settings)
        after = {group_name(name): side for name, side in theirs.items()}
        domains = f"{baseline.name} has {', '.join(before)}, and {run.name} has {', '.join(theirs)}"
        found = []
        for domain in before:
            if group_name(domain) in after:
                sides = _paired(before[domain], after[group_name(domain)])
                found += [
                    {"run": run.name, "domain": domain, **each} for each in changes_between(*sides, chosen, settings)
                ]
        if not found:
            raise InputError(f"There is no domain and metric in common to compare. Of domains, {domains}.")
        if set(map(group_name, before)) != after.keys():
            notes.append(f"Only the domains in both runs are compared: {domains}.")
        changes += found
    adjust_p_values(changes)
    return Comparison(list(named), notes, changes)


def _named(runs: Sequence[Run | Sequence[Run] | Mapping[str, Run]]) -> dict[str, Run]:
    listed: list[Run] = []
    for each in runs:
        if isinstance(each, Mapping):
            return dict(each)
        listed += [each] if isinstance(each, Run) else each
    paths = [
        Path(f"run {number}") if isinstance(run, Audit) else Path(run).resolve() for number, run in enumerate(listed, 1)
    ]
    paths = [path.parent if path.name == "audit" else path for path in paths]
    # The shortest endings that tell the runs apart, so that no local path is saved.
    depths = range(1, max((len(path.parts) for path in paths), default=0) + 1)
    depth = next((n for n in depths if len({path.parts[-n:] for path in paths}) == len(set(paths))), 1)
    return {"/".join(path.parts[-depth:]): run for path, run in zip(paths, listed, strict=True)}


def _load(name: str, run: Run) -> _Loaded:
    if isinstance(run, Audit):
        return _Loaded(name, run.cases, run.settings, run.notes)
    saved = read_audit(run)
    known = {field.name for field in fields(Settings)}
    settings = Settings(**{key: value for key, value in saved.get("settings", {}).items() if key in known})
    cases, _ = prepare_cases(read_table(audit_folder(run) / "cases.csv"), settings, skip_missing=False)
    return _Loaded(name, cases, settings, saved.get("notes", []))


def _check_same_positive_class(*runs: _Loaded) -> None:
    one, other = (Classification.of(run.cases, run.settings) for run in runs)
    if one and other and one.columns.keys() != other.columns.keys():
        scored = " but ".join(
            f"{run.name} scores {', '.join(each.columns)}" for run, each in zip(runs, (one, other), strict=True)
        )
        raise InputError(f"{scored}. Audit both with the same labels and the same --positive-label.")


def _paired(*sides: Side) -> tuple[Side, Side]:
    """Without patient ids, cases are paired by file name, or else by position if both runs have as many."""
    one, other = sides
    if one.ids.isna().all() and other.ids.isna().all():
        if all("file_name" in side.cases.columns and side.cases["file_name"].all() for side in sides):
            one, other = (replace(side, ids=side.cases["file_name"]) for side in sides)
        elif len(one.ids) == len(other.ids):
            one, other = (replace(side, ids=pd.Series(range(len(side.ids)))) for side in sides)
    return one, other
