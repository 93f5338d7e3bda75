"""The audit: from a table of cases to a result for each domain, metric, class and attribute."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.audit.findings import conclude, floor_names
from fairdomain_hf.scoring.audit.stored import FORMAT_VERSION, SAMPLED_FORMAT, audit_folder, read_audit
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN
from fairdomain_hf.scoring.cases.reading import Table, audited_rows, covariates_of, fit_thresholds, open_table
from fairdomain_hf.scoring.cases.table import SIZE, check_attributes, columns_named, identified, prepare_cases
from fairdomain_hf.scoring.directions import direction_of
from fairdomain_hf.scoring.disclosure import disclose_audit
from fairdomain_hf.scoring.options import Numbers, read_floors, read_margin, read_threshold
from fairdomain_hf.scoring.settings import DEFAULT_MARGIN, MIN_RESAMPLES, Settings
from fairdomain_hf.scoring.stats.changes import changes_between
from fairdomain_hf.scoring.stats.domains import Domain, sides_of
from fairdomain_hf.scoring.stats.estimates import Record, count_patients
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.results import Results
from fairdomain_hf.scoring.stats.summaries import adjust_p_values, summarise
from fairdomain_hf.tables.cells import cell_text, locate
from fairdomain_hf.tables.domains import UNKNOWN_DOMAIN, domain_key, named_domains
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.tables.groups import Bins
from fairdomain_hf.tables.rows import read_table

if TYPE_CHECKING:
    from fairdomain_hf.scoring.cases.mask_files import OnCase

Names = str | Iterable[str] | None


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `audit` returns. Its figures are computed when they are first asked for.

    Attributes:
        cases: the rows and columns that were read, as in `cases.csv`.
        settings: the options.
        notes: the sentences at the top of the report.
        subject: the names of the `model` and the `data`.
        covariates: the table's other columns that may explain a gap. They are not saved.

    Example:
        >>> found = audit(pd.DataFrame({"sex": ["f", "m"] * 30, "dice": [0.6, 0.9] * 30}), "sex")
        >>> found.to_dict()["headline"]["verdict"]
        'disparity'
    """

    cases: pd.DataFrame
    settings: Settings
    notes: list[str]
    subject: dict[str, str | None] = field(default_factory=lambda: {"model": None, "data": None})
    covariates: pd.DataFrame | None = None

    def to_dict(self, withhold: bool = True) -> Record:
        """The contents of `audit.json`. With `withhold=False` it includes what would tell of fewer than 5 patients."""
        return disclose_audit(self) if withhold else self.record()

    @cached_property
    def sides(self) -> dict[str, Domain]:
        return sides_of(self.cases, self.settings, self.covariates)

    @cached_property
    def roles(self) -> tuple[list[str], list[str]]:
        """The domains to compare from and to. Unless named, the first labelled one is compared with each other one."""
        sources, targets = (
            named_domains(f"--{role}", getattr(self.settings, role), list(self.sides), locate(self.cases))
            for role in ("source", "target")
        )
        if both := set(sources) & set(targets):
            raise InputError(f"{min(both)!r} is both a source and a target. Name it once.")
        known = [name for name in self.sides if domain_key(name) != UNKNOWN_DOMAIN]
        first = sorted(known, key=lambda name: not self.sides[name].labelled.all())[:1]
        sources = sources or ([name for name in known if name not in targets] if targets else first)
        return sources, targets or [name for name in known if name not in sources]

    def record(self, sides: Mapping[str, Domain] | None = None) -> Record:
        """Every figure, with nothing withheld, from `sides` in place of the audit's own if they are given."""
        sides, (sources, targets), settings = sides or self.sides, self.roles, self.settings
        ordered = {name: sides[name] for name in [*sources, *targets, *sides]}
        scored = [result for name, side in ordered.items() for result in self._results.of(name, side, side.measures)]
        results = [result.record() for result in scored]
        adjust_p_values(results)
        for result, record in zip(scored, results, strict=True):
            if record["p_adjusted"] is not None and record["p_adjusted"] < ALPHA:
                for each in filter(None, [record, record["non_empty"]]):
                    each["explanations"] = deepcopy(result.explanations)
        adjust_p_values(each["adjusted"] for each in results if each["adjusted"])
        for record in (each for each in results if each["non_empty"]):
            record["non_empty"]["adjusted"] = deepcopy(record["adjusted"])
        changes = [
            {"source": one, "target": other, **deepcopy(change)}
            for one in sources
            for other in targets
            for change in self._changes_between(sides[one], sides[other])
        ]
        adjust_p_values(changes)
        signals = (each for name, side in ordered.items() for each in self._signals.of(name, side, side.signals))
        report = {
            "format_version": SAMPLED_FORMAT if CHANCE in self.cases.columns else FORMAT_VERSION,
            "settings": asdict(settings),
            "subject": dict(self.subject),
            "task": self._task,
            "notes": list(self.notes),
            "headline": None,
            "domains": [self._domain(name, side) for name, side in ordered.items()],
            "results": _worst_first(results) if self._task == "multi-label" else results,
            "summaries": summarise(results, settings.scaling),
            "changes": changes,
            "signals": [each.record() for each in signals],
        }
        return report | {"headline": conclude(report)}

    @cached_property
    def _results(self) -> Results:
        return Results(self.settings)

    @cached_property
    def _signals(self) -> Results:
        return Results(replace(self.settings, resamples=MIN_RESAMPLES))  # they get intervals, but no test

    @cached_property
    def _changes(self) -> dict[tuple[Domain, Domain], list[Record]]:
        return {}

    def _changes_between(self, *sides: Domain) -> list[Record]:
        if (key := (sides[0], sides[1])) not in self._changes:
            self._changes[key] = changes_between(*key, self.settings.attributes, self.settings)
        return self._changes[key]

    @cached_property
    def _task(self) -> str:
        if classification := Classification.of(self.cases, self.settings):
            return "multi-label" if classification.multi_label else "classification"
        return "values" if self.settings.values else "segmentation"

    def _domain(self, name: str, side: Domain) -> Record:
        role = "source" if name in self.roles[0] else "target" if name in self.roles[1] else None
        sampled = CHANCE in side.cases.columns and (side.cases[CHANCE] < 1).any()
        return {
            "name": name,
            "role": role if self.settings.source or self.settings.target else None,
            "compared_from": role == "source",
            "n": len(side.cases),
            "n_patients": int(side.patients.max()) + 1,
            "labels": "none" if not side.labelled.any() else "sample" if sampled else "all",
            "n_chosen": int((side.cases[CHOSEN] == "true").sum() if sampled else side.labelled.sum()),
            "n_labelled": int(side.labelled.sum()),
            "n_labelled_patients": count_patients(side.patients, side.labelled),
        }


