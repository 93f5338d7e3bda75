"""A folder of DICOM files with no table, as an archive exports it."""

from pathlib import Path

import pandas as pd

from fairdomain_hf.data.cases import Case, LoadOptions, Problems
from fairdomain_hf.data.layouts.table import KNOWN_COLUMNS, TableLayout
from fairdomain_hf.data.reader import images_below
from fairdomain_hf.tasks import task_named


class DicomFolderLayout(TableLayout):
    name = "DICOM folder"
    threadsafe = True
    own_options = ()

    def __init__(self, source: str, root: Path, files: list[Path], options: LoadOptions) -> None:
        super().__init__(source, pd.DataFrame(), options)
        self._root, self._files = root, files

    def files(self) -> list[Path]:
        return self._files

    def cases(self, problems: Problems) -> list[Case]:
        series = not self.options.task or task_named(self.options.task).takes_volumes
        images, self.notes = images_below(self._root, series)
        names = [path.relative_to(self._root).as_posix() for path in images]
        self.table = pd.DataFrame({"file_name": names}, range(1, len(names) + 1))
        self.table = self.table.reindex(columns=KNOWN_COLUMNS, fill_value="")
        self.table.attrs["path"] = self.source
        return super().cases(problems)

    def _image_files(self) -> list[Path | None]:
        return [self._root / name for name in self.table["file_name"]]

    def _case(self, where: str, number: object, row: dict[str, str], problems: Problems) -> Case:
        return self._file_case(where, row["file_name"], self._root / row["file_name"], None)
