"""A file format is one entry in one table, and every command then reads it."""

import json

import numpy as np
import pytest

from fairdomain_hf import InputError, audit, load_dataset, predict
from fairdomain_hf.images import Geometry, formats, read_mask
from fairdomain_hf.images.image_file import ImageFile
from tests.data.helpers import disc, write_csv
from tests.inference.stock import thresholding


class JsonGrid(ImageFile):
    suffixes = (".grid.json",)

    def __init__(self, path):
        super().__init__(path)
        self._content = json.loads(path.read_text())
        self.geometry = Geometry(path, self.values().shape, (*self._content["steps"], 1))

    def values(self):
        return np.array(self._content["rows"], np.uint8).T[..., None]


def write_grid(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"rows": rows.tolist(), "steps": [0.5, 0.25]}))


def test_a_registered_format_is_read_as_an_image_and_as_a_mask(tmp_path, monkeypatch):
    bright = [(disc((8, 8), -shift) > 0).astype(np.uint8) for shift in (1, 2)]
    rows = [{"file_name": f"images/{case}.grid.json", "mask_file_name": f"labels/{case}.grid.json"} for case in "ab"]
    for row, mask in zip(rows, bright, strict=True):
        write_grid(tmp_path / row["file_name"], 255 * mask)
        write_grid(tmp_path / row["mask_file_name"], bright[0])
    table = write_csv(tmp_path / "cases.csv", [row | {"split": "test"} for row in rows])
    with pytest.raises(InputError, match="is not a PNG"):
        load_dataset(table)
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, JsonGrid])

    loaded = load_dataset(table)["test"][1]
    assert np.array_equal(loaded["image"], 255 * bright[1]) and np.array_equal(loaded["mask"], bright[0])
    assert loaded["spacing"] == [0.25, 0.5]

    predicted = predict(thresholding(), tmp_path / "images", tmp_path / "out").table
    assert list(predicted["prediction_file_name"]) == ["masks/a.png", "masks/b.png"]
    assert np.array_equal(read_mask(tmp_path / "out/masks/b.png"), bright[1])

    folders = {"references": tmp_path / "labels", "predictions": tmp_path / "out/masks"}
    cases = audit(write_csv(tmp_path / "ids.csv", [{"case": "a"}, {"case": "b"}]), resamples=100, **folders).cases
    assert list(cases.filter(like="dice:").iloc[:, 0]) == pytest.approx([1, 6 / 7])  # 7 columns wide, 1 apart
