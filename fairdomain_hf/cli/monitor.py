"""`fairdomain monitor`. It exits with status 3 while an alarm stands."""

from pathlib import Path

from fairdomain_hf.scoring.monitor.settings import MonitorSettings
from fairdomain_hf.settings import CommandParser, add_settings


def main(argv: list[str]) -> None:
    parser = CommandParser(
        prog="fairdomain monitor",
        usage="%(prog)s TABLE... --reference ACCEPTED [options]",
        description="Say when, on which scanner and for whom a model's predictions changed by more than the margin.",
    )
    add = parser.add_argument
    add("tables", nargs="+", type=Path, metavar="TABLE", help="all the predictions so far, with a column date")
    add("--reference", required=True, type=Path, metavar="ACCEPTED", help="the predictions that were accepted")
    add("--output-dir", type=Path, help="where to write the page; an earlier run's files there are replaced")
    add_settings(parser, MonitorSettings)
    options = parser.parse_flags(argv)

    from fairdomain_hf.reports.monitor.output import print_watch, save_watch
    from fairdomain_hf.scoring.monitor.command import monitor

    folder = options.pop("output_dir")
    watch = monitor(options.pop("tables"), **options)
    print_watch(watch, folder)
    if folder is not None:
        print(f"The page is {save_watch(watch, folder)}.")
    if watch.alarms:
        raise SystemExit(3)
