"""`fairdomain data`: inspect, export or simulate a dataset."""

import argparse
from pathlib import Path

from fairdomain_hf.data.options import LoaderOptions, loader_keywords
from fairdomain_hf.errors import InputError
from fairdomain_hf.settings import add_settings, settings_from
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.tasks import TASKS


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="fairdomain data", description="Inspect, export or simulate a dataset.")
    actions = parser.add_subparsers(required=True, dest="action")

    inspect = actions.add_parser("inspect", help="count a dataset, list all its problems and draw a contact sheet")
    _add_source(inspect)
    inspect.add_argument("--attributes", help="columns to count by group (default: all with few groups)")
    inspect.add_argument("--bins", action="append", help="cut a column into bands, such as age=40,60,80")
    inspect.add_argument("--output-dir", help="where contact_sheet.png goes (default: the owner-only cache)")
    inspect.set_defaults(run=_inspect)

    export = actions.add_parser("export", help="write Parquet and a dataset card, without names, headers or notes")
    _add_source(export)
    export.add_argument("--attributes", help="the attributes to keep, such as sex,age (default: none)")
    export.add_argument("--text", action="store_true", help="keep the notes, which may name people")
    export.add_argument("--output-dir", required=True, help="a new folder")
    export.set_defaults(run=_export)

    simulate = actions.add_parser("simulate", help="write the simulated cohort to a folder")
    simulate.add_argument("--layout", default="metadata", help="metadata (default), fairdomain, fairseg or fairvlmed")
    simulate.add_argument("--patients", type=int, help="default: 400")
    simulate.add_argument("--size", type=int, help="side of each image in pixels (default: 128)")
    simulate.add_argument("--disparity", type=float, help="the planted group disparity, 0 to 1 (default: 0.5)")
    simulate.add_argument("--seed", type=int, help="default: 0")
    simulate.add_argument("--output-dir", required=True, help="a new folder")
    simulate.set_defaults(run=_simulate)

    arguments = parser.parse_args(argv)
    arguments.run(arguments)


def _add_source(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("path", nargs="?", help="a folder, table, zip or Hub dataset id, or `simulated`")
    source.add_argument("--data", help="the same, as `fairdomain train` spells it")
    parser.add_argument("--task", choices=TASKS, help="for a release that has both")
    add_settings(parser, LoaderOptions)


def _inspect(arguments: argparse.Namespace) -> None:
    from fairdomain_hf.data.cache import cache_folder
    from fairdomain_hf.data.cases import LoadOptions
    from fairdomain_hf.data.contact_sheet import save_sheet
    from fairdomain_hf.data.inspection import inspect_layout
    from fairdomain_hf.data.inspection_text import format_inspection
    from fairdomain_hf.data.layouts import open_layout

    source = arguments.path or arguments.data or ""
    layout = open_layout(source, settings_from(LoadOptions, {"task": arguments.task, **loader_keywords(arguments)}))
    inspection = inspect_layout(layout, parse_names(arguments.attributes), parse_bins(arguments.bins))
    print(format_inspection(inspection))
    if inspection.contact_sheet:
        path = save_sheet(inspection.contact_sheet, Path(arguments.output_dir or cache_folder()).expanduser())
        print(f"\nContact sheet: {path}")
    if inspection.problems:
        raise InputError(f"{source} has problems ({len(inspection.problems)}), listed above.")


def _export(arguments: argparse.Namespace) -> None:
    from fairdomain_hf.data import describe, load_dataset
    from fairdomain_hf.data.export import export_dataset
    from fairdomain_hf.tables.groups import columns_of

    dataset = load_dataset(arguments.path or arguments.data or "", task=arguments.task, **loader_keywords(arguments))
    attributes = columns_of(parse_names(arguments.attributes))
    columns = export_dataset(dataset, arguments.output_dir, attributes, arguments.text)
    print(f"Wrote {sum(dataset.num_rows.values())} rows to {arguments.output_dir}, with {', '.join(columns)}.")
    facts = describe(dataset)
    if left_out := [name for name in facts.attributes if name not in attributes]:
        print(f"Left out, unless named with --attributes: {', '.join(left_out)}.")
    if facts.licence:
        print(f"The data's licence is {facts.licence}. Check that it lets you share this copy before you do.")


def _simulate(arguments: argparse.Namespace) -> None:
    from fairdomain_hf.data.simulator import Cohort
    from fairdomain_hf.data.simulator.writing import write_cohort

    settings = {name: getattr(arguments, name) for name in ("patients", "size", "disparity", "seed")}
    cohort = Cohort(**{name: value for name, value in settings.items() if value is not None})
    write_cohort(cohort, arguments.output_dir, arguments.layout)
    print(f"Wrote {cohort} to {arguments.output_dir}, in the {arguments.layout} layout.")
