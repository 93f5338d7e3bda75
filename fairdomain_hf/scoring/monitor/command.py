"""From a model's predictions so far, and those that were accepted, to alarms."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError, did_you_mean, listed
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.reading import Table
from fairdomain_hf.scoring.cases.table import columns_named
from fairdomain_hf.scoring.cases.worklist import moved_paths
from fairdomain_hf.scoring.monitor.detector import Baseline, Crossing, Series, Visits, critical_value, since_onset
from fairdomain_hf.scoring.monitor.rows import Rows, day_of, iso, opened, reference_rows, watched_rows
from fairdomain_hf.scoring.monitor.scanners import MIN_REFERENCE, Cells, Scanner, cells_of, scanners_of
from fairdomain_hf.scoring.monitor.settings import MonitorSettings
from fairdomain_hf.scoring.monitor.signals import SIGNALS, Signal, signals
from fairdomain_hf.scoring.settings import Names
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.cells import locate
from fairdomain_hf.tables.labels import PROBABILITY, THRESHOLD

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Track:
    """One signal, for one scanner and one group."""

    names: Record  # its `attribute` and `group` are None for all the scanner's patients
    series: Series
    crossing: Crossing | None = None
    alarm: Record | None = None

    @property
    def order(self) -> tuple[float, float]:
        """The earliest alarm comes first, and of one day's the clearest."""
        return (self.crossing.day, -self.crossing.excess) if self.crossing else (np.inf, 0)


@dataclass(frozen=True)
class Watch:
    """What `monitor` returns. It tells of single days, so it is patient data.

    Attributes:
        alarms: in the order in which they were raised. Each has its `domain`, `attribute`, `group` and `signal`, and
            the ISO dates `raised` and `onset`.
        notes: what was assumed or left out.
    """

    alarms: list[Record]
    notes: list[str]
    settings: MonitorSettings
    scanners: list[Scanner]
    tracks: list[Track]  # of all a scanner's patients, and of the groups that have an alarm
    watched: list[Record]
    tables: list[pd.DataFrame]
    rows: Rows
    classification: Classification | None

    @cached_property
    def domains(self) -> list[Record]:
        return [scanner.record(self.rows) for scanner in self.scanners]

    def to_dict(self) -> Record:
        """The contents of `monitor.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "alarms": [dict(each) for each in self.alarms],
            "domains": [dict(each) for each in self.domains],
            "watched": [dict(each) for each in self.watched],
            "notes": list(self.notes),
        }

    def changed_rows(self) -> pd.DataFrame:
        """The rows of each scanner that has an alarm, from its first onset on, for `plan`, `audit` or `calibrate`."""
        changed = np.zeros(len(self.rows.day), dtype=bool)
        for scanner in self.scanners:
            if onsets := [each["onset"] for each in self.alarms if each["domain"] == scanner.name]:
                changed |= scanner.watched & (self.rows.day >= day_of(min(onsets)))
        parts = np.split(changed, np.cumsum([len(table) for table in self.tables[:-1]], dtype=int))
        found = pd.concat(
            moved_paths(table[rows], Path(table.attrs.get("path", "")).parent)
            for table, rows in zip(self.tables, parts, strict=True)
        )
        if self.settings.threshold is None or self.classification is None:
            return found
        # They carry the rule that they were watched under, so that the next command need not be told it.
        cases, names = self.rows.cases[changed], list(self.classification.columns)
        rule = {column: cases[column].to_numpy() for column in columns_named(cases, THRESHOLD, PROBABILITY)}
        if not rule and self.settings.threshold and (len(names) == 1 or self.classification.multi_label):
            rule = dict.fromkeys((f"{THRESHOLD}:{name}" for name in names), self.settings.for_reading().thresholds[""])
        return found.drop(columns=columns_named(found, THRESHOLD, PROBABILITY)).assign(**rule)


def monitor(frame: Table | Sequence[Table], reference: Table, attributes: Names = None, **options: Any) -> Watch:
    """Say when, on which scanner and for whom a model's predictions changed by more than the margin.

    Args:
        frame: all the predictions so far, with a column `date`: a table, its path, or a list of them.
        reference: the predictions with which the model was accepted.
        attributes: the columns whose groups are watched, and whose mix may change without an alarm.
        options: the fields of `MonitorSettings`, which are the command's flags.

    Example:
        watch = monitor("predictions.csv", reference="accepted.csv", attributes=["age"], threshold=0.12)
        watch.to_dict()["alarms"]
    """
    settings: MonitorSettings = settings_from(MonitorSettings, {"attributes": attributes, **options})
    for name in settings.margin.keys() - {"", *SIGNALS}:
        raise InputError(f"--margin names {name!r}, which is not watched.{did_you_mean(name, SIGNALS)}")
    tables = [opened(each, settings) for each in (frame if isinstance(frame, list | tuple) else [frame])]
    if not tables:
        raise InputError("There is no table to watch.")
    old = reference_rows(opened(reference, settings), settings)
    classification = Classification.of(old.cases, settings.for_reading())
    if classification is None and settings.threshold:
        raise InputError(f"{locate(old.cases)} has no column score, and --threshold is for a classifier's scores.")
    new = watched_rows(tables, old, classification, settings)
    found, notes = signals(old.cases, new.cases, classification, settings.for_reading())
    scanners, cells = scanners_of(old, new, settings, notes), cells_of(old.cases, new.cases, settings, notes)
    tracks, watched = [], []
    for scanner in scanners:
        for track in _tracks(scanner, found, old, new, cells, settings):
            watched.append(track.names)
            if track.crossing or track.names["group"] is None:
                tracks.append(track)
    groups = {(each["attribute"], each["group"]) for each in watched}
    if watched and (unwatched := [" ".join(group) for group in cells.members if group not in groups]):
        notes.append(
            f"These groups have no watched case or fewer than {MIN_REFERENCE} patients in the reference, and count "
            f"only among all patients: {listed(unwatched, 10)}."
        )
    alarms = [track.alarm for track in sorted(tracks, key=lambda track: track.order) if track.alarm]
    notes = list(dict.fromkeys([*notes, *new.notes, *old.notes]))
    return Watch(alarms, notes, settings, scanners, tracks, watched, tables, new, classification)


def _tracks(
    scanner: Scanner, found: list[Signal], old: Rows, new: Rows, cells: Cells, settings: MonitorSettings
) -> Iterator[Track]:
    """The scanner's share of the false alarms is divided evenly among the limits that its reference can set."""
    groups: dict[tuple[str | None, str | None], np.ndarray] = {(None, None): np.ones(cells.count, dtype=bool)}
    groups.update(cells.members.items())
    prepared = []
    for signal in found:
        rows = [_usable(signal, signal.reference, old, scanner.reference)]
        rows += [_usable(signal, signal.watched, new, scanner.watched)]
        if len(rows[0]):
            before, after = (
                _visits(signal, *each)
                for each in zip((old, new), rows, signal.values(*rows), (cells.reference, cells.watched), strict=True)
            )
            known = [group for group, own in groups.items() if before[own[before.cell]].n_patients >= MIN_REFERENCE]
            prepared.append((signal, before, after, known))
    limits = sum(len(signal.sides) * len(known) for signal, _, _, known in prepared)
    critical = critical_value(settings.false_alarms * scanner.share / max(limits, 1))
    for signal, before, after, known in prepared:
        margin = settings.for_reading().margin_of(signal.metric.name)
        for group in known:
            if len((visits := after[groups[group][after.cell]]).day):
                baseline = Baseline(before[groups[group][before.cell]], cells.count)
                series = Series(visits, baseline, signal.sides, critical, margin)
                names = {"domain": scanner.name, "attribute": group[0], "group": group[1]}
                names |= {"signal": signal.metric.name, "class_name": signal.class_name}
                crossing = series.first_crossing()
                yield Track(names, series, crossing, crossing and names | _alarm(signal, visits, baseline, crossing))


