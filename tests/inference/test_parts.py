"""A long `predict`: stopped and repeated, and shared among processes."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset
from PIL import Image

from fairdomain_hf import InputError, predict
from fairdomain_hf.images import read_mask
from fairdomain_hf.inference.prediction import parts
from fairdomain_hf.inference.prediction.job import Job
from tests.inference.stock import thresholding

ROWS = [1, 2, 3, 4, 5, 6, 7, 1, 2, 3]


def picture(bright_rows):
    return np.uint8(255) * (np.arange(8) < bright_rows).astype(np.uint8)[:, None].repeat(8, 1)


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """Ten files in parts of four. The model draws their bright rows."""
    monkeypatch.setattr(parts, "PICTURES", 4)
    (folder := tmp_path / "scans").mkdir()
    for number, rows in enumerate(ROWS):
        Image.fromarray(picture(rows)).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def read(monkeypatch):
    """The rows that were read. The first time that row 9 is, the user presses Ctrl+C."""
    rows, original, stops = [], Job._read, [9]

    def watched(self, row):
        if row in stops:
            stops.clear()
            rows.clear()
            raise KeyboardInterrupt
        rows.append(row)
        return original(self, row)

    monkeypatch.setattr(Job, "_read", watched)
    return rows


def stopped(inputs, folder, **flags):
    with pytest.raises(KeyboardInterrupt):
        predict(thresholding(), inputs, folder, **flags)
    assert not folder.exists()


def test_parts_are_whole_batches_of_pictures_or_end_with_a_volume():
    assert parts.cut([False] * 300) == [range(128), range(128, 256), range(256, 300)]
    assert parts.cut([True, False, True, True]) == [range(1), range(1, 3), range(3, 4)]


def test_a_stopped_job_reads_only_what_is_left_and_gives_the_same_files(scans, read, tmp_path):
    (scans / "2.png").write_bytes(b"damaged")
    stopped(scans, tmp_path / "again", looks=2)
    again = predict(thresholding(), scans, tmp_path / "again", looks=2, batch_size=1)
    assert sorted(read) == [8, 9]
    assert list(again.table["size:spot"] * 8) == ROWS[:2] + ROWS[3:] and len(again.unreadable) == 1
    assert (read_mask(tmp_path / "again/masks/4.png") == picture(5) // 255).all()
    predict(thresholding(), scans, tmp_path / "whole", looks=2, batch_size=1)
    for name in ("predictions.csv", "unreadable.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["again", "scans", "whole"]


def test_only_the_part_of_a_changed_file_is_predicted_anew(scans, read, tmp_path):
    stopped(scans, tmp_path / "out")
    Image.fromarray(picture(7)).save(scans / "0.png")
    assert list(predict(thresholding(), scans, tmp_path / "out").table["size:spot"] * 8) == [7, *ROWS[1:]]
    assert sorted(read) == [0, 1, 2, 3, 8, 9]


@pytest.mark.parametrize("kind", [list, lambda arrays: Dataset.from_dict({"image": [*map(Image.fromarray, arrays)]})])
def test_other_images_in_memory_do_not_get_a_stopped_jobs_results(kind, scans, read, tmp_path):
    stopped(kind([picture(rows) for rows in ROWS]), tmp_path / "out")
    table = predict(thresholding(), kind([picture(rows) for rows in ROWS[::-1]]), tmp_path / "out").table
    assert list(table["size:spot"] * 8) == ROWS[::-1]


@pytest.mark.parametrize("change", ["weights", "processor", "flags"])
def test_another_model_or_flag_begins_anew(change, scans, read, tmp_path):
    stopped(scans, tmp_path / "out")
    model = thresholding()
    if change == "weights":
        next(model.parameters()).data *= 2
    processor = model.usual_processor().replace(grey_scaling="deep-window:150,100") if change == "processor" else None
    predict(model, scans, tmp_path / "out", processor, outlines=change == "flags")
    assert sorted(read) == [*range(10)]


def test_a_late_process_gets_the_table_of_its_own_job_and_no_other(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    first = predict(thresholding(), scans, tmp_path / "out")
    monkeypatch.setenv("RANK", "1")
    pd.testing.assert_frame_equal(
        predict(thresholding(), scans, tmp_path / "out").table, first.table, check_dtype=False
    )
    with pytest.raises(InputError, match="not an empty folder"):
        predict(thresholding(), scans / "0.png", tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["out", "scans"]


def test_each_process_begins_with_its_own_parts(scans, read, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    stopped(scans, tmp_path / "out")
    monkeypatch.setenv("RANK", "0")
    predict(thresholding(), scans, tmp_path / "out")
    assert sorted(read) == [0, 1, 2, 3, 8, 9]


def test_two_launched_processes_give_the_table_of_one(saved_model, table, tmp_path):
    pd.concat([table] * 8).head(300).to_csv(tmp_path / "long.csv", index=False)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command = ["-m", "fairdomain_hf", "predict", saved_model("classifier"), "long.csv", "--output-dir", "two"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = subprocess.run([*launch, *rendezvous, *command], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout.count("Predicted 300 images")) == (0, 1), done.stderr
    one = predict(saved_model("classifier"), tmp_path / "long.csv", tmp_path / "one").table
    assert np.allclose(pd.read_csv(tmp_path / "two/predictions.csv")["score:glaucoma"], one["score:glaucoma"])
    assert sorted(os.listdir(tmp_path)) == ["long.csv", "one", "two"]


def test_a_try_while_the_images_are_out_of_reach_loses_no_part(scans, read, tmp_path):
    rows = pd.DataFrame({"file_name": sorted(scans.iterdir())})
    stopped(rows, tmp_path / "out")
    scans.rename(tmp_path / "away")
    with pytest.raises(InputError, match="No image could be read"):
        predict(thresholding(), rows, tmp_path / "out")
    (tmp_path / "away").rename(scans)
    read.clear()
    assert len(predict(thresholding(), rows, tmp_path / "out").table) == 10 and sorted(read) == [8, 9]


def test_an_error_late_in_a_job_loses_no_part(scans, tmp_path, monkeypatch):
    original, rows = Job._read, []

    def watched(self, row):
        rows.append(row)
        if len(rows) == 5:
            (tmp_path / "out").mkdir()
            (tmp_path / "out/.DS_Store").touch()
        return original(self, row)

    monkeypatch.setattr(Job, "_read", watched)
    with pytest.raises(InputError, match="not an empty folder"):
        predict(thresholding(), scans, tmp_path / "out")
    (tmp_path / "out/.DS_Store").unlink()
    assert len(predict(thresholding(), scans, tmp_path / "out").table) == 10 and sorted(rows) == [*range(10)]
