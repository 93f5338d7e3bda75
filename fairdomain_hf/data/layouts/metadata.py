"""A table with a row for each image or volume: `metadata.csv`."""

import os
from pathlib import Path, PureWindowsPath

from fairdomain_hf.data.cases import Case, LoadOptions, Problems
from fairdomain_hf.data.encoding import PLAIN_SUFFIXES
from fairdomain_hf.data.layouts.table import TableLayout
from fairdomain_hf.data.reader import named_files
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import source_files
from fairdomain_hf.images.input_rule import VOXELS
from fairdomain_hf.images.voxels import channel_files
from fairdomain_hf.scoring.cases.worklist import is_worklist, with_plan
from fairdomain_hf.tables.rows import read_table


class MetadataLayout(TableLayout):
    name = "metadata.csv"
    threadsafe = True

    def __init__(self, path: Path, options: LoadOptions, inside: Path | None = None) -> None:
        """With `inside`, the table may name only files in that folder."""
        table = read_table(path, options.columns)
        self._planned = None
        if is_worklist(table) and not inside:
            table = with_plan(table)
            self._planned = table.to_csv()
        wanted = table if options.reads_masks else table.drop(columns="mask_file_name", errors="ignore")
        self._folder, self._paths = path.parent, named_files(wanted, path.parent)
        super().__init__(str(path), table, options)
        self.path = path
        self._inside = inside
        self._first_rows: dict[tuple[str, ...], object] = {}

    def files(self) -> list[Path]:
        files = [self.path]
        for path in self._paths.values():
            files.append(path)
            if path.suffix.lower() not in PLAIN_SUFFIXES and self._is_within(path):
                with Problems().noting():  # It is reported when its case is read.
                    files += source_files(path) if os.path.exists(path) else []
                    files += channel_files(path)[1:] if self.grey_scaling.startswith(VOXELS) else []
        return files

    def content(self) -> object:
        return self.name, self._planned

    def _image_files(self) -> list[Path | None]:
        paths = map(self._paths.get, self.table["file_name"])
        return [path if path and self._is_within(path) else None for path in paths]

    def _case(self, where: str, number: object, row: dict[str, str], problems: Problems) -> Case:
        if (first := self._first_rows.setdefault(tuple(row.values()), number)) != number:
            problems.add(f"{where} repeats row {first}, so its image would count twice. Remove it.")
        mask = None
        with problems.noting(where):
            mask = self._existing(row["mask_file_name"], "mask") if row["mask_file_name"] else None
        image = self._existing(row["file_name"], "image")
        return self._file_case(where, os.path.relpath(image, self._folder).replace(os.sep, "/"), image, mask)

    def _is_within(self, path: Path) -> bool:
        return not self._inside or Path(os.path.abspath(path)).is_relative_to(os.path.abspath(self._inside))

    def _existing(self, cell: str, kind: str) -> Path:
        if cell not in self._paths:
            raise InputError("file_name is empty. Name the image, or remove the row.")
        path = self._paths[cell]
        if not self._is_within(path):
            raise InputError(f"the {kind} {cell} lies outside the dataset. Get it from a source that you trust.")
        if not os.path.isfile(path) and not os.path.isdir(path):
            elsewhere = "is on another computer's drive" if PureWindowsPath(cell).drive else f"is not at {path}"
            raise InputError(f"the {kind} {cell} {elsewhere}. Write its path relative to the table.")
        return path
