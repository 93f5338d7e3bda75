"""The images and patients that a run learned from, so that `evaluate` never scores them as a test.

The record names patients. It lies beside `model/`, never in it, and only its owner can read it.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset
from scipy.spatial import KDTree

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import json_text, read_stored, read_yaml, write_file
from fairdomain_hf.inference.familiarity import thumbnail
from fairdomain_hf.models.loading import model_of
from fairdomain_hf.scoring.disclosure import count_text
from fairdomain_hf.tables.domains import ONE_DOMAIN, domain_key
from fairdomain_hf.tables.patients import FEWEST_MISMATCHES, contradictions, patient_key
from fairdomain_hf.tables.rows import read_table

SEEN_FILE, FORMAT_VERSION = "seen.json", 1
Rows = Iterable[Dataset | None]
_USES = ["held out", "selected", "trained"]  # of an image that had several, the last counts
_TRAITS = ["sex", "gender", "race", "age"]
_SIDE, _LEVELS_APART, _MIN_CONTRAST = 16, 3, 32
_OTHERS = "If these are other people under the same names, add --same-patients false."


def record_seen(folder: Path, trained: Rows, selected: Rows = (), earlier: Any = None, held_out: Rows = ()) -> None:
    """Write a run's record, unless there is nothing to put in it.

    Args:
        folder: the run's.
        trained: the rows that reached a gradient, with or without their labels.
        selected: the rows that only chose a checkpoint.
        earlier: the model that the run began with. What its own run saw is recorded too.
        held_out: rows that played no part, which are then never taken for a training image that they resemble.
    """
    parts = [_record_of(run_of(earlier))]
    for use, datasets in zip(_USES, (held_out, selected, trained), strict=True):
        for cases in (Cases(rows) for rows in datasets if rows is not None):
            parts.append(_signed(cases).assign(use=use, labelled=cases.have("mask") | cases.have("label")))
    if all(part is None for part in parts):
        return
    table = pd.concat([part for part in parts if part is not None]).fillna("").drop_duplicates()
    record = {"format_version": FORMAT_VERSION, "cases": _in_order_of_use(table).to_dict("list")}
    write_file(Path(folder) / SEEN_FILE, json_text(record), private=True)


def run_of(model: Any) -> Path | None:
    """The run that a model's folder lies in, or that an object was loaded from."""
    if not isinstance(model, str | Path | None):
        model = model_of(model).origin
    if not model or not (folder := Path(model).expanduser().resolve()).is_dir():
        return None
    runs = (run for run in (folder, folder.parent) if (run / SEEN_FILE).is_file() or (run / "recipe.yaml").is_file())
    return next(runs, None)


def run_domains(run: Path | None, role: str) -> list[str]:
    """The `source` or `target` domains in a run's recipe."""
    if run is None or not (run / "recipe.yaml").is_file():
        return []
    names = read_yaml(run / "recipe.yaml").get(role) or []
    return names.split(",") if isinstance(names, str) else names


def learned_labels(
    run: Path | None, cases: Cases, splits: Mapping[str, Dataset], same_patients: bool | None
) -> np.ndarray | None:
    """The cases whose labels the run's model learned, or whose patients' labels on that scanner. None if unrecorded.

    An image that it saw without its label does not count, and nor does a patient's image from another scanner.
    """
    if (record := _record_of(run)) is None:
        return None
    record = _in_order_of_use(record.assign(use=record["use"].where(record["labelled"].astype(bool), _USES[0])))
    if ONE_DOMAIN not in (domains := set(cases.frame["domain"].map(domain_key))):
        record["patient_id"] = record["patient_id"].where(record["domain"].isin([*domains, ONE_DOMAIN]), "")
    return _seen(cases, splits, record, (record["use"] == _USES[2]).to_numpy(), same_patients)[0]


