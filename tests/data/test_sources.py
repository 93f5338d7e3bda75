import shutil
import zipfile
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import describe
from fairdomain_hf.data.cache import cache_folder
from tests.data import harvard_files
from tests.data.helpers import make_folder, picture, save


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Stands in for the Hub in every test here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download := Mock())
    return download


def test_a_zip_loads_like_its_folder_and_a_new_one_is_seen(tmp_path):
    folder = make_folder(tmp_path / "top" / "study")
    archive = shutil.make_archive("study", "zip", tmp_path / "top")
    assert describe(load_dataset(archive)) == describe(load_dataset(folder))
    save(folder / "images/3.png", picture(9))
    shutil.make_archive("study", "zip", tmp_path / "top")
    assert np.array_equal(load_dataset(archive)["test"][0]["image"], picture(9))


@pytest.mark.parametrize("name", ["../outside.txt", "a/../../outside.txt", "..\\outside.txt", "{here}/outside.txt"])
def test_an_entry_that_points_outside_is_refused(tmp_path, name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("metadata.csv", "file_name\n")
        archive.writestr(name.format(here=tmp_path), "text")
    with pytest.raises(InputError, match=r"a\.zip: the entry .* points outside"):
        load_dataset("a.zip")
    assert not (tmp_path / "outside.txt").exists() and not (cache_folder() / "outside.txt").exists()


def test_a_downloaded_table_cannot_name_the_users_other_files(tmp_path, hub):
    private = save(tmp_path / "private.png", picture(0))
    hub.return_value = make_folder(tmp_path / "snapshot", 1, file_name=[str(private)])
    for source in ("lab/scans", shutil.make_archive("a", "zip", "snapshot")):
        with pytest.raises(InputError, match="lies outside the dataset"):
            load_dataset(source)


def test_a_damaged_or_oversized_zip_is_refused(tmp_path, monkeypatch):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"cut\.zip cannot be read"):
        load_dataset("cut.zip")
    archive = shutil.make_archive("a", "zip", make_folder(tmp_path / "a"))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: Mock(free=10))
    with pytest.raises(InputError, match="GB free"):
        load_dataset(archive)


@pytest.mark.parametrize("prefix", ["", "hf://datasets/"])
def test_a_hub_id_fetches_only_the_tasks_part(tmp_path, hub, prefix):
    harvard_files.write_subjects(tmp_path / "snapshot/Segmentation/Dataset", harvard_files.fairdomain_segmentation)
    hub.return_value = str(tmp_path / "snapshot")
    assert load_dataset(f"{prefix}lab/eyes", task="segmentation").num_rows == {"train": 6, "test": 2}
    hub.assert_called_once_with("lab/eyes", repo_type="dataset", ignore_patterns=["Classification/*"])


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (GatedRepoError("403", response=Mock(headers={})), "lab/eyes is gated. Ask for access.*hf auth login"),
        (RepositoryNotFoundError("404", response=Mock(headers={})), "Check the name.*hf auth login"),
        (LocalEntryNotFoundError("No connection."), "could not be fetched.*hf download lab/eyes"),
    ],
)
def test_a_hub_failure_says_what_to_do(hub, error, message):
    hub.side_effect = error
    with pytest.raises(InputError, match=message):
        load_dataset("lab/eyes")


@pytest.mark.parametrize("path", ["data/typo", "elsewhere/table.csv", "typo", "./lab/eyes", "a/b/c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, hub, path):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="does not exist"):
        load_dataset(path)
    hub.assert_not_called()
