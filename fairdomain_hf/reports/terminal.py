"""Print text, lists and tables to the terminal."""

import sys
from collections.abc import Iterable
from itertools import chain

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import printable

WIDTH = 100
VERDICT_STYLES = {
    **dict.fromkeys(["degraded", "disparity", "worse", "less fair", "levelled down"], "bold red"),
    **dict.fromkeys(["within margin", "better", "fairer"], "green"),
}


def print_tables(tables: Iterable[Table], lines: Iterable[str]) -> None:
    print_parts([*rendered(tables), *map(styled, lines)])


def styled(text: str, style: str = "") -> Text:
    """Users' text stays text. A verdict gets its colour."""
    return Text(printable(text), style or VERDICT_STYLES.get(text, ""), overflow="fold")


def bullets(lines: list[str]) -> RichTable:
    grid = RichTable.grid(padding=(0, 1))
    for line in lines:
        grid.add_row("-", styled(line))
    return grid


def rendered(tables: Iterable[Table]) -> Iterable[RenderableType]:
    for table in tables:
        columns = zip(table.header, *chain(*table.sections), strict=True)
        has_room = sum(max(map(len, column)) + 2 for column in columns) <= WIDTH
        grid = RichTable(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, int(has_room), 0, 0))
        for name in table.header:
            grid.add_column(styled(name), overflow="fold")
        for section in table.sections:
            for row in section:
                grid.add_row(*map(styled, row))
        yield from (Text(), styled(table.title, "bold"), grid)
        yield from (styled(footnote, "dim") for footnote in table.footnotes)


def print_parts(parts: list[RenderableType]) -> None:
    console = Console(width=None if sys.stdout.isatty() else WIDTH, force_jupyter=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))
