"""The audit: from a table of cases to a result for each domain, metric, class and attribute."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.audit.findings import conclude
from fairdomain_hf.scoring.audit.requirements import check_scales, floor_names
from fairdomain_hf.scoring.audit.stored import audit_folder, format_of, read_audit, settings_record, stored_settings
from fairdomain_hf.scoring.audit.subject import subject_of
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE, CHOSEN
from fairdomain_hf.scoring.cases.reading import Table, audited_rows, covariates_of, fit_thresholds, open_table
from fairdomain_hf.scoring.cases.table import SIZE, check_attributes, columns_named, identified, prepare_cases
from fairdomain_hf.scoring.disclosure import disclose_audit
from fairdomain_hf.scoring.settings import FAILING, MIN_RESAMPLES, AuditSettings, Names
from fairdomain_hf.scoring.stats.changes import changes_between
from fairdomain_hf.scoring.stats.domains import Domain, domains_of
from fairdomain_hf.scoring.stats.estimates import Record, count_patients
from fairdomain_hf.scoring.stats.intervals import ALPHA
from fairdomain_hf.scoring.stats.results import Results
from fairdomain_hf.scoring.stats.summaries import adjust_p_values, summarise
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.cells import cell_text, locate
from fairdomain_hf.tables.domains import UNKNOWN_DOMAIN, domain_key, named_domains
from fairdomain_hf.tables.labels import POSITIVE_COLUMN, columns_by_class
from fairdomain_hf.tables.rows import read_table
from fairdomain_hf.tasks import CLASSIFICATION, MULTI_LABEL, SEGMENTATION

if TYPE_CHECKING:
    from fairdomain_hf.scoring.cases.mask_files import OnCase


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `audit` returns. Its figures are computed when they are first asked for.

    Attributes:
        cases: the rows and columns that were read, as in `cases.csv`.
        settings: the options.
        notes: the sentences at the top of the report.
        subject: the names of the `model` and the `data`, and if they are known the `model_hash` and the `period`.
        covariates: the table's other columns that may explain a gap. They are not saved.

    Example:
        >>> found = audit(pd.DataFrame({"sex": ["f", "m"] * 30, "dice": [0.6, 0.9] * 30}), "sex")
        >>> found.to_dict()["headline"]["verdict"]
        'disparity'
    """

    cases: pd.DataFrame
    settings: AuditSettings
    notes: list[str]
    subject: dict[str, str | None] = field(default_factory=lambda: {"model": None, "data": None})
    covariates: pd.DataFrame | None = None

    def to_dict(self, withhold: bool = True) -> Record:
        """The contents of `audit.json`. With `withhold=False` it includes what would tell of fewer than 5 patients."""
        return disclose_audit(self) if withhold else self.record()

    @property
    def fails(self) -> bool:
        """Whether the verdict is the one that `fail_on` names, or a graver one."""
        fail_on = self.settings.fail_on
        return fail_on is not None and self.record()["headline"]["verdict"] in FAILING[: FAILING.index(fail_on) + 1]

    @cached_property
    def domains(self) -> dict[str, Domain]:
        return domains_of(self.cases, self.settings, self.covariates)

    @cached_property
    def roles(self) -> tuple[list[str], list[str]]:
        """The domains to compare from and to. Unless named, the first labelled one is compared with each other one."""
        sources, targets = (
            named_domains(f"--{role}", getattr(self.settings, role), list(self.domains), locate(self.cases))
            for role in ("source", "target")
        )
        if both := set(sources) & set(targets):
            raise InputError(f"{min(both)!r} is both a source and a target. Name it once.")
        known = [name for name in self.domains if domain_key(name) != UNKNOWN_DOMAIN]
        first = sorted(known, key=lambda name: not self.domains[name].labelled.all())[:1]
        sources = sources or ([name for name in known if name not in targets] if targets else first)
        return sources, targets or [name for name in known if name not in sources]

    def record(self, domains: Mapping[str, Domain] | None = None) -> Record:
        """Every figure, with nothing withheld, from `domains` in place of the audit's own if they are given."""
        domains, (sources, targets), settings = domains or self.domains, self.roles, self.settings
        ordered = {name: domains[name] for name in [*sources, *targets, *domains]}
        scored = [
            result for name, domain in ordered.items() for result in self._results.of(name, domain, domain.measures)
        ]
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
            for change in self._changes_between(domains[one], domains[other])
        ]
        adjust_p_values(changes)
        signals = (each for name, domain in ordered.items() for each in self._signals.of(name, domain, domain.signals))
        report = {
            "format_version": format_of(self.cases),
            "settings": settings_record(settings),
            "subject": dict(self.subject),
            "task": self._task,
            "notes": list(self.notes),
            "headline": None,
            "domains": [self._domain_record(name, domain) for name, domain in ordered.items()],
            "results": _worst_first(results) if self._task == MULTI_LABEL else results,
            "summaries": summarise(results, settings.scaling),
            "changes": changes,
            "signals": [each.record() for each in signals],
        }
        return report | {"headline": conclude(report, settings)}

    @cached_property
    def _results(self) -> Results:
        return Results(self.settings)

    @cached_property
    def _signals(self) -> Results:
        return Results(replace(self.settings, resamples=MIN_RESAMPLES))  # they get intervals, but no test

    @cached_property
    def _changes(self) -> dict[tuple[Domain, Domain], list[Record]]:
        return {}

    def _changes_between(self, source: Domain, target: Domain) -> list[Record]:
        if (source, target) not in self._changes:
            self._changes[source, target] = changes_between(source, target, self.settings.attributes, self.settings)
        return self._changes[source, target]

    @cached_property
    def _task(self) -> str:
        if classification := Classification.of(self.cases, self.settings):
            return (MULTI_LABEL if classification.multi_label else CLASSIFICATION).name
        return "values" if self.settings.values else SEGMENTATION.name

    def _domain_record(self, name: str, domain: Domain) -> Record:
        role = "source" if name in self.roles[0] else "target" if name in self.roles[1] else None
        sampled = CHANCE in domain.cases.columns and (domain.cases[CHANCE] < 1).any()
        return {
            "name": name,
            "role": role if self.settings.source or self.settings.target else None,
            "compared_from": role == "source",
            "n": len(domain.cases),
            "n_patients": int(domain.patients.max()) + 1,
            "labels": "none" if not domain.labelled.any() else "sample" if sampled else "all",
            "n_chosen": int((domain.cases[CHOSEN] == "true").sum() if sampled else domain.labelled.sum()),
            "n_labelled": int(domain.labelled.sum()),
            "n_labelled_patients": count_patients(domain.patients, domain.labelled),
        }


