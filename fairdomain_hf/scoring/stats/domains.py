"""One domain's cases, with their patients, groups and measures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE
from fairdomain_hf.scoring.cases.table import labelled_rows, number_patients, patient_ids
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.measures import Measure, measures_of, signals_of
from fairdomain_hf.scoring.stats.weighting import Sample
from fairdomain_hf.tables.cells import per_value
from fairdomain_hf.tables.domains import domain_key, read_domains
from fairdomain_hf.tables.groups import Bins, age_in_years, assign_groups, band_names, edges_of, is_age

Groups = dict[str, np.ndarray]  # which cases lie in each group. Those in none are unknown


@dataclass(frozen=True, eq=False)
class Domain:
    cases: pd.DataFrame
    ids: pd.Series  # equal ids are one patient, also across two domains
    measures: list[Measure]  # none if no case has a label
    labelled: np.ndarray
    table: pd.DataFrame  # every domain's cases, since a cell is read in the light of its whole column
    bins: Bins
    signals: list[Measure] = field(default_factory=list)
    regrouped: Mapping[tuple[str, Measure], Groups] = field(default_factory=dict)  # set by `disclosure`

    @cached_property
    def patients(self) -> np.ndarray:
        return number_patients(self.ids)

    @cached_property
    def _groups(self) -> dict[str, Groups]:
        return {}

    @cached_property
    def _covariates(self) -> dict[str, np.ndarray]:
        return {}

    def covariate(self, column: str) -> np.ndarray:
        """A column as floats if it holds a quantity, and else as a whole number for each of its values."""
        if column not in self._covariates:
            names = assign_groups(self.table, column, {column: []})
            read = age_in_years if is_age(column) else lambda name: pd.to_numeric(name.replace(",", "."), "coerce")
            numbers = per_value(names, lambda name: read(name) if isinstance(name, str) else None).astype(float)
            # A few whole numbers are codes, unless the column is one that is cut into bands.
            fewest = 10 if edges_of(column, self.bins) or (numbers % 1 > 0).any() else 20
            is_quantity = numbers.nunique() > fewest and numbers.count() >= 0.8 * names.count()
            found = numbers if is_quantity else pd.Series(pd.factorize(names, sort=True)[0], index=names.index)
            self._covariates[column] = found.loc[self.cases.index].to_numpy()
        return self._covariates[column]

    def groups(self, attribute: str | None, measure: Measure | None = None) -> Groups:
        """Bands come in their own order, and other groups by name."""
        if not attribute:
            return {}
        if measure is not None and (attribute, measure) in self.regrouped:
            return self.regrouped[attribute, measure]
        if attribute not in self._groups:
            found = assign_groups(self.table, attribute, self.bins).loc[self.cases.index]
            codes, names = pd.factorize(found, sort=True)
            rows = {name: codes == code for code, name in enumerate(names)}
            edges = edges_of(attribute, self.bins)
            bands = {name: rows[name] for name in (band_names(edges) if edges else []) if name in rows}
            self._groups[attribute] = bands | rows
        return self._groups[attribute]


def group_codes(groups: Groups, n_cases: int) -> np.ndarray:
    """A number for each case's group, 0 for unknown."""
    return sum((code * rows for code, rows in enumerate(groups.values(), 1)), np.zeros(n_cases, dtype=int))


def domains_of(
    cases: pd.DataFrame, settings: AuditSettings, covariates: pd.DataFrame | None = None
) -> dict[str, Domain]:
    """The domains by name. `covariates` are further columns, which may explain a gap but are not saved."""
    classification, names = Classification.of(cases, settings), read_domains(cases)
    table = cases if covariates is None else cases.join(covariates)
    by_name = {name: cases[(names == name).to_numpy()] for name in sorted(names.unique(), key=domain_key)}
    label_free = not labelled_rows(cases, settings).all()
    return {name: domain_of(own, settings, classification, table, label_free) for name, own in by_name.items()}


def domain_of(
    cases: pd.DataFrame,
    settings: AuditSettings,
    classification: Classification | None,
    table: pd.DataFrame,
    label_free: bool = False,
) -> Domain:
    labelled, sample = labelled_rows(cases, settings), None
    if CHANCE in cases.columns and ((chance := cases[CHANCE].to_numpy(dtype=float)) < 1).any():
        sample = Sample(labelled, chance, np.full(len(cases), np.nan))
    measures = measures_of(cases, settings, classification, sample) if labelled.any() else []
    signals = [each for each in signals_of(cases, classification) if label_free or each.metric == "unfamiliar"]
    signals = [each for each in signals if each.counted.any() and each.metric not in settings.values]
    return Domain(cases, patient_ids(cases), measures, labelled, table, settings.bins, signals)
