"""Print an audit or a comparison. The terminal shows every score, also those that saved reports withhold."""

import sys
from collections.abc import Iterable
from itertools import chain

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from fairdomain_hf.reports.audit.findings import summary_of
from fairdomain_hf.reports.audit.tables import LEGEND, audit_tables, brief_tables
from fairdomain_hf.reports.changes.findings import comparison_findings, comparison_headlines
from fairdomain_hf.reports.changes.tables import brief_comparison_table, comparison_tables
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import printable
from fairdomain_hf.scoring.audit.command import Audit
from fairdomain_hf.scoring.compare.command import Comparison

WIDTH = 100
_STYLES = {
    **dict.fromkeys(["degraded", "disparity", "worse", "less fair", "levelled down"], "bold red"),
    **dict.fromkeys(["within margin", "better", "fairer"], "green"),
}


def print_audit(audit: Audit, full: bool = False) -> None:
    """The findings, what to do next and one table. `full` prints every finding and every table."""
    report = audit.to_dict(withhold=False)
    summary = summary_of(report, full)
    parts: list[RenderableType] = [_text(summary.headline, _STYLES.get(summary.verdict or "", "bold"))]
    parts += [_text(summary.detail)] * bool(summary.detail) + [_bullets(summary.findings)] * bool(summary.findings)
    parts += [Text(), _text("What to do next", "bold"), _bullets(summary.steps)] * bool(summary.steps)
    parts += _rendered(audit_tables(report) if full else brief_tables(report))
    _print([*parts, _text(LEGEND, "dim"), *map(_text, report["notes"])])


def print_comparison(comparison: Comparison, full: bool = False) -> None:
    """The findings and one table. `full` prints every metric."""
    record = comparison.to_dict(withhold=False)
    _print(
        [
            *(_text(sentence, "bold") for _, sentence in comparison_headlines(record)),
            _bullets(comparison_findings(record)),
            *_rendered(comparison_tables(record) if full else [brief_comparison_table(record)]),
            *map(_text, record["notes"]),
        ]
    )


def print_tables(tables: Iterable[Table], lines: Iterable[str]) -> None:
    _print([*_rendered(tables), *map(_text, lines)])


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style or _STYLES.get(text, ""), overflow="fold")


def _bullets(lines: list[str]) -> RichTable:
    grid = RichTable.grid(padding=(0, 1))
    for line in lines:
        grid.add_row("-", _text(line))
    return grid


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