def audit(
    frame: Table,
    attributes: Names = (),
    *,
    bins: Bins | Names = None,
    resamples: int = 1000,
    seed: int = 0,
    positive_label: object = None,
    threshold: Numbers | None = None,
    blank_labels: str | None = None,
    uncertain_labels: str | None = None,
    margin: Numbers = DEFAULT_MARGIN,
    margins: Mapping[str, float] | None = None,
    require: Numbers | None = None,
    adjust_for: Names = None,
    scaling: str = "fairdomain",
    values: Names = None,
    lower_is_better: Names = None,
    higher_is_better: Names = None,
    source: Names = None,
    target: Names = None,
    notes: str | Sequence[str] = (),
    model_name: str | None = None,
    data_name: str | None = None,
    columns: Mapping[str, str] | str | None = None,
    split: str | None = None,
    skip_missing: bool = False,
    folder: str | Path | None = None,
    references: str | Path | None = None,
    predictions: str | Path | None = None,
    id: str | None = None,
    mask_values: str | None = None,
    prediction_values: str | None = None,
    spacing: Sequence[float] | float | None = None,
    nsd_tolerance: float | None = None,
    on_case: "OnCase | None" = None,
) -> Audit:
    """Audit a model's predictions, group by group. The keywords are the flags of docs/reference/audit.md.

    Args:
        frame: a table with a row per case, or its path.
        attributes: the columns to compare groups by.
        folder: where the table's paths start. By default, the table's own folder.
        on_case: called with each pair of masks that is scored.

    Example:
        >>> cases = pd.DataFrame({"age": [40, 70] * 30, "dice": [0.9, 0.7] * 30})
        >>> audit(cases, ["age"], require={"dice": 0.8}).to_dict()["headline"]["verdict"]
        'degraded'
    """
    limits = read_margin(margin) | read_margin(margins or {})
    ((aimed_at, level),) = ({"": None} if threshold is None else read_threshold(threshold)).items()
    settings = Settings(
        attributes=parse_names(attributes),
        bins=parse_bins(bins),
        resamples=int(resamples),
        seed=int(seed),
        positive_label=None if positive_label is None else str(positive_label),
        threshold=None if aimed_at else level,
        margin=limits.pop("", DEFAULT_MARGIN),
        margins=limits,
        scaling=scaling,
        values=parse_names(values),
        lower_is_better=parse_names(lower_is_better),
        higher_is_better=parse_names(higher_is_better),
        source=_listed(source),
        target=_listed(target),
        require=read_floors(require or {}),
        adjust_for=parse_names(adjust_for),
        aim={"metric": aimed_at, "value": level} if aimed_at else None,
        blank_labels=blank_labels,
        uncertain_labels=uncertain_labels,
    )
    whole, found = identified(open_table(frame, columns))
    chosen, split_notes = audited_rows(whole, split, settings)
    table, found = whole[chosen], [*split_notes, *found]
    check_attributes(table, settings)  # before the slow part
    if references is not None or predictions is not None or id is not None:
        from fairdomain_hf.scoring.cases.mask_folders import pair_masks  # with it come the readers of pictures

        table, pair_notes = pair_masks(whole, references, predictions, id, skip_missing, chosen)
        found += pair_notes
    if not settings.values and "prediction_file_name" in table and any(map(cell_text, table.get("mask_file_name", []))):
        from fairdomain_hf.scoring.cases.mask_files import score_mask_files

        folder = Path(table.attrs.get("path", "")).parent if folder is None else Path(folder)
        table = score_mask_files(
            table,
            folder,
            mask_values,
            prediction_values,
            spacing,
            on_case,
            nsd_tolerance=nsd_tolerance,
            attributes=settings.attributes,
            bins=settings.bins,
        )
    cases, case_notes = prepare_cases(table, settings, skip_missing)
    if settings.aim:
        settings, aim_notes = fit_thresholds(whole, chosen, cases, settings, skip_missing)
        case_notes += aim_notes
    given = [notes] if isinstance(notes, str) else list(notes)
    subject = {"model": model_name, "data": data_name or (Path(frame).name if isinstance(frame, str | Path) else None)}
    notes = [*given, *found, *case_notes, *_reading(cases, settings)]
    result = Audit(cases, settings, notes, subject, covariates_of(table, cases, settings))
    _check_names(result)
    return result


