"""Recognise a dataset's layout from its files."""

import os
from pathlib import Path

from fairdomain_hf.data.cases import Layout, LoadOptions
from fairdomain_hf.data.layouts.dicom_folder import DicomFolderLayout
from fairdomain_hf.data.layouts.exported import ExportedLayout
from fairdomain_hf.data.layouts.harvard import HarvardLayout
from fairdomain_hf.data.layouts.harvard_release import find_release
from fairdomain_hf.data.layouts.lvit import LvitLayout, lvit_roots
from fairdomain_hf.data.layouts.metadata import MetadataLayout
from fairdomain_hf.data.layouts.simulated import SimulatedLayout
from fairdomain_hf.data.manifest import MANIFEST, apply_manifest
from fairdomain_hf.data.reader import TABLE_NAMES
from fairdomain_hf.data.sources import download, hub_id, unpack
from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.images.dicom import DicomFile
from fairdomain_hf.images.folders import list_files
from fairdomain_hf.images.formats import format_of, is_image
from fairdomain_hf.settings import flag_of
from fairdomain_hf.tables.rows import TABLE_SUFFIXES


def open_layout(source: str, options: LoadOptions) -> Layout:
    layout = _recognise(source, options)
    for name in ("columns", "ids_within", "split_lists", "race_coding"):
        if getattr(options, name) and name not in layout.own_options:
            raise InputError(f"{flag_of(name)} does not apply to {source} ({layout.name}). Leave it out.")
    return layout


def _recognise(source: str, options: LoadOptions) -> Layout:
    if source.partition(":")[0] == "simulated":
        return SimulatedLayout(source, options)
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        return _in_folder(source, path, options)
    if os.path.isfile(path):
        if path.suffix.lower() == ".zip" and not path.name.lower().endswith(TABLE_SUFFIXES):
            return _in_folder(source, unpack(path), options, foreign=True, archive=path)
        return _with_manifest(MetadataLayout(path, options), path.parent)
    if repository := hub_id(source):
        return _in_folder(repository, download(repository, options.task), options, foreign=True)
    raise InputError(f"{source} does not exist. Give a folder, a table, a zip, a Hub dataset id, or `simulated`.")


def _in_folder(
    source: str, root: Path, options: LoadOptions, foreign: bool = False, archive: Path | None = None
) -> Layout:
    """`foreign` folders came from a zip or the Hub, so their tables may not point at the user's other files."""
    files = [root / TABLE_NAMES[0]] if (root / TABLE_NAMES[0]).is_file() else list_files(root)
    if tables := [file for file in files if file.name.lower() in TABLE_NAMES]:
        table = _only(source, [file for file in tables if file.parent == root] or tables)
        return _with_manifest(MetadataLayout(table, options, inside=root if foreign else None), table.parent)
    exports = {file.parent.parent for file in files if file.suffix == ".parquet"}
    if exports := {folder for folder in exports if folder / MANIFEST in files}:
        folder = _only(source, sorted(exports))
        return _with_manifest(ExportedLayout(source, folder, options), folder)
    if roots := lvit_roots(files):
        return LvitLayout(source, _only(source, roots), files, options)
    if release := find_release(root, files, options.task, archive):
        return _with_manifest(HarvardLayout(source, release, options), *release.surroundings)
    if any(format_of(file) is DicomFile for file in filter(is_image, files)):
        return DicomFolderLayout(source, root, files, options)
    found = sorted({file.relative_to(root).parts[0] for file in files})
    raise InputError(
        f"{source} is in no known layout: it has no metadata.csv, DICOM files, Harvard .npz files, LViT Train_Folder "
        f"or export. It holds {listed(found or ['nothing'], 8)}. "
        "Add a metadata.csv with a file_name column, or give the path of your own table."
    )


def _only(source: str, candidates: list[Path]) -> Path:
    if len(candidates) > 1:
        raise InputError(f"{source} holds several datasets. Give one of: {listed(map(str, candidates), 8)}.")
    return candidates[0]


def _with_manifest(layout: Layout, *folders: Path) -> Layout:
    if manifests := [folder / MANIFEST for folder in folders if (folder / MANIFEST).is_file()]:
        apply_manifest(manifests[0], layout)
    return layout
