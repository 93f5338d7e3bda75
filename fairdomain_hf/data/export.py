"""Write a dataset as Parquet with a dataset card, for plain `datasets.load_dataset`."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml
from PIL import Image

from fairdomain_hf.data.encoding import as_png
from fairdomain_hf.data.facts import SLICE_COLUMNS, DatasetFacts, describe
from fairdomain_hf.data.manifest import write_manifest
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_folder
from fairdomain_hf.reports.markup import markdown_text
from fairdomain_hf.tasks import CLASSIFICATION, SEGMENTATION

_SHARD_BYTES = 500_000_000
_ROW_GROUP = 32


def export_dataset(
    dataset: datasets.DatasetDict, folder: str | os.PathLike[str], attributes: Sequence[str] = (), text: bool = False
) -> list[str]:
    """Write pixels, labels, domains and the named attributes, and return the columns written.

    File names and headers are left behind, patients get new numbers, and notes go along only if `text` is set.
    """
    facts = describe(dataset)
    if unknown := [name for name in attributes if name not in facts.attributes]:
        known = ", ".join(facts.attributes) or "none"
        raise InputError(f"There is no attribute {unknown[0]!r} to export. The attributes are: {known}.")
    present = {
        "image": True,
        "mask": bool(facts.mask_classes),
        "label": bool(facts.label_classes),
        "domain": True,
        "spacing": any(any(rows["spacing"][:]) for rows in dataset.values()),
        "text": text,
        **dict.fromkeys(SLICE_COLUMNS, facts.volumes),
    }
    columns = [name for name, wanted in present.items() if wanted] + list(attributes)
    patients = dict.fromkeys(patient for rows in dataset.values() for patient in rows["patient_id"][:])
    numbers = {patient: f"p{number:06d}" for number, patient in enumerate(patients, 1)}
    with write_folder(folder, private=True) as output:
        (output / "data").mkdir()
        for split, rows in dataset.items():
            patient_ids = [numbers[patient] for patient in rows["patient_id"][:]]
            kept = rows.select_columns(columns)
            if facts.has_patient_ids:
                kept = kept.add_column("patient_id", patient_ids)
            shards = min(math.ceil(kept.data.nbytes / _SHARD_BYTES), len(kept))
            for index in range(shards):
                path = output / "data" / f"{split}-{index:05d}-of-{shards:05d}.parquet"
                _write_shard(kept.shard(shards, index), path)
        if facts.has_patient_ids:
            columns.append("patient_id")
        (output / "README.md").write_text(_card(dataset, facts, columns), encoding="utf-8")
        ordered = facts.positive_label or facts.multi_label or len(facts.label_classes) > 2
        write_manifest(
            output,
            simulated=facts.simulated,
            licence=facts.licence,
            default_source=facts.default_source,
            default_target=facts.default_target,
            mask_classes=facts.mask_classes,
            classes_declared=facts.classes_declared,
            label_classes=facts.label_classes if ordered else None,
            **{name: getattr(facts, name) for name in ("multi_label", "volumes", "ignores_pixels", "rescaled")},
            grey_scaling=facts.grey_scaling,
        )
    return columns


def _write_shard(rows: datasets.Dataset, path: Path) -> None:
    schema = rows.features.arrow_schema
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in rows.with_format("arrow").iter(_ROW_GROUP):
            for name in {"image", "mask"} & set(batch.column_names):
                cells = [cell and _png_cell(cell["bytes"]) for cell in batch[name].to_pylist()]
                batch = batch.set_column(schema.get_field_index(name), name, pa.array(cells, schema.field(name).type))
            writer.write_table(batch.cast(schema))


def _png_cell(file: bytes) -> dict[str, bytes]:
    return {"bytes": as_png(np.asarray(Image.open(io.BytesIO(file))))}


def _card(dataset: datasets.DatasetDict, facts: DatasetFacts, columns: list[str]) -> str:
    tags = ["medical", "fairdomain-hf"]
    if facts.simulated:
        tags.append("synthetic")
    files = [{"split": str(split), "path": f"data/{split}-*.parquet"} for split in dataset]
    metadata = {
        "license": facts.licence or "unknown",
        "task_categories": [task.pipeline for task in (SEGMENTATION, CLASSIFICATION) if task.classes_in(facts)],
        "tags": tags,
        "configs": [{"config_name": "default", "data_files": files}],
    }
    meanings = {
        "image": "8-bit grey or RGB, upright",
        "mask": "class indices: " + _numbered(facts.mask_classes),
        "label": _numbered(facts.label_classes),
        "domain": "scanner or site",
        "spacing": "millimetres between rows and between columns",
        "slice": "its place in its volume, whose slices follow each other",
        "slices": "how many its volume has",
        "slice_spacing": "millimetres between slices",
        "text": "note or prompt",
        "patient_id": "a number made for this export; no patient is in two splits",
    }
    if facts.ignores_pixels:
        meanings["mask"] += "; 255 = ignore"
    if facts.multi_label:
        meanings["label"] = f"1, 0 or NaN (not labelled) for each of {meanings['label']}"
    origin = (
        "These images are simulated. They show no real person."
        if facts.simulated
        else "File names and file headers were removed. Anything burned into the pixels is still there."
    )
    licence = (
        f"The source's licence is {markdown_text(facts.licence)}, and it binds this copy." if facts.licence else ""
    )
    lines = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        f"# {'Simulated optic discs' if facts.simulated else 'Medical images'}\n",
        f"Exported by fairdomain-hf, for research use only. {origin} {licence}".strip(),
        '\nLoad it with `datasets.load_dataset("FOLDER_OR_HUB_ID")`.\n',
        "| Split | Images |\n|---|---|",
        *(f"| {split} | {len(rows)} |" for split, rows in dataset.items()),
        "\n| Column | Meaning |\n|---|---|",
        *(f"| {markdown_text(name)} | {meanings.get(name, 'attribute, as text')} |" for name in columns),
    ]
    return "\n".join(lines) + "\n"


def _numbered(names: list[str]) -> str:
    return ", ".join(f"{index} = {markdown_text(name)}" for index, name in enumerate(names))