def load_audit(path: str | Path) -> Audit:
    """A saved audit, from its `cases.csv` and the settings that it was made with."""
    saved, known = read_audit(path), {entry.name for entry in fields(Settings)}
    if not isinstance(saved.get("settings"), dict) or not isinstance(saved.get("results"), list):
        raise InputError(f"{audit_folder(path) / 'audit.json'} is damaged or is not an audit. Run the audit again.")
    options = {key: value for key, value in saved["settings"].items() if key in known}
    for result in saved["results"]:  # A name that is now refused as unclear keeps the direction that it had.
        if (name := result["metric"]) in options.get("values", []) and direction_of(name) == "unclear":
            key = "higher_is_better" if result["higher_is_better"] else "lower_is_better"
            options[key] = list({*options.get(key, []), name})
    settings = Settings(**options)
    table, _ = identified(read_table(audit_folder(path) / "cases.csv"))
    cases, _ = prepare_cases(table, replace(settings, blank_labels="ignore", uncertain_labels="ignore"), True)
    return Audit(cases, settings, saved.get("notes", []), saved.get("subject") or {"model": None, "data": None})


def _listed(names: Names) -> list[str]:
    listed = names.split(",") if isinstance(names, str) else map(str, names or [])
    return [name.strip().lower() for name in listed if name.strip()]


