"""Print an audit or a comparison. The terminal shows every score, also those that saved reports withhold."""

import sys
from collections.abc import Iterable
from itertools import chain

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from fairdomain_hf.reports import wording
from fairdomain_hf.reports.text_tables import LEGEND, Table, audit_tables, change_tables, comparison_parts, score_tables
from fairdomain_hf.scoring import Audit, Comparison

WIDTH = 100
_SECONDARY = ("hd95", "cdr_error")
_STYLES = {
    **dict.fromkeys(["disparity", "worse", "less fair", "levelled down"], "bold red"),
    **dict.fromkeys(["within margin", "better", "fairer"], "green"),
}


def print_audit(audit: Audit, full: bool = False) -> None:
    """The scores by group, then the findings. `full` adds distances, changes between domains and summaries."""
    report = audit.to_dict(withhold=False)
    tables = [] if full else list(score_tables(report, lambda metric: metric not in _SECONDARY))
    verdict, detail = wording.headline(report)
    _print(
        [
            *map(_text, report["notes"]),
            *_rendered(tables or audit_tables(report)),
            _text(LEGEND, "dim"),
            Text(),
            _text(verdict, "bold"),
            _text(detail),
            _bullets(wording.findings(report)),
        ]
    )


def print_comparison(comparison: Comparison) -> None:
    parts = list(comparison_parts(comparison.to_dict()))
    _print(
        [
            *map(_text, comparison.notes),
            *_rendered(table for title, changes in parts for table in change_tables(changes, title)),
            Text(),
            _bullets([line for title, changes in parts for line in wording.change_findings(changes, title)]),
        ]
    )


def _text(text: str, style: str = "") -> Text:
    return Text(wording.printable(text), style or _STYLES.get(text, ""), overflow="fold")


def _bullets(lines: list[str]) -> RichTable:
    grid = RichTable.grid(padding=(0, 1))
    for line in lines:
        grid.add_row("-", _text(line))
    return grid


def print_tables(tables: Iterable[Table], lines: Iterable[str]) -> None:
    _print([*_rendered(tables), *map(_text, lines)])


def _rendered(tables: Iterable[Table]) -> Iterable[RenderableType]:
    for table in tables:
        columns = zip(table.header, *chain(*table.sections), strict=True)
        has_room = sum(max(map(len, column)) + 2 for column in columns) <= WIDTH
        grid = RichTable(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, int(has_room), 0, 0))
        for name in table.header:
            grid.add_column(_text(name), overflow="fold")
        for section in table.sections:
            for row in section:
                grid.add_row(*map(_text, row))
        yield from (Text(), _text(table.title, "bold"), grid)
        yield from (_text(footnote, "dim") for footnote in table.footnotes)


def _print(parts: list[RenderableType]) -> None:
    console = Console(width=None if sys.stdout.isatty() else WIDTH, force_jupyter=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))