def audit(
    frame: Table,
    attributes: Names = None,
    *,
    folder: str | Path | None = None,
    on_case: "OnCase | None" = None,
    **options: Any,
) -> Audit:
    """Audit a model's predictions, group by group.

    Args:
        frame: a table with a row per case, or its path.
        attributes: the columns to compare groups by.
        folder: where the table's paths start. By default, the table's own folder.
        on_case: called with each pair of masks that is scored.
        options: the fields of `AuditSettings`, which are the command's flags.

    Example:
        >>> cases = pd.DataFrame({"age": [40, 70] * 30, "dice": [0.9, 0.7] * 30})
        >>> audit(cases, ["age"], require={"dice": 0.8}).to_dict()["headline"]["verdict"]
        'degraded'
    """
    settings: AuditSettings = settings_from(AuditSettings, {"attributes": attributes, **options})
    if settings.before:
        read_audit(settings.before)  # refused before any work
    whole, reading_notes = identified(open_table(frame, settings.columns, settings.values), settings.ids_within)
    chosen, split_notes = audited_rows(whole, settings)
    table, notes = whole[chosen], [*settings.notes, *split_notes, *reading_notes]
    check_attributes(table, settings)  # before the slow part
    start = Path(table.attrs.get("path", "")).parent if folder is None else Path(folder)
    if settings.references is not None:
        from fairdomain_hf.scoring.cases.mask_folders import pair_masks  # with it come the readers of pictures

        table, pair_notes = pair_masks(
            whole, settings.references, settings.predictions, settings.id, settings.skip_missing, chosen
        )
        notes += pair_notes
    elif settings.predictions is not None or settings.id is not None:
        from fairdomain_hf.scoring.cases.predicted_masks import with_predictions

        table, pair_notes = with_predictions(
            whole, settings.predictions, settings.id, settings.prediction_values, settings.skip_missing, chosen, start
        )
        notes += pair_notes
    if not settings.values and "prediction_file_name" in table and any(map(cell_text, table.get("mask_file_name", []))):
        from fairdomain_hf.scoring.cases.mask_files import score_mask_files

        table = score_mask_files(
            table,
            start,
            settings.mask_values,
            settings.prediction_values,
            settings.spacing,
            on_case,
            mask_axes=settings.mask_axes,
            nsd_tolerance=settings.nsd_tolerance,
            attributes=settings.attributes,
            bins=settings.bins,
        )
    cases, case_notes = prepare_cases(table, settings, settings.skip_missing)
    notes += case_notes
    if settings.aim:
        settings, aim_notes = fit_thresholds(whole, chosen, cases, settings)
        notes += aim_notes
    notes += _reading(cases, settings)
    file_name = Path(frame).name if isinstance(frame, str | Path) else None
    subject = subject_of(table, settings, file_name)
    result = Audit(cases, settings, notes, subject, covariates_of(table, cases, settings))
    _check_names(result)
    return result


