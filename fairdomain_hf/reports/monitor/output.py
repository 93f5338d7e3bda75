"""Print a watch, or write it to a folder."""

from operator import attrgetter
from pathlib import Path

from fairdomain_hf import __version__
from fairdomain_hf.files import json_text, write_folder
from fairdomain_hf.reports.monitor import charts
from fairdomain_hf.reports.monitor.summary import (
    CHANGED_FILE,
    alarm_table,
    findings,
    headline,
    next_steps,
    patients_of,
    scanner_table,
)
from fairdomain_hf.reports.pages import render
from fairdomain_hf.reports.terminal import bullets, print_parts, rendered, styled
from fairdomain_hf.reports.wording import printable
from fairdomain_hf.scoring.metrics import METRICS
from fairdomain_hf.scoring.monitor.command import Watch
from fairdomain_hf.scoring.monitor.rows import day_of
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.tables.rows import write_table

PAGE = "monitor.html"
WATCH_FILES = ("monitor.json", PAGE, CHANGED_FILE)
_MOST_PRINTED, _MOST_GROUPS_DRAWN = 12, 12


def print_watch(watch: Watch, folder: Path | None = None) -> None:
    """`folder` is where it is saved, which the commands to run next name."""
    tables = [alarm_table(watch, _MOST_PRINTED)] if watch.alarms else []
    tables += [scanner_table(watch)] if watch.domains else []
    opening = styled(headline(watch), "bold")
    print_parts([opening, bullets(findings(watch)), *rendered(tables), *map(styled, watch.notes)])
    for number, (step, command) in enumerate(next_steps(watch, folder), 1):
        print(("\nWhat to do next\n" if number == 1 else "") + printable(f"{number}. {step}"))
        if command:
            print(printable(f"   {command}"))  # on one line, so that it can be copied


def save_watch(watch: Watch, folder: str | Path) -> Path:
    """Write the `WATCH_FILES` for their owner alone, in place of an earlier run's, and return the page's path."""
    folder = Path(folder)
    with write_folder(folder, replace=WATCH_FILES, private=True) as stage:
        (stage / "monitor.json").write_text(json_text(watch.to_dict()), "utf-8")
        (stage / PAGE).write_text(_page(watch, folder), "utf-8")
        if watch.alarms:
            write_table(watch.changed_rows(), stage / CHANGED_FILE)
    return folder / PAGE


def _page(watch: Watch, folder: Path) -> str:
    return render(
        "monitor/monitor.html",
        watch=watch,
        version=__version__,
        headline=headline(watch),
        findings=findings(watch),
        steps=next_steps(watch, folder),
        alarms=alarm_table(watch),
        scanners=scanner_table(watch),
        parts=[_part(watch, domain) for domain in watch.domains],
        terms=[METRICS[name] for name in dict.fromkeys(each["signal"] for each in watch.watched) if name != "score"],
        frame=charts,
    )


def _part(watch: Watch, domain: Record) -> Record:
    """A scanner's every signal for all its patients, and the groups' first alarms."""
    tracks = sorted((each for each in watch.tracks if each.names["domain"] == domain["name"]), key=attrgetter("order"))
    left_out = [track for track in tracks if track.names["group"]][_MOST_GROUPS_DRAWN:]
    drawn = [track for track in tracks if track not in left_out]
    last = max((int(track.series.days[-1]) for track in drawn), default=0)
    return {
        "name": domain["name"],
        "charts": [charts.chart(track, day_of(domain["first"]), last) for track in drawn],
        "groups": [patients_of(each) for each in watch.watched if each["domain"] == domain["name"] and each["group"]],
    }