def _alarm(signal: Signal, visits: Visits, baseline: Baseline, crossing: Crossing) -> Record:
    """It holds only what was known on the day that it was raised, so every later run gives the same."""
    changed = since_onset(visits, baseline, crossing)
    means = (baseline.mean[changed.cell], changed.value)
    expected, observed = (round(float(np.average(each, weights=changed.weight)), 4) for each in means)
    return {
        "raised": iso(crossing.day),
        "onset": iso(changed.scan_day.min()),
        "direction": "rose" if crossing.side > 0 else "fell",
        "expected": expected,
        "observed": observed,
        "n_patients": changed.n_patients,
        "from_labels": signal.metric.needs_labels,
    }


def _usable(signal: Signal, values: np.ndarray, rows: Rows, chosen: np.ndarray) -> np.ndarray:
    return np.flatnonzero(chosen & ~np.isnan(values) & ((rows.label_weight > 0) | (not signal.metric.needs_labels)))


def _visits(signal: Signal, rows: Rows, chosen: np.ndarray, values: np.ndarray, cells: np.ndarray) -> Visits:
    labelled, ones = signal.metric.needs_labels, np.ones(len(chosen))
    return Visits.of(
        patient=rows.patient[chosen],
        day=(rows.label_day if labelled else rows.day)[chosen],
        scan_day=rows.day[chosen],
        cell=cells[chosen],
        value=values,
        weight=rows.label_weight[chosen] if labelled else ones,
        usual_weight=rows.usual_weight[chosen] if labelled else ones,
    )
