import multiprocessing
import os
import shutil
import signal
import stat
from pathlib import Path

import numpy as np
import pytest

from fairdomain_hf import load_dataset
from fairdomain_hf.data import builder, describe
from fairdomain_hf.data.cache import cache_folder
from tests.data.helpers import column, disc, make_folder, picture, save

FORK = multiprocessing.get_context("fork")


def fingerprint(path, **options):
    return describe(load_dataset(path, **options)).fingerprint


def fail_at_picture(patch, number, fail):
    as_png, calls = builder.encoded_mask, iter(range(1000))
    patch.setattr(builder, "encoded_mask", lambda array: fail() if next(calls) == number else as_png(array))


def test_a_second_load_decodes_nothing(tmp_path, monkeypatch):
    first = fingerprint(make_folder(tmp_path))
    fail_at_picture(monkeypatch, 0, lambda: pytest.fail("the cache was not used"))
    assert fingerprint(tmp_path) == fingerprint(tmp_path, grey_scaling="auto", columns="") == first


def test_an_edited_table_is_seen(tmp_path):
    before = fingerprint(make_folder(tmp_path, sex=list("ffff")))
    table = tmp_path / "metadata.csv"
    table.write_text(table.read_text().replace("test,f", "test,m"))
    assert column(load_dataset(tmp_path), "sex") == list("fffm") and fingerprint(tmp_path) != before


def test_a_replaced_image_is_seen_even_with_the_same_size_and_date(tmp_path):
    path = save(tmp_path / "a.bmp", picture(5))
    before, status = fingerprint(make_folder(tmp_path, 1, file_name=["a.bmp"])), path.stat()
    os.utime(save(path, picture(6)), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert np.array_equal(load_dataset(tmp_path)["test"][0]["image"], picture(6)) and fingerprint(tmp_path) != before


def test_the_fingerprint_follows_content_alone(tmp_path):
    first = fingerprint(make_folder(tmp_path / "a"))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    save(copy / "images/0.png", picture(0), compress_level=0)
    assert fingerprint(copy) == first != fingerprint(copy, mask_values="1=rim,2=cup")
    save(copy / "masks/3.png", disc(shift=1))
    assert fingerprint(copy) != first
    fewer = load_dataset(tmp_path / "a")
    fewer["train"] = fewer["train"].select([0, 2])
    assert describe(fewer).fingerprint != first


def test_an_interrupted_load_leaves_no_cache(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at_picture(patch, 3, interrupt)
        load_dataset(make_folder(tmp_path))
    assert load_dataset(tmp_path).num_rows == {"train": 3, "test": 1}


def test_a_killed_load_leaves_no_cache_that_looks_whole(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at_picture(patch, 3, lambda: os.kill(os.getpid(), signal.SIGKILL))
        loader = FORK.Process(target=load_dataset, args=[make_folder(tmp_path)])
        loader.start()
        loader.join(60)
    assert loader.exitcode == -signal.SIGKILL
    assert column(load_dataset(tmp_path), "patient_id") == ["P0", "P1", "P2", "P3"]


def test_two_processes_load_at_once(tmp_path):
    make_folder(tmp_path, 30)
    together, results = FORK.Barrier(2), FORK.Queue()

    def load():
        together.wait()
        results.put(describe(load_dataset(tmp_path)))

    loaders = [FORK.Process(target=load) for _ in range(2)]
    for loader in loaders:
        loader.start()
    assert results.get(timeout=60) == results.get(timeout=60) == describe(load_dataset(tmp_path))
    for loader in loaders:
        loader.join()


def test_only_the_owner_can_open_the_cache(tmp_path):
    rows = load_dataset(make_folder(tmp_path))["train"]
    assert Path(rows.cache_files[0]["filename"]).is_relative_to(cache_folder())
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700
