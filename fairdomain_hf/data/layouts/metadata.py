"""A table with a row for each image: `metadata.csv`."""

import os
from functools import partial
from pathlib import Path, PureWindowsPath

from fairdomain_hf.data.cases import ONE_DOMAIN, Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.splits import split_name
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import read_image, read_spacing
from fairdomain_hf.images.masks import PaletteWatch
from fairdomain_hf.tables.cells import MISSING, label_name, locate, read_spacings, resolve_path
from fairdomain_hf.tables.rows import read_table

KNOWN_COLUMNS = ("file_name", "mask_file_name", "label", "patient_id", "domain", "split", "text", "spacing")
# Rows hold the decoded files under these names, so no attribute can have them.
_DECODED_COLUMNS = ("image", "mask")


class MetadataLayout(Layout):
    name = "metadata.csv"
    own_options = ("columns",)

    def __init__(self, path: Path, options: LoadOptions, inside: Path | None = None) -> None:
        """With `inside`, the table may name only files in that folder."""
        super().__init__(str(path), options)
        self.path = path
        self._inside = inside
        self._palettes = PaletteWatch()
        self.table = read_table(path, options.columns)
        if "file_name" not in self.table:
            raise InputError(
                f"{path}: there is no column file_name. The columns are: {', '.join(self.table)}. "
                "Name the one that holds the images with --columns file_name=NAME."
            )
        self.attributes = [name for name in self.table if name not in KNOWN_COLUMNS + _DECODED_COLUMNS]
        self.table = self.table.reindex(columns=[*KNOWN_COLUMNS, *self.attributes], fill_value="")
        for column in ("mask_file_name", "patient_id", "split"):
            self.table[column] = ["" if cell.lower() in MISSING else cell for cell in self.table[column]]
        if options.task == "classification":
            self.table["mask_file_name"] = ""

    def files(self) -> list[Path]:
        cells = [*self.table["file_name"], *self.table["mask_file_name"]]
        return [self.path, *(resolve_path(self.path.parent, cell) for cell in cells if cell)]

    def cases(self, problems: Problems) -> list[Case]:
        spacings: list[tuple[float, float] | None] = [None] * len(self.table)
        with problems.noting():
            spacings = read_spacings(self.table)
        # `PA` and `pa` are one domain, spelled as it first appears.
        domains = {cell.casefold(): cell for cell in reversed(self.table["domain"].tolist()) if cell}
        cases = []
        first_rows: dict[tuple[str, ...], int] = {}
        for (number, row), spacing in zip(self.table.to_dict("index").items(), spacings, strict=True):
            where = locate(self.table, number)
            if (first := first_rows.setdefault(tuple(row.values()), number)) != number:
                problems.append(f"{where} repeats row {first}, so its image would count twice. Remove it.")
            if domains and not row["domain"]:
                problems.append(f"{where}: the domain is empty. Write one of {', '.join(domains.values())} or another.")
            with problems.noting(where):
                case = self._case(where, row, spacing, problems)
                case.domain = domains.get(row["domain"].casefold(), ONE_DOMAIN)
                cases.append(case)
        return cases

    def _case(self, where: str, row: dict[str, str], spacing: tuple[float, float] | None, problems: Problems) -> Case:
        split, mask_reader = "", None
        with problems.noting(where):
            split = split_name(row["split"])
        if row["mask_file_name"]:
            with problems.noting(where):
                mask_reader = partial(self._palettes.read_mask, self._existing(row["mask_file_name"], "mask"))
        image = self._existing(row["file_name"], "image")
        return Case(
            where=where,
            file_name=Path(os.path.relpath(image, self.path.parent)).as_posix(),
            read_image=partial(read_image, image),
            read_mask=mask_reader,
            read_spacing=partial(read_spacing, image) if spacing is None else lambda: spacing,
            label=label_name(row["label"]),
            patient_id=row["patient_id"],
            split=split,
            text=row["text"],
            columns={name: row[name] for name in self.attributes},
        )

    def _existing(self, cell: str, kind: str) -> Path:
        if not cell:
            raise InputError("file_name is empty. Name the image, or remove the row.")
        path = resolve_path(self.path.parent, cell)
        if self._inside and not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(self._inside)):
            raise InputError(f"the {kind} {cell} lies outside the dataset. Get it from a source that you trust.")
        if not os.path.isfile(path):
            elsewhere = "is on another computer's drive" if PureWindowsPath(cell).drive else f"is not at {path}"
            raise InputError(f"the {kind} {cell} {elsewhere}. Write its path relative to the table.")
        return path
