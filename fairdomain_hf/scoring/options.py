"""The audit's options that other commands share, read from a flag's text or from a Python value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.equity import SCALINGS
from fairdomain_hf.scoring.settings import DEFAULT_MARGIN, MAX_RESAMPLES, MIN_RESAMPLES, Settings
from fairdomain_hf.settings import Checked, setting
from fairdomain_hf.tables.flags import parse_names

AIMS = ("sensitivity", "specificity")
Numbers = float | str | Mapping[str, float]


def named_numbers(given: Numbers, flag: str, example: str) -> dict[str, float]:
    """`"0.05,hd95=2"` as `{"": 0.05, "hd95": 2.0}`."""
    parts = (part.rpartition("=")[::2] for part in str(given).split(",") if part.strip())
    pairs: list[tuple[Any, Any]] = list(given.items() if isinstance(given, Mapping) else parts)
    try:
        numbers = {" ".join(str(name).lower().split()): float(value) for name, value in pairs}
    except (TypeError, ValueError):
        numbers = {}
    if len(numbers) < len(pairs) or not all(map(math.isfinite, numbers.values())):
        raise InputError(f"Cannot read {flag} {given}. Write it like {example}: finite numbers with a decimal point.")
    return numbers


def read_margin(given: Numbers) -> dict[str, float]:
    return named_numbers(given, "--margin", "0.05 or 0.05,hd95=2")


def read_floors(given: Numbers) -> dict[str, float]:
    floors = named_numbers(given, "--require", "dice=0.8")
    if "" in floors:
        raise InputError(f"--require {given} names no metric. Write it like dice=0.8, with a decimal point.")
    return floors


def read_threshold(given: Numbers) -> dict[str, float]:
    """A number under the name "", or an aim such as `{"sensitivity": 0.9}`."""
    found = named_numbers(given, "--threshold", "0.3 or sensitivity=0.9")
    if len(found) != 1 or not all(not name or (name in AIMS and 0 < value <= 1) for name, value in found.items()):
        raise InputError(f"--threshold is a number, or one aim from 0 to 1 for {' or '.join(AIMS)}, not {given}.")
    return found


@dataclass
class AuditOptions(Checked):
    require: dict[str, float] | None = setting(
        None, "a score that every group must reach, such as dice=0.8 or hd95:cup=5", read=read_floors
    )
    margin: dict[str, float] | None = setting(
        None, f"the largest acceptable gap or fall, such as 0.05,hd95=2 (default: {DEFAULT_MARGIN})", read=read_margin
    )
    threshold: dict[str, float] | None = setting(
        None,
        "the lowest positive score (default: 0.5), or an aim such as sensitivity=0.9, fitted on the validation split",
        read=read_threshold,
    )
    adjust_for: list[str] | None = setting(
        None, "also give each gap among patients who are alike in these columns, or in `size`", read=parse_names
    )
    scaling: str = setting(Settings.scaling, "the form of equity scaling", choices=SCALINGS)
    resamples: int = setting(Settings.resamples, "bootstrap resamples", low=MIN_RESAMPLES, high=MAX_RESAMPLES)
    seed: int = setting(Settings.seed, "the seed of the resamples")

    @property
    def fits_threshold(self) -> bool:
        """Whether the audit needs rows whose `split` is `validation`, beside those that it audits."""
        return "" not in (self.threshold or {"": 0})

    def audit_keywords(self) -> dict[str, Any]:
        given = {entry.name: getattr(self, entry.name) for entry in fields(AuditOptions)}
        return {name: value for name, value in given.items() if value is not None}