def unseen_cases(
    run: Path | None, cases: Cases, splits: Mapping[str, Dataset], split: str, same_patients: bool | None
) -> tuple[np.ndarray, list[str]]:
    """Which cases can test the run's model, and notes on the rest. `splits` are all of the data that they come from."""
    if run is None or split == "train":
        return np.ones(len(cases), bool), []
    if (record := _record_of(run)) is None:
        return _by_its_audit(run, cases.frame, splits, same_patients)
    learned = record["use"].isin(_USES[2:] if split == "validation" else _USES[1:]).to_numpy()
    seen, copied = _seen(cases, splits, record, learned, same_patients)
    if not seen.any():
        return ~seen, []
    note = (
        f"Of the cases, {count_text(int(seen.sum()))} are left out, since the run learned from those images or from "
        "their patients."
    )
    return ~seen, [f"{note} {_OTHERS}" if not copied.any() else note]


def _seen(
    cases: Cases, splits: Mapping[str, Dataset], record: pd.DataFrame, learned: np.ndarray, same_patients: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """The cases whose patient is in the `learned` rows of the record, and those whose very image is."""
    signed = _signed(cases)
    copy_of, ids = _copies(signed, record), signed["patient_id"]
    copied, named = (copy_of >= 0) & learned[copy_of], (ids != "") & ids.isin(record["patient_id"][learned])
    same_ids = ((copy_of >= 0) & (ids != "") & (ids == record["patient_id"].to_numpy()[copy_of])).any()
    seen = cases.frame["patient_id"].isin(cases.frame["patient_id"][copied]).to_numpy(copy=True)
    labelled = cases.have("mask") | cases.have("label")
    for domain, part in signed[named & ~seen].groupby("domain"):
        same = _same_people(str(domain), splits, record[learned], same_ids) if same_patients is None else same_patients
        if same is None and labelled[part.index].any():
            raise InputError(
                f"The run learned from patients whose ids are also in this data, such as {part['patient_id'].iloc[0]}. "
                f"If they are the same people, leave them out of the test with --same-patients true. {_OTHERS}"
            )
        seen[part.index] = bool(same)
    return seen, copied


def _in_order_of_use(record: pd.DataFrame) -> pd.DataFrame:
    return record.sort_values("use", key=lambda uses: uses.map(_USES.index), kind="stable", ignore_index=True)


def _record_of(run: Path | None) -> pd.DataFrame | None:
    if run is None or not (path := run / SEEN_FILE).is_file():
        return None
    try:
        record = pd.DataFrame(read_stored(path, FORMAT_VERSION)["cases"])
        if len(record) and record["thumbnail"].str.fullmatch(f"[0-9a-f]{{{2 * _SIDE**2}}}").all():
            if "labelled" not in record:  # An earlier release's. Only a run's target had no labels.
                record["labelled"] = ~record["domain"].isin(map(domain_key, run_domains(run, "target")))
            return record[["patient_id", "domain", *_TRAITS, "digest", "thumbnail", "use", "labelled"]]
    except InputError:
        raise
    except (KeyError, ValueError, AttributeError):
        pass
    raise InputError(f"{path} is damaged. Delete it and repeat the run's train command, which writes it.")


def _signed(cases: Cases) -> pd.DataFrame:
    """What a case is known by. A small grey copy of its picture outlives renaming, resizing and JPEG."""
    frame, signs = cases.frame, []
    for case in range(len(cases)):
        (picture,) = cases.pictures(case, most=1)
        signs.append(
            (hashlib.sha256(picture.tobytes()).hexdigest()[:32], thumbnail(picture, _SIDE).convert("L").tobytes().hex())
        )
    return _patients(frame).join(pd.DataFrame(signs, columns=["digest", "thumbnail"]))


def _patients(frame: pd.DataFrame) -> pd.DataFrame:
    ids = [
        "" if patient == file else patient_key(patient.removeprefix(f"{domain}/"))
        for patient, file, domain in frame[["patient_id", "file_name", "domain"]].to_numpy()
    ]
    return frame.reindex(columns=_TRAITS, fill_value="").assign(patient_id=ids, domain=frame["domain"].map(domain_key))


def _copies(signed: pd.DataFrame, record: pd.DataFrame) -> np.ndarray:
    """For each case, the place in the record of the same picture, or -1."""
    ours, theirs = (
        np.frombuffer(bytes.fromhex("".join(each["thumbnail"])), np.uint8).reshape(-1, _SIDE**2)
        for each in (signed, record)
    )
    distances, places = KDTree(theirs).query(ours, p=np.inf, distance_upper_bound=_LEVELS_APART + 0.5)
    alike = np.isfinite(distances) & (np.ptp(ours, axis=1) >= _MIN_CONTRAST)  # any two flat pictures look alike
    exact = signed["digest"].map({digest: place for place, digest in enumerate(record["digest"])})
    return np.where(exact.notna(), exact, np.where(alike, places, -1)).astype(int)


def _same_people(domain: str, splits: Mapping[str, Dataset], record: pd.DataFrame, same_ids: bool) -> bool | None:
    """Whether a domain's ids mean the record's patients, or None if nothing tells. Sites often count from 1."""
    everyone = _patients(pd.concat([metadata(rows) for rows in splits.values()]))
    differ = _differ(everyone[everyone["domain"] == domain], record)
    if differ is False and (same_ids or (domain != ONE_DOMAIN and (record["domain"] == domain).any())):
        return True
    return False if differ or _differ(everyone, record) else None


def _differ(cases: pd.DataFrame, record: pd.DataFrame) -> bool | None:
    """Whether those who share an id are seen to be other people, by the rule for two sites in one table."""
    cases = cases[(cases["patient_id"] != "") & cases["patient_id"].isin(record["patient_id"])]
    both = pd.concat([record.assign(domain="a"), cases.assign(domain="b")], ignore_index=True)
    found = contradictions(both, both["patient_id"].where(both["patient_id"] != ""), both["domain"])
    if 0 < len(found) < FEWEST_MISMATCHES:  # a few differ, but too few to tell
        return None
    return len(found) > 0


def _by_its_audit(
    run: Path, frame: pd.DataFrame, splits: Mapping[str, Dataset], same_patients: bool | None
) -> tuple[np.ndarray, list[str]]:
    """A run without a record still lists, in its audit, cases that it did not train on."""
    frame, files = _with_endings(frame), {split: _with_endings(metadata(rows)) for split, rows in splits.items()}
    everything = pd.concat(files.values())
    cure = "Repeat its train command once, which trains nothing and writes that record."
    for split, folder in (("test", "audit"), ("validation", "audit-validation")):
        if same_patients is False or not (path := run / folder / "cases.csv").is_file():
            continue
        audited = set(_with_endings(read_table(path))["file_name"])
        own = everything[everything["file_name"].isin(audited)]
        if 2 * len(own) < min(len(audited), len(everything)):
            continue
        if "train" in files and split in files and set(own["file_name"]) <= set(files[split]["file_name"]):
            kept = ~frame["file_name"].isin(files["train"]["file_name"])
            note = "The training split is left out, since this is the run's own data."
        else:
            unaudited = everything["domain"].isin(own["domain"]) & ~everything["file_name"].isin(audited)
            kept = ~frame["patient_id"].isin(everything["patient_id"][unaudited])
            note = (
                "This is the run's own data, but split otherwise, and the run has no record of its training images. "
                f"So only the patients of its own audit are scored. {cure} {_OTHERS}"
            )
        return kept.to_numpy(), [] if kept.all() else [note]
    note = f"The run has no record of its training images, so they could not be kept out of this test. {cure}"
    return np.ones(len(frame), bool), [note]


def _with_endings(frame: pd.DataFrame) -> pd.DataFrame:
    """Each file's name and its own folder's, which stay when the table is saved elsewhere."""
    return frame.assign(file_name=["/".join(name.split("/")[-2:]) for name in frame["file_name"]])
