"""The options of `monitor`. They are the flags and Python's keywords, and need no NumPy."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.settings import (
    BLANK_HELP,
    DEFAULT_MARGIN,
    UNCERTAIN_HELP,
    AuditSettings,
    TableOptions,
    Threshold,
    read_fixed_threshold,
    read_margin,
)
from fairdomain_hf.settings import setting
from fairdomain_hf.tables.flags import DATE_ORDERS, parse_mask_values
from fairdomain_hf.tasks import DEFAULT_THRESHOLD


def _read_day(given: Any) -> str:
    try:
        return date.fromisoformat(str(given).partition(" ")[0]).isoformat()
    except ValueError:
        raise InputError(f"--since is a day such as 2026-01-31, not {given}.") from None


@dataclass
class MonitorSettings(TableOptions):
    """The options of `fairdomain monitor`, which are the keywords of `fairdomain_hf.monitor`."""

    split: str | None = setting(None, "take only the reference's rows of this split")
    threshold: Threshold = setting(
        None,
        f"the lowest positive score, a saved rule, or none (default: the tables' own rule, else {DEFAULT_THRESHOLD})",
        read=read_fixed_threshold,
    )
    margin: dict[str, float] = setting(
        {},
        f"the largest acceptable change, such as 0.05,unfamiliar=0.1 (default: {DEFAULT_MARGIN})",
        read=read_margin,
    )
    false_alarms: float = setting(
        0.05, "the chance of any alarm in a year in which nothing changes", low=0.0001, high=0.5
    )
    since: str | None = setting(
        None, "the first day to watch (default: the day after each scanner's last in the reference)", read=_read_day
    )
    date_order: str | None = setting(None, "how to read a date such as 01/02/2026", choices=DATE_ORDERS)
    skip_missing: bool = setting(False, "leave out the rows that have no date, and go on")
    blank_labels: str | None = setting(None, BLANK_HELP)
    uncertain_labels: str | None = setting(None, UNCERTAIN_HELP)
    mask_values: str | None = setting(
        None, "what the masks' values mean, such as 0=background,1=rim,2=cup", read=parse_mask_values
    )

    def for_reading(self) -> AuditSettings:
        """The tables are read as an audit reads them."""
        shared = ("attributes", "bins", "positive_label", "blank_labels", "uncertain_labels", "threshold", "margin")
        return AuditSettings(**{name: getattr(self, name) for name in shared})
