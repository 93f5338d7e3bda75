"""The audit: from a table of cases to a result for each domain, metric, class and attribute."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases import check_attributes, number_patients, patient_ids, prepare_cases, split_domains
from fairdomain_hf.scoring.changes import Side, changes_between
from fairdomain_hf.scoring.mask_files import MASK_COLUMNS, OnCase, score_mask_files
from fairdomain_hf.scoring.masks import Spacing
from fairdomain_hf.scoring.measures import Classification, measures_of
from fairdomain_hf.scoring.results import Record, Result, group_rows, score_parts
from fairdomain_hf.scoring.settings import DEFAULT_MARGIN, Settings
from fairdomain_hf.scoring.stored import FORMAT_VERSION
from fairdomain_hf.scoring.summaries import adjust_p_values, headline, summarise
from fairdomain_hf.tables.cells import SPLIT_NAMES, locate, parse_pairs
from fairdomain_hf.tables.groups import Bins, group_name, parse_bins, parse_names
from fairdomain_hf.tables.rows import read_table, rename_columns

Names = str | Iterable[str] | None


@dataclass(frozen=True, repr=False)
class Audit:
    cases: pd.DataFrame
    settings: Settings
    notes: list[str]
    _domains: list[Record]
    _results: list[Result]
    _changes: list[Record]

    def to_dict(self, withhold: bool = True) -> Record:
        """The contents of `audit.json`. With `withhold=False` it includes the scores of fewer than 5 patients."""
        results = [result.record(withhold) for result in self._results]
        adjust_p_values(results)
        return {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "notes": list(self.notes),
            "headline": headline(results),
            "domains": deepcopy(self._domains),
            "results": results,
            "summaries": summarise(results, self.settings.scaling),
            "changes": deepcopy(self._changes),
        }


def audit(
    frame: pd.DataFrame | str | Path,
    attributes: Names = (),
    *,
    bins: Bins | Names = None,
    resamples: int = 1000,
    seed: int = 0,
    positive_label: object = None,
    threshold: float | None = None,
    margin: float = DEFAULT_MARGIN,
    margins: Mapping[str, float] | None = None,
    scaling: str = "fairdomain",
    values: Names = None,
    lower_is_better: Names = None,
    higher_is_better: Names = None,
    source: Names = None,
    target: Names = None,
    notes: str | Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
    split: str | None = None,
    skip_missing: bool = False,
    folder: str | Path | None = None,
    mask_values: str | None = None,
    prediction_values: str | None = None,
    spacing: Spacing | float = None,
    on_case: OnCase | None = None,
) -> Audit:
    """Audit a model's predictions, a row per case. `frame` may be a table's path.

    Mask files are looked for in `folder`, which defaults to the table's own, and `on_case` sees each scored pair.
    The options are those of docs/reference/audit.md.
    """
    settings = Settings(
        attributes=parse_names(attributes),
        bins=_plain_bins(bins) if isinstance(bins, Mapping) else parse_bins(bins),
        resamples=int(resamples),
        seed=int(seed),
        positive_label=None if positive_label is None else str(positive_label),
        threshold=None if threshold is None else float(threshold),
        margin=float(margin),
        margins={metric.strip().lower(): float(value) for metric, value in (margins or {}).items()},
        scaling=scaling,
        values=parse_names(values),
        lower_is_better=parse_names(lower_is_better),
        higher_is_better=parse_names(higher_is_better),
        source=parse_names(source),
        target=parse_names(target),
    )
    columns = parse_pairs(columns) if isinstance(columns, str) else columns
    table = (
        read_table(frame, columns) if isinstance(frame, str | Path) else rename_columns(pd.DataFrame(frame), columns)
    )
    if isinstance(frame, pd.DataFrame):
        table.attrs = frame.attrs
    table, split_notes = _choose_split(table, split)
    if not settings.values and set(MASK_COLUMNS) <= set(table.columns):
        check_attributes(table, settings)  # before the slow part
        folder = Path(table.attrs.get("path", "")).parent if folder is None else Path(folder)
        spacing = [spacing] * 2 if isinstance(spacing, int | float) else spacing
        table = score_mask_files(table, folder, mask_values, prediction_values, spacing, on_case)
    cases, case_notes = prepare_cases(table, settings, skip_missing)
    sides = sides_of(cases, settings)
    _check_margins(settings, sides)
    sources, targets = _roles(list(sides), settings, locate(cases))
    changes = [
        {"source": one, "target": other, **change}
        for one in sources
        for other in targets
        for change in changes_between(sides[one], sides[other], settings.attributes, settings)
    ]
    adjust_p_values(changes)
    roles = dict.fromkeys(sources, "source") | dict.fromkeys(targets, "target")
    named = bool(settings.source or settings.target)
    domains = [
        {"name": name, "role": roles.get(name) if named else None, **_counts(sides[name])} for name in roles | sides
    ]
    results = [result for name in roles | sides for result in _results(name, sides[name], settings)]
    given = [notes] if isinstance(notes, str) else list(notes)
    return Audit(
        cases, settings, [*given, *split_notes, *case_notes, *_reading(cases, settings)], domains, results, changes
    )


def sides_of(cases: pd.DataFrame, settings: Settings) -> dict[str, Side]:
    """Each domain's cases, patients and measures."""
    classification = Classification.of(cases, settings)
    return {
        name: Side(part, patient_ids(part), measures_of(part, settings, classification))
        for name, part in split_domains(cases).items()
    }