def load_audit(path: str | Path) -> Audit:
    """A saved audit, from its `cases.csv` and the settings that it was made with."""
    saved = read_audit(path)
    if not isinstance(saved.get("settings"), dict) or not isinstance(saved.get("results"), list):
        raise InputError(f"{audit_folder(path) / 'audit.json'} is damaged or is not an audit. Run the audit again.")
    settings = stored_settings(saved)
    table, _ = identified(read_table(audit_folder(path) / "cases.csv"))
    if len(scored := columns_by_class(table, "score")) == 1:  # Its class was the positive one, whatever its name.
        table = table.assign(**{POSITIVE_COLUMN: next(iter(scored))})
    cases, _ = prepare_cases(table, replace(settings, blank_labels="ignore", uncertain_labels="ignore"), True)
    return Audit(cases, settings, saved.get("notes", []), saved.get("subject") or {"model": None, "data": None})


def _check_names(audit: Audit) -> None:
    """Refuse options that name what the cases lack."""
    settings, _ = audit.settings, audit.roles
    measures = [measure for domain in audit.domains.values() for measure in domain.measures]
    metrics = list(dict.fromkeys(measure.metric for measure in measures))
    named = [name for each in measures for name in floor_names(each.metric, each.class_name)]
    margins = [metric for metric in settings.margin if metric]
    for flag, names, known in (("--margin", margins, metrics), ("--require", settings.require, named)):
        if stray := [name for name in names if name not in known and measures]:
            raise InputError(f"{flag} names {stray[0]!r}, but the metrics are: {', '.join(dict.fromkeys(known))}.")
    check_scales(measures, settings)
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


def _reading(cases: pd.DataFrame, settings: AuditSettings) -> list[str]:
    """How the table was understood, where it could have been meant another way."""
    if classification := Classification.of(cases, settings):
        notes = [classification.describe(cases)]
        if cases[list(classification.columns.values())].isin([0, 1]).all(axis=None):
            notes.append("Every score is 0 or 1, so AUC is only balanced accuracy. Audit probabilities if you can.")
        return notes
    if "nsd_tolerance" in cases.columns and cases["nsd_tolerance"].notna().any():
        unit = "mm" if "mask_row_mm" in cases.columns and cases["mask_row_mm"].notna().any() else "pixels"
        return [f"The surface Dice (NSD) has a tolerance of {cases['nsd_tolerance'].max():g} {unit}."]
    directions = {name: "Higher" if settings.is_higher_better(name) else "Lower" for name in settings.values}
    return [f"{direction} {name} counts as better." for name, direction in directions.items()]
