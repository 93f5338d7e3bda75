"""Turn attribute values into group names, the same way for audits, training and prediction."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import MISSING, UNCLEAR_THOUSANDS, plain_text, unclear_thousands

DEFAULT_BINS = {"age": [60.0]}
INTERSECTION = "*"

Bins = Mapping[str, Sequence[float]]


def parse_names(names: str | Iterable[str] | None) -> list[str]:
    """`"Race, sex * age"` or a list of such names, as `["race", "sex*age"]`."""
    listed = names.split(",") if isinstance(names, str) else list(names or [])
    cleaned = (INTERSECTION.join(part.strip().lower() for part in name.split(INTERSECTION)) for name in listed)
    return list(dict.fromkeys(name for name in cleaned if name))


def parse_bins(specs: str | Iterable[str] | None) -> dict[str, list[float]]:
    """`["age=40,60,80"]` as `{"age": [40, 60, 80]}`."""
    bins = {}
    for spec in [specs] if isinstance(specs, str) else specs or []:
        column, _, edges = spec.partition("=")
        try:
            bins[column.strip().lower()] = sorted({float(edge) for edge in edges.split(",")})
        except ValueError:
            raise InputError(f"Cannot read --bins {spec!r}. Write it like age=40,60,80.") from None
    return bins


def columns_of(attributes: Iterable[str]) -> list[str]:
    """The columns that the attributes read: `race*sex` reads two."""
    return list(dict.fromkeys(column for attribute in attributes for column in attribute.split(INTERSECTION)))


def group_name(value: object) -> str | None:
    """A value's group, or None if it is unknown."""
    name = plain_text(value).removesuffix(".")
    # A column of codes with a gap in it is saved as floats: 1.0 is the group 1, and -1.00 is unknown.
    name = re.sub(r"^(-?\d+)[.,]0$", r"\1", name)
    return None if name in MISSING or re.fullmatch(r"-1([.,]0+)?", name) else name


def edges_of(column: str, bins: Bins | None) -> list[float]:
    """Where a column is cut, in order. Empty if it is not."""
    return sorted({**DEFAULT_BINS, **(bins or {})}.get(column, []))


def band_names(edges: Sequence[float]) -> list[str]:
    """Names of the bands around sorted edges. An edge belongs to the band above it."""
    return [f"under {edges[0]:g}", *(f"{low:g} to under {high:g}" for low, high in pairwise(edges)), f"{edges[-1]:g}+"]


def group_of(column: str, value: object, bins: Bins | None = None) -> str | None:
    """One column's value as a group: its band if the column is cut into bins, else its name."""
    name = group_name(value)
    edges = edges_of(column, bins)
    if name is None or not edges or name in band_names(edges):
        return name
    # Anonymised records cap the age, as in 90+ or >89.
    capped = re.fullmatch(r"(?:>=?|≥) ?(\d+)|(\d+) ?\+", name)
    if capped and int(capped[1] or capped[2]) >= edges[-1]:
        return band_names(edges)[-1]
    try:
        number = float(name.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{column!r} is cut into bands, but {value!r} is not a number. Write a number or leave the cell empty; "
            "if the column already holds bands, give it another name."
        )
    return band_names(edges)[bisect_right(edges, number)]


def assign_groups(frame: pd.DataFrame, attribute: str, bins: Bins | None = None) -> pd.Series:
    """Each row's group under an attribute, None where unknown. An intersection is unknown if any part is."""
    parts = []
    for column in attribute.split(INTERSECTION):
        if column not in frame.columns:
            raise InputError(f"There is no column {column!r}. The columns are: {', '.join(map(str, frame.columns))}.")
        codes, values = pd.factorize(frame[column], use_na_sentinel=False)
        unclear = unclear_thousands(map(plain_text, values)) if edges_of(column, bins) else set()
        names = []
        for code, value in enumerate(values):
            try:
                if unclear and plain_text(value) in unclear:
                    raise InputError(f"{column} is {value!r}, {UNCLEAR_THOUSANDS}")
                names.append(group_of(column, value, bins))
            except InputError as error:
                raise InputError(f"row {frame.index[codes == code][0]}: {error}") from None
        parts.append([names[code] for code in codes])
    return pd.Series([intersect(row) for row in zip(*parts, strict=True)], index=frame.index, dtype=object)


def intersect(names: Sequence[str | None]) -> str | None:
    known = [name for name in names if name is not None]
    return " & ".join(known) if len(known) == len(names) else None