def _results(domain: str, side: Side, settings: Settings) -> Iterator[Result]:
    patients = number_patients(side.ids)
    tested = {measure: measure.tested for measure in side.measures}
    measures = list(dict.fromkeys([*tested, *tested.values()]))
    everyone = score_parts(measures, {domain: np.ones(len(patients), dtype=bool)}, patients, settings)
    overall = {measure: parts[domain] for measure, parts in everyone.items()}
    scales = {measure: part.scale for measure, part in overall.items()}
    by_attribute = {
        attribute: score_parts(measures, group_rows(side.cases, attribute, settings), patients, settings, scales)
        for attribute in settings.attributes
    }
    for measure, basis in tested.items():
        for attribute, parts in by_attribute.items() or [(None, {each: {} for each in measures})]:
            inner = (
                None if basis is measure else Result(domain, attribute, basis, overall[basis], parts[basis], settings)
            )
            yield Result(domain, attribute, measure, overall[measure], parts[measure], settings, inner)


def _counts(side: Side) -> Record:
    return {"n": len(side.cases), "n_patients": int(number_patients(side.ids).max()) + 1}


def _plain_bins(bins: Bins) -> dict[str, list[float]]:
    return {column.strip().lower(): sorted({float(edge) for edge in edges}) for column, edges in bins.items()}


def _split_of(cell: object) -> str | None:
    name = group_name(cell)
    return name and SPLIT_NAMES.get(name, name)


def _choose_split(table: pd.DataFrame, split: str | None) -> tuple[pd.DataFrame, list[str]]:
    splits = table["split"].map(_split_of) if "split" in table.columns else pd.Series(dtype=object)
    found = sorted(splits.dropna().unique())
    if split is not None:
        if _split_of(split) not in found:
            raise InputError(f"{locate(table)} has no split {split!r}. Its splits are: {', '.join(found) or 'none'}.")
        return table[(splits == _split_of(split)).to_numpy()], []
    if len(found) < 2:
        return table, []
    return table, [
        f"The rows of several splits ({', '.join(found[:5])}) are audited together. Choose one with --split."
    ]


def _check_margins(settings: Settings, sides: dict[str, Side]) -> None:
    metrics = dict.fromkeys(measure.metric for side in sides.values() for measure in side.measures)
    if stray := settings.margins.keys() - metrics:
        raise InputError(f"--margin names {min(stray)!r}, but the metrics are: {', '.join(metrics)}.")


def _roles(domains: list[str], settings: Settings, table: str) -> tuple[list[str], list[str]]:
    """The domains to compare from and to. Unless they are named, the first by name is compared with each other one."""
    spelling = {group_name(name): name for name in domains}
    for name in settings.source + settings.target:
        if group_name(name) not in spelling:
            raise InputError(f"{table} has no domain {name!r}. Its domains are: {', '.join(domains)}.")
    sources, targets = ([spelling[group_name(name)] for name in names] for names in (settings.source, settings.target))
    if both := set(sources) & set(targets):
        raise InputError(f"{min(both)!r} is both a source and a target. Name it once.")
    known = [name for key, name in spelling.items() if key is not None]
    sources = sources or ([name for name in known if name not in targets] if targets else known[:1])
    return sources, targets or [name for name in known if name not in sources]


def _reading(cases: pd.DataFrame, settings: Settings) -> list[str]:
    """How the table was understood, where it could have been meant another way."""
    if classification := Classification.of(cases, settings):
        notes = [classification.describe()]
        if cases[list(classification.columns.values())].isin([0, 1]).all(axis=None):
            notes.append("Every score is 0 or 1, so AUC is only balanced accuracy. Audit probabilities if you can.")
        return notes
    directions = {name: "Higher" if settings.is_higher_better(name) else "Lower" for name in settings.values}
    return [f"{direction} {name} counts as better." for name, direction in directions.items()]
