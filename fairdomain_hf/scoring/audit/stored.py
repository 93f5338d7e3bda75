"""Find and read a saved audit, and turn its settings into the keys of `audit.json` and back."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_stored
from fairdomain_hf.scoring.cases.label_chances import CHANCE
from fairdomain_hf.scoring.settings import DEFAULT_MARGIN, AuditSettings, registered_direction
from fairdomain_hf.tables.labels import PROBABILITY, THRESHOLD, columns_by_class

FORMAT_VERSION = 1
SAMPLED_FORMAT = 2  # of an audit with `label_chance`, whose cases a reader of format 1 would not weight
RULED_FORMAT = 3  # of one whose cases carry a decision rule's columns, which a reader of format 2 would pass over
# The options that decide the figures of given cases. Paths are not among them, since the file is for sharing.
_SAVED_AS_GIVEN = (
    *("attributes", "bins", "resamples", "seed", "positive_label", "scaling", "values", "lower_is_better"),
    *("higher_is_better", "source", "target", "require", "adjust_for", "blank_labels", "uncertain_labels"),
)


def audit_folder(path: str | Path) -> Path:
    """The folder that holds `audit.json`, given that file, its folder or a run."""
    path = Path(path)
    for folder in (path.parent,) if path.name == "audit.json" else (path, path / "audit"):
        if (folder / "audit.json").is_file():
            return folder
    raise InputError(f"{path} holds no audit.json. Name a finished run, or the --output-dir of an audit.")


def read_audit(path: str | Path) -> dict[str, Any]:
    """The contents of `audit.json`, refusing a format that this version cannot know."""
    return read_stored(audit_folder(path) / "audit.json", RULED_FORMAT)


def format_of(cases: pd.DataFrame) -> int:
    """The oldest format that holds these cases."""
    if columns_by_class(cases, THRESHOLD) or columns_by_class(cases, PROBABILITY):
        return RULED_FORMAT
    return SAMPLED_FORMAT if CHANCE in cases.columns else FORMAT_VERSION


def settings_record(settings: AuditSettings) -> dict[str, Any]:
    """The `settings` of `audit.json`."""
    return {name: deepcopy(getattr(settings, name)) for name in _SAVED_AS_GIVEN} | {
        "margin": settings.margin_of(),
        "margins": {metric: margin for metric, margin in settings.margin.items() if metric},
        "aim": settings.aim and {"metric": settings.aim[0], "value": settings.aim[1]},
        "threshold": settings.thresholds.get(""),
        "thresholds": {name: threshold for name, threshold in settings.thresholds.items() if name},
    }


def stored_settings(saved: dict[str, Any]) -> AuditSettings:
    """The settings that an `audit.json` was made with."""
    record = saved["settings"]
    options = {name: record[name] for name in _SAVED_AS_GIVEN if name in record}
    options["margin"] = {"": record.get("margin", DEFAULT_MARGIN), **record.get("margins", {})}
    common = {} if record.get("threshold") is None else {"": record["threshold"]}
    if aim := record.get("aim"):
        options |= {"threshold": {aim["metric"]: aim["value"]}, "fitted": common | record.get("thresholds", {})}
    elif common:
        options["threshold"] = common
    # Earlier releases guessed a direction from a column's name. Its results say which they took.
    taken = {result["metric"]: result["higher_is_better"] for result in saved["results"]}
    stated = [*record.get("higher_is_better", []), *record.get("lower_is_better", [])]
    for column in record.get("values", []):
        is_higher = taken.get(column, True)
        if column not in stated and is_higher != registered_direction(column):
            name = "higher_is_better" if is_higher else "lower_is_better"
            options[name] = [*options.get(name, []), column]
    return AuditSettings(**options)
