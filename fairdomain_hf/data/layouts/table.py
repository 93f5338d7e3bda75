"""What layouts with a row for each image share: the reading of patients, domains, labels, splits and files."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fairdomain_hf.data.cases import Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.encoding import PLAIN_SUFFIXES
from fairdomain_hf.data.header_columns import HEADER_COLUMNS, header_columns
from fairdomain_hf.data.reader import file_case
from fairdomain_hf.data.splits import split_name
from fairdomain_hf.images import Geometry, MaskCoding, PaletteWatch, read_geometry
from fairdomain_hf.images.formats import holds_outlines
from fairdomain_hf.images.geometry import scoring_spacing
from fairdomain_hf.images.segments import Segments
from fairdomain_hf.tables.cells import MISSING, locate, read_spacings
from fairdomain_hf.tables.domains import ONE_DOMAIN, read_domains
from fairdomain_hf.tables.labels import columns_by_class, is_multi_label, label_name, read_findings
from fairdomain_hf.tables.patients import patient_column, read_patients

KNOWN_COLUMNS = ("file_name", "mask_file_name", "label", "patient_id", "domain", "split", "text", "spacing")
# Rows hold the decoded files under these names, so no attribute can have them.
_DECODED_COLUMNS = ("image", "mask")
_PLAN_COLUMNS = ("to_label", "label_chance")
# In a worklist these tell of the model that it was planned with, and would pass for the next model's.
_PREDICTED = re.compile(
    r"(score|confidence|size|prediction\w*|unfamiliar|look_distance|plan_case|plan_file_name)(:.*)?"
    r"|(threshold|probability):.*"
)


class TableLayout(Layout):
    own_options: Sequence[str] = ("columns", "ids_within")

    def __init__(self, source: str, table: pd.DataFrame, options: LoadOptions) -> None:
        super().__init__(source, options)
        self._palettes = PaletteWatch()
        self._stated_spacings: dict[str, tuple[float, float] | None] = {}  # by the row's place
        self._mask_files: list[Path] = []
        self._segments = Segments([])
        self.multi_label = options.reads_labels and is_multi_label(table)
        self.other_columns = [name for name in _PLAN_COLUMNS if name in table]
        unkept = [*KNOWN_COLUMNS, *_DECODED_COLUMNS]
        unkept += columns_by_class(table, "label").values() if self.multi_label else []
        unkept += [name for name in table if self.other_columns and _PREDICTED.fullmatch(name)]
        self.columns = [name for name in table if name not in unkept]
        self.table = table.assign(**{name: "" for name in KNOWN_COLUMNS if name not in table})
        for column in ("mask_file_name", "patient_id", "split"):
            self.table[column] = ["" if cell.lower() in MISSING else cell for cell in self.table[column]]
        if "to_label" in table:
            self.table["to_label"] = [cell.lower() for cell in table["to_label"]]
        if not options.reads_masks:
            self.table["mask_file_name"] = ""
        self.lists_masks = any(self.table["mask_file_name"])
        if self.other_columns and not any(self.table["split"]):  # Its labels are too few to set some aside.
            self.table["split"], self.split_origin = "train", "worklist"

    def cases(self, problems: Problems) -> list[Case]:
        if self.options.dicom_headers:
            self._add_header_columns()
        spacings: list[tuple[float, float] | None] = [None] * len(self.table)
        findings: list[list[float] | None] = [None] * len(self.table)
        patients = self.table["patient_id"].tolist()
        with problems.noting():
            spacings = read_spacings(self.table)
        with problems.noting():
            patients = self._patients() if self.options.link_patients or self.options.ids_within else patients
        with problems.noting():
            findings = self._findings() if self.multi_label else findings
        domains = _first_spellings(self.table["domain"], read_domains(self.table))
        named = ", ".join(dict.fromkeys(filter(None, domains)))
        cases = []
        rows = zip(self.table.to_dict("index").items(), spacings, patients, domains, findings, strict=True)
        for (number, row), spacing, patient, domain, found in rows:
            where, split = locate(self.table, number), ""
            self._stated_spacings[where] = spacing
            if named and not domain:
                problems.add(f"{where}: the domain is empty. Write one of {named} or another.")
            with problems.noting(where):
                split = split_name(row["split"])
            with problems.noting(where):
                case = self._case(where, number, row, problems)
                case.patient_id, case.domain, case.split, case.text = patient, domain or ONE_DOMAIN, split, row["text"]
                case.label, case.findings = None if self.multi_label else label_name(row["label"]), found
                case.columns = {name: row[name] for name in self.columns}
                if spacing:  # It is the step between pixels. That between slices stays the header's, if it has one.
                    case.spacing = [(case.spacing or spacing)[0], *spacing] if case.is_volume else list(spacing)
                cases.append(case)
        self._segments = Segments(self._mask_files)
        if self._segments:
            with problems.noting():
                stated = self.options.mask_values
                self.coding = MaskCoding.parse(stated) if stated else self._segments.coding()
        return cases

    def _image_files(self) -> list[Path | None]:
        """Each row's image, if it is a file that may have a header."""
        return []

    def _add_header_columns(self) -> None:
        wanted = [name for name in HEADER_COLUMNS if name != "patient_id" or self.options.link_patients]
        stated, notes = header_columns(self.table, self._image_files(), wanted)
        self.table, self.notes = self.table.assign(**stated), [*self.notes, *notes]
        self.columns += [name for name in stated if name not in KNOWN_COLUMNS]
        self.from_headers = [*self.from_headers, *stated]

    @abstractmethod
    def _case(self, where: str, number: object, row: dict[str, str], problems: Problems) -> Case:
        """A row's case, with its file name and its readers."""

    def _file_case(self, where: str, name: str, image: Path, mask: Path | None) -> Case:
        geometry = None
        if any(path and path.suffix.lower() not in PLAIN_SUFFIXES for path in (image, mask)):
            geometry = read_geometry(image)
        case = file_case(where, name, image, self.grey_scaling, bool(geometry and geometry.is_volume))
        case.spacing = geometry.spacing if geometry else None
        if geometry and mask:
            tells_more = set(geometry.spacing or [1]) == {1} and mask.suffix.lower() not in PLAIN_SUFFIXES
            tells_more = tells_more and not holds_outlines(mask)
            masks, stated = [read_geometry(mask)] if tells_more else [], self._stated_spacings.get(where)
            case.spacing = scoring_spacing(geometry, *masks, stated=stated, axes=self.options.mask_axes)
        if mask is not None:
            self._mask_files.append(mask)
            case.read_mask = partial(self._read_mask, mask, geometry)
        return case

    def _read_mask(self, path: Path, onto: Geometry | None) -> np.ndarray:
        stored = self._palettes.read_mask(path, onto, self.options.mask_axes, self.coding)
        return self._segments.renumbered(path, stored, self.coding) if self.coding else stored

    def _patients(self) -> list[str]:
        in_paths = self.options.patients_in_paths
        column, ids = patient_column(self.table, in_paths), read_patients(self.table, self.options.ids_within, in_paths)
        if column is None or (column != "patient_id" and not ids.dropna().duplicated().any()):
            return [""] * len(ids)
        self.notes = [*self.notes, *ids.attrs["notes"]]
        written = set(self.table[column])
        first = _first_spellings(self.table[column], ids)
        return [cell if each in written else each or "" for cell, each in zip(first, ids, strict=True)]

    def _findings(self) -> list[list[float] | None]:
        options = self.options
        found = read_findings(self.table, options.blank_labels, options.uncertain_labels, self.label_classes or ())
        self.label_classes = list(found.columns)
        return [None if np.isnan(row).all() else row.tolist() for row in found.to_numpy()]


def _first_spellings(cells: pd.Series, names: pd.Series) -> list[str]:
    """The cells, where those with one name are all spelled as the first of them."""
    first: dict[str, str] = {}
    return [cell and first.setdefault(name, cell) for cell, name in zip(cells, names, strict=True)]
