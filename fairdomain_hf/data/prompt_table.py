"""Join prompts onto cases from a table of their own."""

from collections import defaultdict
from pathlib import PurePosixPath

import pandas as pd

from fairdomain_hf.data.cases import Case
from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import locate
from fairdomain_hf.tables.domains import domain_key
from fairdomain_hf.tables.rows import read_table

_NAME_COLUMNS = ("file_name", "image")
_TEXT_COLUMNS = ("text", "prompt", "description", "note", "gpt4_summary")


def join_prompts(cases: list[Case], path: str) -> None:
    """Rows name a case by its file, with or without folders and suffix. Cases without a row keep their text."""
    table = read_table(path)
    names, texts = first_column(table, _NAME_COLUMNS), first_column(table, _TEXT_COLUMNS)
    by_name = defaultdict(list)
    for case in cases:
        file = PurePosixPath(case.file_name)
        for name in {str(file), file.name, file.stem}:
            by_name[name].append(case)
    joined: set[int] = set()
    for row, name, text in zip(table.index, names, texts, strict=True):
        domain = domain_key(table.at[row, "domain"]) if "domain" in table else ""
        named = by_name.get(str(PurePosixPath(name.replace("\\", "/"))), [])
        named = [case for case in named if domain in ("", domain_key(case.domain))]
        if _is_ambiguous(named):
            files = " and ".join(sorted({case.file_name for case in named})[:2])
            raise InputError(f"{locate(table, row)}: {name} could be {files}. Write its folder too.")
        for case in named if text else []:
            if id(case) in joined and case.text != text:
                raise InputError(f"{locate(table, row)}: {name} has another prompt above. Keep one row for it.")
            case.text = text
            joined.add(id(case))
    if cases and not joined:
        raise InputError(f"{path}: no row gives a prompt for a file of this dataset, such as {cases[0].file_name}.")


def _is_ambiguous(named: list[Case]) -> bool:
    """Several files may share a name only if they show one patient, once in each domain."""
    files = {case.file_name for case in named}
    patients, domains = {case.patient_id for case in named}, {case.domain for case in named}
    return len(files) > 1 and (len(patients) > 1 or len(domains) < len(files))


def first_column(table: pd.DataFrame, names: tuple[str, ...]) -> pd.Series:
    for name in names:
        if name in table:
            return table[name]
    raise InputError(f"{locate(table)}: there is no column {' or '.join(names)}. The columns are: {', '.join(table)}.")
