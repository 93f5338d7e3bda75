"""Bring two runs' cases of one domain onto the same cases, with the same references and groups."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.cases.label_chances import CHANCE
from fairdomain_hf.scoring.cases.table import columns_named, reference_column
from fairdomain_hf.scoring.metrics import mask_metrics
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.domains import Domain, domain_of
from fairdomain_hf.tables.cells import per_value
from fairdomain_hf.tables.groups import columns_of, group_key
from fairdomain_hf.tables.patients import patient_key

_CURE = "Audit both on the same cases, with a file_name or a patient_id for each (--columns file_name=NAME)."


@dataclass(frozen=True)
class Run:
    name: str
    domain: Domain
    settings: AuditSettings
    classification: Classification | None


def match(runs: list[Run], settings: AuditSettings) -> tuple[tuple[Domain, Domain], list[int], bool]:
    """Both domains on the cases that both scored, how many each alone had, and whether the cases could be paired."""
    both = " and ".join(run.name for run in runs)
    units, ids = _units([run.domain for run in runs])
    if units is None:
        if len({(len(run.domain.cases), run.domain.labelled.sum()) for run in runs}) > 1:
            raise InputError(f"{both} differ in their number of cases, and nothing says which are the same. {_CURE}")
        units, ids = [np.zeros(len(run.domain.cases), dtype=int) for run in runs], None
    kept = _agreeing(units, [run.domain.labelled for run in runs])
    if not (kept[0] & runs[0].domain.labelled).any():
        raise InputError(f"{both} have no labelled case in common. {_CURE}")
    frames = [run.domain.cases.copy() for run in runs]
    scores = settings.values or columns_named(frames[0], *mask_metrics(), "score")
    lost = [~rows for rows in kept]
    for column in (name for name in scores if name in frames[1].columns):
        # An organ that is absent has no score in one run, and perhaps a false find in the other: neither is tested.
        absent = reference_column(column)
        known = [(each[column].notna() | (each.get(absent, np.nan) == 0)).to_numpy() for each in frames]
        for frame, has, same, missed in zip(frames, known, _agreeing(units, known, sizes=False), lost, strict=True):
            frame.loc[~same, column] = np.nan
            missed |= has & ~same
    if ids is None and any(rows.any() for rows in lost):
        raise InputError(f"{both} lack different scores, and nothing says which cases are the same. {_CURE}")
    _check_references(runs, units, kept, settings, both)
    if any(CHANCE in frame.columns for frame in frames):
        _share_chances(frames, units, kept, [run.domain.labelled for run in runs], both)
    domains = []
    for index, (run, frame, rows) in enumerate(zip(runs, frames, kept, strict=True)):
        domain = domain_of(frame[rows], replace(run.settings, bins=settings.bins), run.classification, run.domain.table)
        patients = ids[index][rows] if ids else run.domain.ids.map(f"{index} {{}}".format, na_action="ignore")
        domains.append(replace(domain, ids=patients))
    counts = [int((rows & run.domain.labelled).sum()) for run, rows in zip(runs, lost, strict=True)]
    return (domains[0], domains[1]), counts, ids is not None


def _units(domains: list[Domain]) -> tuple[list[np.ndarray] | None, list[pd.Series] | None]:
    """A number for each row that is the same for one case in both runs, and the patients to resample them by."""
    patients = [per_value(domain.ids, lambda each: patient_key(each) or None) for domain in domains]
    files = _file_keys(domains)
    if files is not None:
        if any(each.groupby(keys).nunique().max() > 1 for each, keys in zip(patients, files, strict=True)):
            # A file of several patients, such as one empty mask for all the healthy, names no case by itself.
            files = [each.fillna("") + "/" + keys for each, keys in zip(patients, files, strict=True)]
        # A case's patient is the one that either run names.
        everything = pd.concat([each.set_axis(keys) for each, keys in zip(patients, files, strict=True)])
        named = everything.groupby(level=0).first()
        ids = [keys.map(named).astype(object).fillna("file " + keys) for keys in files]
        keys = files
    elif all(each.notna().all() for each in patients):
        keys = ids = patients
    else:
        return None, None
    return np.split(pd.factorize(pd.concat(keys))[0], [len(keys[0])]), ids


def _file_keys(domains: list[Domain]) -> list[pd.Series] | None:
    """The shortest endings that tell the files apart, since each run's paths begin at its own folder."""
    if not all("file_name" in domain.cases.columns and domain.cases["file_name"].all() for domain in domains):
        return None
    paths = [
        per_value(domain.cases["file_name"], lambda name: tuple(name.replace("\\", "/").split("/")))
        for domain in domains
    ]
    for depth in range(1, max(map(len, pd.concat(paths))) + 1):
        keys = [each.str[-depth:].str.join("/") for each in paths]
        if all(short.nunique() == full.nunique() for short, full in zip(keys, paths, strict=True)):
            break
    return keys if keys[0].isin(keys[1]).any() or not all(domain.ids.notna().all() for domain in domains) else None