def _check_names(audit: Audit) -> None:
    """Refuse options that name what the cases lack."""
    settings, _ = audit.settings, audit.roles
    measures = [measure for side in audit.sides.values() for measure in side.measures]
    metrics = list(dict.fromkeys(measure.metric for measure in measures))
    named = [name for each in measures for name in floor_names(each.metric, each.class_name)]
    for flag, names, known in (("--margin", settings.margins, metrics), ("--require", settings.require, named)):
        if stray := [name for name in names if name not in known and measures]:
            raise InputError(f"{flag} names {stray[0]!r}, but the metrics are: {', '.join(dict.fromkeys(known))}.")
    for measure in measures:
        for name in settings.require.keys() & floor_names(measure.metric, measure.class_name):
            is_fraction = measure.counted.any() and measure.range[1] <= 1
            if measure.higher_is_better and is_fraction and settings.require[name] > 1:
                raise InputError(f"--require {name}={settings.require[name]:g}: write a fraction, such as 0.8.")
            if (
                direction_of(name) == "higher"
                and measure.counted.any()
                and measure.range[1] > 2 > settings.require[name]
            ):
                raise InputError(
                    f"--require {name}={settings.require[name]:g} is a fraction, but {name} reaches "
                    f"{measure.range[1]:.0f}. Write the floor and --margin in the table's unit."
                )
    has_size = SIZE in audit.cases.columns or columns_named(audit.cases, "reference_pixels")
    if SIZE in settings.adjust_for and measures and not has_size:
        raise InputError(f"{locate(audit.cases)}: --adjust-for size needs reference masks, or a column named size.")


def _worst_first(results: list[Record]) -> list[Record]:
    """Findings by their surest gap, then by their AUC. What concerns them all comes first."""
    ranks: dict[str | None, tuple[float, float]] = {}
    for result in results:
        p_value, auc = result["p_adjusted"], result["overall"] if result["metric"] == "auc" else None
        surest, lowest = ranks.get(result["class_name"], (ALPHA, 1))
        ranks[result["class_name"]] = min(surest, p_value or 1), min(lowest, 1 if auc is None else auc)
    domains = list(dict.fromkeys(result["domain"] for result in results))
    ranks[None] = (0, 0)
    return sorted(results, key=lambda each: (domains.index(each["domain"]), ranks[each["class_name"]]))


def _reading(cases: pd.DataFrame, settings: Settings) -> list[str]:
    """How the table was understood, where it could have been meant another way."""
    if classification := Classification.of(cases, settings):
        notes = [classification.describe()]
        if cases[list(classification.columns.values())].isin([0, 1]).all(axis=None):
            notes.append("Every score is 0 or 1, so AUC is only balanced accuracy. Audit probabilities if you can.")
        return notes
    if "nsd_tolerance" in cases.columns and cases["nsd_tolerance"].notna().any():
        unit = "mm" if "mask_row_mm" in cases.columns and cases["mask_row_mm"].notna().any() else "pixels"
        return [f"The surface Dice (NSD) has a tolerance of {cases['nsd_tolerance'].max():g} {unit}."]
    directions = {name: "Higher" if settings.is_higher_better(name) else "Lower" for name in settings.values}
    return [f"{direction} {name} counts as better." for name, direction in directions.items()]
