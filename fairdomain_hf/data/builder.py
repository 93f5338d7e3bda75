"""The `datasets` builder that turns any layout into cached rows."""

import hashlib
import io
import json
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import datasets
import numpy as np
from datasets.exceptions import DatasetGenerationError
from PIL import Image

from fairdomain_hf import __version__
from fairdomain_hf.data.cache import cache_folder, stamp
from fairdomain_hf.data.cases import SPLITS, Layout, Problems
from fairdomain_hf.data.catalogue import Catalogue
from fairdomain_hf.errors import InputError

# Raise it when the same files should give other rows, so that no older cache is used.
_ROWS_VERSION = 1


def build(layout: Layout) -> datasets.DatasetDict:
    """A layout's rows, from the cache if none of its files has changed."""
    own_files = layout.files()
    files = [*own_files, *(file for file in (layout.options.prompts, layout.manifest) if file)]
    origin = layout.name if own_files else layout.source  # However its path is spelled, a folder is cached once.
    key = stamp(files, __version__, _ROWS_VERSION, origin, asdict(layout.options))
    builder = CaseBuilder(layout, key)
    try:
        # It holds a lock, and writes to a folder that it renames only when all is there.
        builder.download_and_prepare()
    except DatasetGenerationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        if isinstance(error.__cause__, OSError):
            raise InputError(
                f"Cannot write to {cache_folder()} ({error.__cause__}). Make room, or set HF_DATASETS_CACHE."
            ) from None
        raise
    summary = json.loads(builder.info.description)
    if repeats := Problems(summary["repeats"]):
        if layout.options.task and not layout.published:
            repeats.stop()
        warnings.warn(f"{len(repeats)} images are in two splits, which inflates scores. {repeats[0]}", stacklevel=3)
    info = datasets.DatasetInfo(description=summary["facts"], features=builder.info.features, license=layout.licence)
    return datasets.DatasetDict(
        {
            name: datasets.Dataset(rows.data, info=info, split=rows.split, fingerprint=summary["hashes"][name])
            for name, rows in builder.as_dataset().items()
        }
    )


class CaseBuilder(datasets.GeneratorBasedBuilder):
    DEFAULT_WRITER_BATCH_SIZE = 16  # rows held in memory; each may be tens of megabytes

    def __init__(self, layout: Layout, key: str) -> None:
        self.layout = layout
        self._hashes: dict[str, str] = {}
        super().__init__(cache_dir=str(cache_folder()), dataset_name="rows", config_name=key)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo()

    def _split_generators(self, dl_manager: object) -> list[datasets.SplitGenerator]:
        catalogue = Catalogue(self.layout, stop_early=True)
        self.info.features = row_features(catalogue.label_classes, catalogue.columns)
        present = {case.split for case in catalogue.cases}
        return [
            datasets.SplitGenerator(datasets.Split(split), {"catalogue": catalogue, "split": split})
            for split in SPLITS
            if split in present
        ]

    def _generate_examples(self, catalogue: Catalogue, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        facts = catalogue.facts()
        digest = hashlib.sha256(json.dumps([facts.mask_classes, facts.label_classes]).encode())
        for index, case in enumerate(case for case in catalogue.cases if case.split == split):
            pixels = catalogue.read(case)
            assert pixels is not None  # The catalogue stops at an unreadable image.
            row = {
                "label": None if case.label is None else facts.label_classes.index(case.label),
                "file_name": case.file_name,
                "patient_id": case.patient_id,
                "domain": case.domain,
                "text": case.text,
                "spacing": pixels.spacing and list(pixels.spacing),
                **{column: case.columns.get(column, "") for column in catalogue.columns},
            }
            # Pixels are hashed before encoding, which may differ between versions of zlib.
            digest.update(json.dumps([row, pixels.image_hash], sort_keys=True).encode())
            digest.update(b"" if pixels.mask is None else pixels.mask.tobytes())
            yield index, {"image": as_png(pixels.image), "mask": as_png(pixels.mask), **row}
        self._hashes[split] = digest.hexdigest()[:32]
        summary = {"facts": facts.to_json(), "hashes": self._hashes, "repeats": catalogue.repeats}
        self.info.description = json.dumps(summary)


def row_features(label_classes: list[str], columns: list[str]) -> datasets.Features:
    return datasets.Features(
        {
            "image": datasets.Image(),
            "mask": datasets.Image(),
            "label": datasets.ClassLabel(names=label_classes) if label_classes else datasets.Value("int64"),
            **{name: datasets.Value("string") for name in ("file_name", "patient_id", "domain", "text")},
            "spacing": datasets.List(datasets.Value("float64")),
            **{name: datasets.Value("string") for name in columns},
        }
    )


def as_png(array: np.ndarray | None) -> dict[str, bytes | None] | None:
    """A value for `datasets.Image`: the pixels alone, with no header and no path."""
    if array is None:
        return None
    buffer = io.BytesIO()
    # On noisy scans, run-length coding is both quicker and smaller than zlib's usual search for repeats.
    Image.fromarray(array).save(buffer, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return {"bytes": buffer.getvalue(), "path": None}
