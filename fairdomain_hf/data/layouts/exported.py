"""What `fairdomain data export` wrote: Parquet files under `data/`, and a manifest."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
from PIL import Image

from fairdomain_hf.data.cases import SPLITS, Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.facts import SLICE_COLUMNS
from fairdomain_hf.images import FORMAT_1_SCALING, read_image
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.images.picture_files import decode_pillow
from fairdomain_hf.tables.domains import ONE_DOMAIN
from fairdomain_hf.tables.labels import label_name

Group = Callable[[Path, int], pyarrow.Table]


class ExportedLayout(Layout):
    name = "export"
    volumes = False

    def __init__(self, source: str, folder: Path, options: LoadOptions) -> None:
        super().__init__(source, options)
        self.grey_scaling = FORMAT_1_SCALING  # unless the manifest names another
        self.shards = {split: sorted(folder.glob(f"data/{split}-*-of-*.parquet")) for split in SPLITS}

    def files(self) -> list[Path]:
        return [shard for shards in self.shards.values() for shard in shards]

    def cases(self, problems: Problems) -> list[Case]:
        read_group = lru_cache(maxsize=1)(_read_group)  # Cases are read in order, a row group at a time.
        cases: list[Case] = []
        for split, shards in self.shards.items():
            if shards and not shards[0].stem.endswith(f"-of-{len(shards):05d}"):
                problems.add(f"{shards[0]}: {len(shards)} files of this split are here. Copy the whole export.")
            before = len(cases)
            for shard in shards:
                with problems.noting(), reading(shard):
                    for case in _cases_in(shard, read_group, self.volumes):
                        number = len(cases) - before - (case.slice[0] if case.slice else 0)
                        case.split, case.file_name = split, f"{split}/{number:06d}.png"
                        cases.append(case)
        return cases


def _cases_in(shard: Path, read_group: Group, volumes: bool) -> list[Case]:
    import datasets  # slow to import, and no other layout needs it

    cases: list[Case] = []
    with pyarrow.parquet.ParquetFile(shard) as file:
        features = datasets.Features.from_arrow_schema(file.schema_arrow)
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, [name for name in features if name != "image"]).to_pylist()
            for position, row in enumerate(rows):
                where = f"{shard}, row {len(cases) + 1}"
                decode = partial(_decode, read_group, shard, group, position)
                label = row.pop("label", None)
                cases.append(
                    Case(
                        where=where,
                        file_name="",
                        read_image=partial(decode, "image"),
                        read_mask=partial(decode, "mask") if row.pop("mask", None) else None,
                        spacing=row.pop("spacing", None) or None,
                        read_file=partial(_stored, read_group, shard, group, position, "image"),
                        slice=tuple(map(row.pop, SLICE_COLUMNS)) if volumes else None,
                        label=label_name(features["label"].int2str(label)) if isinstance(label, int) else None,
                        findings=label if isinstance(label, list) else None,
                        patient_id=row.pop("patient_id", ""),
                        domain=row.pop("domain", ONE_DOMAIN),
                        text=row.pop("text", ""),
                        columns=row,
                    )
                )
    return cases


def _read_group(shard: Path, group: int) -> pyarrow.Table:
    with pyarrow.parquet.ParquetFile(shard) as file:
        return file.read_row_group(group)


def _stored(read_group: Group, shard: Path, group: int, position: int, column: str) -> bytes:
    return read_group(shard, group)[column][position]["bytes"].as_py()


def _decode(read_group: Group, shard: Path, group: int, position: int, column: str) -> np.ndarray:
    with reading(shard):
        picture = Image.open(io.BytesIO(_stored(read_group, shard, group, position, column)), formats=["PNG"])
        return read_image(picture) if column == "image" else decode_pillow(picture, shard, as_labels=True)
