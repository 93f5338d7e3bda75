"""Which scanner or site a row comes from, and the domains that flags name."""

from collections.abc import Iterable, Sequence

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import cell_text, name_of, per_value

ONE_DOMAIN = "all"
UNKNOWN_DOMAIN = "unknown"


def domain_key(value: object) -> str:
    """What two spellings of a domain share. Only an empty cell names none: `NA` is a site, and `-1` is too."""
    return name_of(value)


def read_domains(frame: pd.DataFrame, column: str = "domain") -> pd.Series:
    """Each row's domain in its commonest spelling: `all` if no row names one, else `unknown` where a row does not."""
    if column not in frame.columns or not (cells := per_value(frame[column], cell_text)).any():
        return pd.Series(ONE_DOMAIN, index=frame.index, dtype=object)
    counts = cells.replace("", UNKNOWN_DOMAIN).value_counts().sort_index()
    spelling: dict[str, str] = {}
    for name in counts.sort_values(ascending=False, kind="stable").index:
        spelling.setdefault(domain_key(name), name)
    return per_value(cells, lambda cell: spelling[domain_key(cell or UNKNOWN_DOMAIN)])


def find_domain(name: object, domains: Iterable[str]) -> str | None:
    """The one of `domains` that a name stands for. An exact spelling wins."""
    alike = [domain for domain in domains if domain_key(domain) == domain_key(name)]
    return str(name) if name in alike else next(iter(alike), None)


def named_domains(flag: str, names: str | Iterable[str] | None, domains: Sequence[str], where: str) -> list[str]:
    """The domains of a list, or of text with commas. A domain's own name may hold commas, as `Boston, MA` does."""
    listed = [names] if isinstance(names, str) else map(str, names or [])
    parts = [part for name in listed for part in map(str.strip, name.split(",")) if part]
    spelling = {", ".join(map(str.strip, domain.split(","))): domain for domain in domains}
    chosen = set()
    while parts:
        for length in range(len(parts), 0, -1):
            if found := find_domain(", ".join(parts[:length]), spelling):
                break
        if not found:
            raise InputError(f"{flag} {parts[0]}: there is no such domain. {where} has: {', '.join(domains)}.")
        chosen.add(spelling[found])
        del parts[:length]
    return sorted(chosen)
