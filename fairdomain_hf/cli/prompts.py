"""`fairdomain prompts`: write counterfactual prompts for a person to review, or check the reviewed file."""

import argparse
from dataclasses import fields
from pathlib import Path

from fairdomain_hf.data.options import LoaderOptions, loader_keywords
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_folder
from fairdomain_hf.prompts.candidate import ranked
from fairdomain_hf.prompts.settings import SRCPSettings
from fairdomain_hf.settings import add_settings

REVIEW_FILE = "rewrites.csv"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="fairdomain prompts", description=__doc__.partition(": ")[2])
    parser.add_argument("table", help="a table with a text column, or a folder, zip, Hub dataset id or `simulated`")
    parser.add_argument("--output-dir", help=f"a new folder for {REVIEW_FILE}; not needed with --reviewed")
    add_settings(parser.add_argument_group("rewriting"), SRCPSettings)
    add_settings(parser.add_argument_group("reading the data"), LoaderOptions)
    arguments = parser.parse_args(argv)
    given = vars(arguments)
    settings = SRCPSettings(**{entry.name: given[entry.name] for entry in fields(SRCPSettings) if entry.name in given})
    if bool(settings.reviewed) == bool(arguments.output_dir):
        raise InputError("Give either --output-dir, to write rewrites, or --reviewed, to check a reviewed file.")

    from fairdomain_hf.prompts import candidates, counterfactuals, describe_yield
    from fairdomain_hf.prompts.review import write_review

    prompts = _read_prompts(arguments)
    if settings.reviewed:
        print(describe_yield(counterfactuals(prompts, settings), settings))
        return

    with write_folder(arguments.output_dir, private=True) as folder:
        found = candidates(prompts, settings)
        write_review(folder / REVIEW_FILE, prompts, found, settings)
    print(describe_yield([[one.text for one in ranked(tried, settings.diversity_weight)] for tried in found], settings))
    path = Path(arguments.output_dir) / REVIEW_FILE
    print(f"Wrote {path}, which holds the notes. Edit its `use` and `rewrite` columns, then train with --reviewed.")


def _read_prompts(arguments: argparse.Namespace) -> list[str]:
    """The distinct prompts. A table is read alone, so that its images need not be at hand."""
    from fairdomain_hf.data.loading import load_dataset
    from fairdomain_hf.prompts.review import prompt_id
    from fairdomain_hf.tables.rows import read_table

    options, path = loader_keywords(arguments), Path(arguments.table).expanduser()
    if path.is_file() and path.suffix.lower() != ".zip" and not options["prompts"]:
        texts = list(read_table(path, options["columns"]).get("text", []))
    else:
        splits = load_dataset(arguments.table, **options).values()
        texts = [text for split in splits if "text" in split.column_names for text in split["text"]]
    distinct = {prompt_id(text): text for text in texts if text}
    if not distinct:
        raise InputError(
            f"{arguments.table} has no prompts. They stand in a column `text`, in the column that --columns text=NAME "
            "names, or in a table joined with --prompts."
        )
    return list(distinct.values())
