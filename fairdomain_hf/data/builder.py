"""Turn any layout into cached rows of a `datasets.DatasetDict`."""

import hashlib
import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable
from tqdm.auto import tqdm

from fairdomain_hf import __version__
from fairdomain_hf.data.cache import CURE, cache_folder, stamp
from fairdomain_hf.data.cases import SPLITS, Case, Layout, Problems
from fairdomain_hf.data.catalogue import Catalogue
from fairdomain_hf.data.encoding import as_bitmap, encoded_mask
from fairdomain_hf.data.facts import SLICE_COLUMNS, VOXELS_COLUMN
from fairdomain_hf.data.pixels import Pixels
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_json, write_once
from fairdomain_hf.images.input_rule import InputRule
from fairdomain_hf.tables.labels import label_name

# Raise it when the same files should give other rows, so that no older cache is used.
_ROWS_VERSION = 3
_SUMMARY = "summary.json"
_BATCH_BYTES = 16_000_000

Row = dict[str, Any]


def build(layout: Layout) -> datasets.DatasetDict:
    """A layout's rows, from the cache if none of its files has changed."""
    files = [*layout.files(), *(file for file in (layout.options.prompts, layout.manifest) if file)]
    options = asdict(layout.options) | {"grey_scaling": layout.grey_scaling}  # Naming the default changes nothing.
    folder = cache_folder() / f"rows-{stamp(files, __version__, _ROWS_VERSION, layout.content(), options)}"
    write_once(folder, lambda scratch: _write_rows(Catalogue(layout, stop_early=True), scratch), CURE)
    summary = read_json(folder / _SUMMARY)
    if repeats := summary["repeats"]:
        if layout.options.task and not layout.published:
            Problems(map(InputError, repeats)).stop()
        warnings.warn(f"{len(repeats)} images are in two splits, which inflates scores. {repeats[0]}", stacklevel=4)
    splits = {}
    for split, fingerprint in summary["hashes"].items():
        info = datasets.DatasetInfo(description=summary["facts"], license=layout.licence)
        table = MemoryMappedTable.from_file(str(folder / f"{split}.arrow"))
        splits[split] = datasets.Dataset(table, info=info, split=datasets.NamedSplit(split), fingerprint=fingerprint)
    return datasets.DatasetDict(splits)


def holds_our_pixels(rows: datasets.Dataset) -> bool:
    """Whether a dataset still reads from the files that `build` wrote, as it does after `filter` or `select`."""
    files = [Path(block.path) for block in _blocks(rows.data) if isinstance(block, MemoryMappedTable)]
    pictures = [block for block in _blocks(rows.data) if {"image", "mask"} & set(block.column_names)]
    ours = all(file.stem in SPLITS and (file.parent / _SUMMARY).is_file() for file in files)
    return ours and all(isinstance(block, MemoryMappedTable) for block in pictures)


def _blocks(table: Any) -> list[Any]:
    return [block for row in getattr(table, "blocks", [[table]]) for block in row]


def _write_rows(catalogue: Catalogue, folder: Path) -> None:
    schema, facts, hashes = _features(catalogue).arrow_schema, catalogue.facts(), {}
    indices = {label_name(name): index for index, name in enumerate(facts.label_classes)}
    with tqdm(total=len(catalogue.cases), desc="Loading", unit=" files", disable=None, leave=False) as progress:
        for split in SPLITS:
            if not (cases := [case for case in catalogue.cases if case.split == split]):
                continue
            digest = hashlib.sha256(json.dumps([facts.mask_classes, facts.label_classes]).encode())
            batch: list[Row] = []
            held = 0
            with open(folder / f"{split}.arrow", "wb") as file, pa.ipc.new_stream(file, schema) as writer:
                for case, pixels in catalogue.read(cases):
                    row = {
                        "label": case.findings if facts.multi_label else indices[case.label] if case.label else None,
                        "file_name": case.file_name,
                        "patient_id": case.patient_id,
                        "domain": case.domain,
                        "text": case.text,
                        "spacing": case.spacing and list(case.spacing),
                        **{column: case.columns.get(column, "") for column in catalogue.columns},
                        **dict(zip(SLICE_COLUMNS, case.slice or (), strict=False)),
                    }
                    # Pixels are hashed before encoding, which may differ between versions of zlib.
                    digest.update(json.dumps([row, pixels.image_hash], sort_keys=True).encode())
                    digest.update(b"" if pixels.mask is None else pixels.mask.data)
                    voxels = b"" if pixels.voxels is None else pixels.voxels.to_bytes()
                    digest.update(voxels)
                    held += len(voxels)
                    for each in _with_pictures(row, case, pixels, voxels):
                        batch.append(each)
                        if (held := held + len(each["image"]["bytes"])) > _BATCH_BYTES:
                            writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))
                            batch, held = [], 0
                    progress.update()
                if batch:
                    writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))
            hashes[split] = digest.hexdigest()[:32]
    summary = {"facts": catalogue.facts().to_json(), "hashes": hashes, "repeats": catalogue.repeats}
    (folder / _SUMMARY).write_text(json.dumps(summary))


def _with_pictures(row: Row, case: Case, pixels: Pixels, voxels: bytes) -> Iterator[Row]:
    """An image's row, or a row for each slice of a volume."""

    def pictures(image: bytes, mask: Any) -> Row:
        return {"image": {"bytes": image}, "mask": None if mask is None else {"bytes": encoded_mask(mask)}}

    if not case.is_volume:
        yield row | pictures(pixels.file or as_bitmap(pixels.image), pixels.mask)
        return
    between, within = (case.spacing[0], list(case.spacing[1:])) if case.spacing else (None, None)
    for number, image in enumerate(pixels.image):
        place: Row = {"spacing": within, "slice": number, "slices": len(pixels.image), "slice_spacing": between}
        place[VOXELS_COLUMN] = None if number else voxels
        yield row | place | pictures(as_bitmap(image), None if pixels.mask is None else pixels.mask[number])


def label_feature(names: list[str], multi_label: bool) -> Any:
    if multi_label:
        return datasets.List(datasets.Value("float32"))
    return datasets.ClassLabel(names=names) if names else datasets.Value("int64")


def _features(catalogue: Catalogue) -> datasets.Features:
    text, whole = datasets.Value("string"), datasets.Value("int64")
    slices = dict(zip(SLICE_COLUMNS, (whole, whole, datasets.Value("float64")), strict=True))
    has_voxels = InputRule.named(catalogue.layout.grey_scaling).channels and all(case.path for case in catalogue.cases)
    return datasets.Features(
        {
            "image": datasets.Image(),
            "mask": datasets.Image(),
            "label": label_feature(catalogue.label_classes, catalogue.layout.multi_label),
            **dict.fromkeys(("file_name", "patient_id", "domain", "text"), text),
            "spacing": datasets.List(datasets.Value("float64")),
            **(slices if catalogue.volumes else {}),
            **({VOXELS_COLUMN: datasets.Value("large_binary")} if has_voxels else {}),
            **dict.fromkeys(catalogue.columns, text),
        }
    )
