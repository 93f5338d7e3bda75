"""The columns that tell when and on what an image was taken. They divide cases, but into no groups of patients."""

from collections.abc import Iterable

ACQUISITION_COLUMNS = ("date", "manufacturer", "scanner_model", "software_version")


def predicted_from_headers(columns: Iterable[str]) -> set[str]:
    """Those that `predict` wrote, which writes all of them together. One may since have been renamed to `domain`."""
    found = set(ACQUISITION_COLUMNS).intersection(columns)
    return found if len(found) >= len(ACQUISITION_COLUMNS) - 1 else set()
