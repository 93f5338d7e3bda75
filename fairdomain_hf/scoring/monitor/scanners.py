"""Which rows of the reference a watched case is compared with: those of its scanner, and of its groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.cases.table import MAX_GROUPS
from fairdomain_hf.scoring.monitor.rows import UNDATED, Rows, day_of, iso
from fairdomain_hf.scoring.monitor.settings import MonitorSettings
from fairdomain_hf.scoring.stats.estimates import count_patients
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.tables.cells import locate, per_value
from fairdomain_hf.tables.domains import ONE_DOMAIN, find_domain
from fairdomain_hf.tables.flags import INTERSECTION
from fairdomain_hf.tables.groups import assign_groups, group_key

MIN_REFERENCE = 10  # patients
MAX_CELLS = 1000
_UNKNOWN, _LACKING = -1, -2
_FOR_NEW_SCANNERS = 0.2  # the share of the false alarms that is kept for scanners which the reference lacks


@dataclass(frozen=True)
class Scanner:
    name: str
    reference: np.ndarray  # the rows that it is compared with
    watched: np.ndarray
    share: float  # of the false alarms
    has_own_reference: bool

    def record(self, rows: Rows) -> Record:
        days, labelled = rows.day[self.watched], self.watched & (rows.label_weight > 0)
        return {
            "name": self.name,
            "has_own_reference": self.has_own_reference,
            "first": iso(days.min()),
            "last": iso(days.max()),
            "n": len(days),
            "n_patients": count_patients(rows.patient, self.watched),
            "n_labelled": int(labelled.sum()),
            "n_reference": int(self.reference.sum()),
        }


def scanners_of(old: Rows, new: Rows, settings: MonitorSettings, notes: list[str]) -> list[Scanner]:
    """Those that have rows to watch. Each one's share is fixed before the next appears, so no limit moves later.

    They are spelled as the reference spells them.
    """
    (old_codes, old_names), (codes, names) = pd.factorize(old.domain), pd.factorize(new.domain)
    if len(names) > MAX_GROUPS:
        raise InputError(f"{locate(new.cases)}: there are {len(names)} domains, and the most is {MAX_GROUPS}.")
    if count_patients(old.patient, everyone := np.ones(len(old.day), dtype=bool)) < MIN_REFERENCE:
        raise InputError(f"{locate(old.cases)}: a reference needs {MIN_REFERENCE} patients, and should have hundreds.")
    accepted = {name: old_codes == code for code, name in enumerate(old_names)}
    accepted = {name: rows for name, rows in accepted.items() if count_patients(old.patient, rows) >= MIN_REFERENCE}
    dated, scanners, strangers = new.day != UNDATED, [], []
    first_days = pd.Series(new.day[dated]).groupby(codes[dated]).min()
    for code in sorted(first_days.index, key=lambda code: (first_days[code], names[code])):
        is_unnamed = names[code] == ONE_DOMAIN
        own = old_names[0] if is_unnamed and len(old_names) == 1 else find_domain(names[code], accepted)
        last_accepted = old.day[accepted[own]].max() if own else UNDATED
        start = day_of(settings.since) if settings.since else last_accepted + 1
        watched = dated & (codes == code) & (new.day >= start)
        if skipped := np.count_nonzero(dated & (codes == code) & ~watched):
            why = "as --since says" if settings.since else "since the reference reaches to the day before"
            of_it = "" if is_unnamed else f" of {names[code]}"
            notes.append(f"The {skipped:,} rows{of_it} from before {iso(start)} are not watched, {why}.")
        if own and watched.any():
            scanners.append(Scanner(own, accepted[own], watched, (1 - _FOR_NEW_SCANNERS) / len(accepted), True))
        elif watched.any():
            strangers.append(names[code])
            share = _FOR_NEW_SCANNERS / (len(strangers) * (len(strangers) + 1))  # 1/2 + 1/6 + 1/12 + ... is 1
            scanners.append(Scanner(names[code], everyone, watched, share, False))
    if strangers == [ONE_DOMAIN]:
        notes.append("The watched rows name no domain, so they are compared with all the reference's scanners as one.")
    elif strangers:
        notes.append(
            f"The reference has no cases of {listed(strangers, 10)}, or too few, so these are compared with all of it."
        )
    return scanners


@dataclass(frozen=True)
class Cells:
    """A cell is a combination of one group of each attribute, where unknown is a group too."""

    reference: np.ndarray  # each row's cell
    watched: np.ndarray
    members: dict[tuple[str, str], np.ndarray]  # which cells each group has
    count: int


def cells_of(reference: pd.DataFrame, watched: pd.DataFrame, settings: MonitorSettings, notes: list[str]) -> Cells:
    """Groups are spelled as the reference spells them."""
    codes, spelled = {}, {}
    for attribute in settings.attributes:
        old, new = (assign_groups(cases, attribute, settings.bins) for cases in (reference, watched))
        spelled[attribute] = sorted(old.dropna().unique())
        codes[attribute] = _places(attribute, pd.concat([old, new]), spelled[attribute])
        if len(strange := new[codes[attribute][len(old) :] == _LACKING].unique()):
            notes.append(
                f"The reference has no {attribute} {listed(map(repr, sorted(strange)))}, so such cases are compared "
                "with all its patients."
            )
    cell = np.zeros(len(reference) + len(watched), dtype=int)
    for each in codes.values():
        cell = pd.factorize(cell * (MAX_GROUPS + 2) + each - _LACKING)[0]
    first_rows = np.unique(cell, return_index=True)[1]
    if len(first_rows) > MAX_CELLS:
        raise InputError(f"--attributes makes {len(first_rows)} combinations, and the most is {MAX_CELLS}. Drop one.")
    members = {
        (attribute, name): codes[attribute][first_rows] == place
        for attribute, names in spelled.items()
        for place, name in enumerate(names)
    }
    return Cells(cell[: len(reference)], cell[len(reference) :], members, len(first_rows))


def _places(attribute: str, groups: pd.Series, names: list[str]) -> np.ndarray:
    """Where each row's group is among the reference's `names`."""
    places = {_key(attribute, name): place for place, name in enumerate(names)} | {None: _UNKNOWN}
    return per_value(groups, lambda name: places.get(_key(attribute, name), _LACKING)).to_numpy(int)


def _key(attribute: str, name: object) -> str | None:
    if not isinstance(name, str):
        return None
    columns = attribute.split(INTERSECTION)
    return " & ".join(map(group_key, columns, name.split(" & ", len(columns) - 1)))
