"""What was audited: the names of the model and the data, the model's hash, and the period."""

from contextlib import suppress

import pandas as pd

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.tables.cells import cell_text
from fairdomain_hf.tables.dates import read_dates

MODEL_HASH = "model_hash"  # the column in which `predict` names the weights


def subject_of(table: pd.DataFrame, settings: AuditSettings, file_name: str | None) -> dict[str, str | None]:
    subject = {"model": settings.model_name, "data": settings.data_name or file_name}
    hashes = [settings.model_hash] if settings.model_hash else sorted(map(cell_text, set(table.get(MODEL_HASH, []))))
    if any(hashes):
        subject["model_hash"] = listed(filter(None, hashes))
    if period := _period(table):
        subject["period"] = period
    return subject


def _period(table: pd.DataFrame) -> str | None:
    """In months, since the first day and the last may each be one patient's. No score rests on it."""
    with suppress(InputError):
        if "date" in table.columns and len(days := pd.DatetimeIndex(read_dates(table, "date")).dropna()):
            return " to ".join(dict.fromkeys(f"{day:%Y-%m}" for day in (days.min(), days.max())))
    return None
