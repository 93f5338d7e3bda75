"""QaTa-COV19 and MosMedData+ as LViT arranges them: a folder for each split, with `img`, `labelcol` and a sheet."""

from filecmp import cmp
from functools import partial
from pathlib import Path, PureWindowsPath

from fairdomain_hf.data.cases import Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.prompt_table import first_column
from fairdomain_hf.images import MaskCoding, read_image, read_mask
from fairdomain_hf.tables.cells import locate
from fairdomain_hf.tables.rows import read_table

_SPLIT_FOLDERS = {"train_folder": "train", "val_folder": "validation", "test_folder": "test"}
_SHEET_SUFFIXES = (".xlsx", ".csv")


def lvit_roots(files: list[Path]) -> list[Path]:
    images = {file.parent for file in files if file.parent.name == "img"}
    return sorted({folder.parent.parent for folder in images if folder.parent.name.lower() in _SPLIT_FOLDERS})


class LvitLayout(Layout):
    name = "LViT"
    published = threadsafe = True
    coding = MaskCoding.parse("0=background,1..255=lesion")  # MosMedData+ has a few stray grey values.

    def __init__(self, source: str, root: Path, files: list[Path], options: LoadOptions) -> None:
        super().__init__(source, options)
        self.root = root
        self._files = [file for file in files if file.is_relative_to(root)]
        self._sheets = [file for file in self._files if file.suffix.lower() in _SHEET_SUFFIXES]

    def files(self) -> list[Path]:
        return self._files

    def cases(self, problems: Problems) -> list[Case]:
        prompts = {sheet: _prompts(sheet, problems) for sheet in self._sheets if "text" in sheet.stem.lower()}
        held_out = {
            _subject(name)
            for sheet in self._sheets
            if sheet.stem.lower() == "val_id"
            for name in first_column(read_table(sheet), ("image",))
        }
        in_validation = {_subject(image.name) for image in self._pictures("val_folder", "img")}
        cases = []
        for folder, split in _SPLIT_FOLDERS.items():
            masks: dict[str, Path] = {}
            for mask in self._pictures(folder, "labelcol"):
                if (first := masks.setdefault(_subject(mask.name), mask)) != mask and not cmp(
                    first, mask, shallow=False
                ):
                    problems.add(f"{mask}: its image has another mask, {first.name}. Keep one.")
            texts: dict[str, str] = {}
            # QaTa keeps one sheet for training and validation, so other folders' sheets fill in for a folder's own.
            for sheet in sorted(prompts, key=lambda sheet: sheet.parent.name.lower() == folder):
                if sheet.parent.name.lower() not in _SPLIT_FOLDERS.keys() - {folder} or split in _splits_named(sheet):
                    texts |= prompts[sheet]
            for image in self._pictures(folder, "img"):
                subject = _subject(image.name)
                moved = split == "train" and subject in held_out
                if moved and subject in in_validation:
                    continue
                if subject not in masks:
                    problems.add(f"{image}: labelcol has no {image.name} or mask_{image.name}. Add the mask.")
                    continue
                cases.append(
                    Case(
                        where=str(image),
                        file_name=image.relative_to(self.root).as_posix(),
                        read_image=partial(read_image, image, self.grey_scaling),
                        read_file=image.read_bytes,
                        may_be_deep=True,
                        read_mask=partial(read_mask, masks[subject]),
                        split="validation" if moved else split,
                        text=texts.get(subject, ""),
                    )
                )
        return cases

    def _pictures(self, split_folder: str, kind: str) -> list[Path]:
        return [file for file in self._files if file.parent.name == kind and file.parts[-3].lower() == split_folder]


def _subject(name: str) -> str:
    """What an image, its mask and its row in a sheet have in common."""
    return PureWindowsPath(name).stem.removeprefix("mask_")


def _splits_named(sheet: Path) -> list[str]:
    words = sheet.stem.lower().split("_")
    return [split for folder, split in _SPLIT_FOLDERS.items() if folder.removesuffix("_folder") in words]


def _prompts(sheet: Path, problems: Problems) -> dict[str, str]:
    prompts: dict[str, str] = {}
    with problems.noting():
        table = read_table(sheet)
        names, texts = first_column(table, ("image",)), first_column(table, ("description", "text"))
        for row, name, text in zip(table.index, names, texts, strict=True):
            if name and prompts.setdefault(_subject(name), text) != text:
                problems.add(f"{locate(table, row)}: {name} has another description above. Keep one row for it.")
    return prompts