def _agreeing(units: list[np.ndarray], marked: list[np.ndarray], sizes: bool = True) -> list[np.ndarray]:
    """The rows of the units that have as many marked rows, and as many in all, in both runs."""
    length = max(each.max() for each in units) + 1
    same = np.equal(*(np.bincount(each, rows, length) for each, rows in zip(units, marked, strict=True)))
    if sizes:
        same &= np.equal(*(np.bincount(each, minlength=length) for each in units))
    return [same[each] for each in units]


def _check_references(
    runs: list[Run], units: list[np.ndarray], kept: list[np.ndarray], settings: AuditSettings, both: str
) -> None:
    facts = [_references(run, settings) for run in runs]
    for name in (name for name in facts[0] if name in facts[1]):
        codes = np.split(pd.factorize(np.concatenate([each[name] for each in facts]))[0], [len(units[0])])
        ordered = [
            np.flatnonzero(rows)[np.lexsort((code[rows], unit[rows]))]
            for code, unit, rows in zip(codes, units, kept, strict=True)
        ]
        if (differs := codes[0][ordered[0]] != codes[1][ordered[1]]).any():
            row = runs[0].domain.cases.iloc[ordered[0][differs.argmax()]]
            case = row.get("file_name") or row.get("patient_id")
            raise InputError(
                f"{both} differ in the {name} of {differs.sum()} cases{f', such as {case}' if case else ''}, so their "
                "scores are not about the same thing. Audit both against the same labels, masks and groups."
            )


def _references(run: Run, settings: AuditSettings) -> dict[str, np.ndarray]:
    """What a run's cases were judged against, which no model can change."""
    cases = run.domain.cases
    facts: dict[str, np.ndarray] = {}
    if run.classification:
        truth, known = run.classification.truth(cases)
        facts |= {
            f"label ({name})": np.where(known, truth, -1)[:, i] for i, name in enumerate(run.classification.columns)
        }
    for column in columns_named(cases, "reference_pixels"):
        facts[f"reference mask ({column.partition(':')[2] or 'its size'})"] = cases[column].to_numpy(dtype=float)
    for column in columns_of(settings.attributes):
        facts[column] = np.full(len(cases), "", dtype=object)
        for name, rows in replace(run.domain, bins=settings.bins).groups(column).items():
            facts[column][rows] = group_key(column, name)
    return facts


def _share_chances(
    frames: list[pd.DataFrame], units: list[np.ndarray], kept: list[np.ndarray], labelled: list[np.ndarray], both: str
) -> None:
    """A run that was scored on the labelled cases alone takes their chances from the other."""
    chances = [pd.Series(np.asarray(frame.get(CHANCE, np.ones(len(frame))), dtype=float)) for frame in frames]
    used = [rows & has for rows, has in zip(kept, labelled, strict=True)]
    one, other = (each[rows].groupby(unit[rows]).mean() for each, unit, rows in zip(chances, units, used, strict=True))
    if ((one < 1) & (other < 1) & ~np.isclose(one, other, rtol=1e-3)).any():
        raise InputError(f"{both} give the same cases different {CHANCE}s. Audit both with the labels of one plan.")
    for frame, own, unit in zip(frames, chances, units, strict=True):
        frame[CHANCE] = own.where(own < 1, pd.Series(unit).map(np.minimum(one, other)).fillna(1)).to_numpy()
