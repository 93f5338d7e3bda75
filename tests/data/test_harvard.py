import shutil
import time
import zipfile

import numpy as np
import pytest

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import describe
from tests.data import harvard_files as files
from tests.data.harvard_files import ATTRIBUTES, NAMED, en_face, legacy, public, slo, slo_mask, write_subjects
from tests.data.helpers import all_rows, column, write_csv

FOLDER_SPLITS = ["train", "train", "train", "test"]


def renamed(subject, **names):
    return lambda index: {names.get(key, key): value for key, value in subject(index).items()}


def changed(subject, **values):
    return lambda index: subject(index) | values


def without(subject, *keys):
    return lambda index: {key: value for key, value in subject(index).items() if key not in keys}


def check(dataset, domain, image, mask=None, labels=(None,) * 4, splits=FOLDER_SPLITS):
    rows = [row for row in all_rows(dataset) if row["domain"] == domain]
    assert [tuple(row[name] for name in ATTRIBUTES) for row in rows] == NAMED
    assert [row["split"] for row in rows] == splits and [row["label"] for row in rows] == list(labels)
    for index, row in enumerate(rows):
        assert np.array_equal(row["image"], image(index))
        assert row["mask"] is None if mask is None else np.array_equal(row["mask"], -mask(index))
    facts = describe(dataset)
    assert facts.attributes == list(ATTRIBUTES) and facts.licence == "cc-by-nc-nd-4.0"
    assert facts.mask_classes == (["background", "rim", "cup"] if mask else [])


FAIRSEG = {
    "public": files.fairseg,
    "float masks and images": lambda i: public(i) | {"slo_fundus": slo(i) * 1.0, "disc_cup_mask": slo_mask(i, float)},
    "masks as training labels": lambda i: files.fairseg(i) | {"disc_cup_mask": (-slo_mask(i)).astype(np.uint8)},
    "arrays of one value": lambda i: files.fairseg(i) | {key: [float(value)] for key, value in public(i).items()},
    "first release": lambda i: public(i) | {"fundus": slo(i), "disc_cup_borders": slo_mask(i), "race": [2, 3, 7, 7][i]},
    "authors' copy": lambda i: legacy(i) | {"fundus_slo": slo(i), "disc_cup": slo_mask(i), "axes_cup": [3, 4]},
    "the lab's other keys": renamed(files.fairseg, gender="male", ethnicity="hispanic"),
    "race as text": lambda i: (
        files.fairseg(i) | {"race": ["Asian", "Black or African American", "White or Caucasian", b"White"][i]}
    ),
}


@pytest.mark.parametrize("variant", FAIRSEG)
def test_fairseg(tmp_path, variant):
    first_release = variant == "first release"
    write_subjects(tmp_path / "Dataset", FAIRSEG[variant], digits=6 if first_release else 5)
    if first_release:
        files.write_summary(tmp_path / "metatabel.csv", digits=6, gender=["Female", "Male"] * 2)
    dataset = load_dataset(tmp_path)
    check(dataset, "all", slo, slo_mask)
    assert describe(dataset).layout == "Harvard-FairSeg" and describe(dataset).classes_declared


FAIRDOMAIN = {
    "public": files.fairdomain_segmentation,
    "FairSeg's mask key": renamed(files.fairdomain_segmentation, slo_disc_cup="disc_cup_mask"),
    "authors' copy": lambda i: (
        legacy(i)
        | {"fundus_slo": slo(i), "fundus_oct": en_face(i)}
        | {"slo_disc_cup": slo_mask(i), "oct_disc_cup": files.en_face_mask(i)}
    ),
}


@pytest.mark.parametrize("variant", FAIRDOMAIN)
def test_fairdomain_segmentation_gives_each_modality_its_own_mask(tmp_path, variant):
    dataset = load_dataset(write_subjects(tmp_path, FAIRDOMAIN[variant]))
    check(dataset, "slo", slo, slo_mask)
    check(dataset, "en-face", en_face, files.en_face_mask)
    assert (describe(dataset).default_source, describe(dataset).default_target) == ("en-face", "slo")
    assert len(set(column(dataset, "patient_id"))) == 4


@pytest.mark.parametrize("marital_key", ["maritalstatus", "marriagestatus"])
def test_the_fairdomain_release_with_its_zip(tmp_path, marital_key):
    subject = renamed(files.fairdomain_classification, maritalstatus=marital_key)
    write_subjects(tmp_path / "loose", subject, ["Training"] * 3 + ["Testing"])
    release = tmp_path / "FairDomain"
    archive = shutil.make_archive(release / "Classification/Dataset/dataset", "zip", tmp_path / "loose")
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("__MACOSX/Training/._data_00001.npz", b"resource fork")
        opened.writestr("Training/._data_00002.npz", b"resource fork")
    files.write_summary(release / "Classification/ReadMe/data_summary.csv", md=[1] * 4, glaucoma=["no", "yes"] * 2)
    write_subjects(release / "Segmentation/Dataset", files.fairdomain_segmentation)

    for dataset in (load_dataset(release, task="classification"), load_dataset(archive)):
        check(dataset, "slo", slo, labels=[0, 1, 0, 1])
        check(dataset, "en-face", en_face, labels=[0, 1, 0, 1])
        assert "md" not in dataset["train"].column_names
        assert dataset["test"]["file_name"][0] == "Testing/data_00004.npz"
    check(load_dataset(release, task="segmentation"), "slo", slo, slo_mask)
    with pytest.raises(InputError, match="--task"):
        load_dataset(release)


def test_fairvlmed_takes_its_notes_from_the_table(tmp_path):
    files.write_fairvlmed(tmp_path)
    for path in (tmp_path, tmp_path / "Dataset" / "dataset"):
        dataset = load_dataset(path)
        check(dataset, "all", slo, labels=[0, 1, 0, 1], splits=["train", "train", "validation", "test"])
        assert dataset["test"][0]["text"] == 'note 3, with "quotes"\nand a second line'
    assert load_dataset(tmp_path, columns="text=gpt4_summary")["test"][0]["text"] == "summary 3"


def test_retyped_headers_give_the_same_rows_or_a_warning(tmp_path):
    write_subjects(tmp_path, without(files.fairvlmed, "maritalstatus"), [""] * 4)
    table = files.write_summary(tmp_path / "data_summary.csv", gpt4_summary=list("abcd"), use=["test"] * 4)
    header, body = table.read_text().split("\n", 1)

    def load(old, new, **options):
        table.write_text(header.replace(old, new) + "\n" + body)
        return load_dataset(tmp_path, **options)["test"]

    rows = load("maritalstatus,gpt4_summary", "Marital Status,GPT-4 Summary")
    assert (rows["gpt4_summary"], rows["maritalstatus"]) == (list("abcd"), [named[-1] for named in NAMED])
    assert load("gpt4_summary", "GPT-4 Summary", columns="text=GPT-4 Summary")["text"] == list("abcd")
    assert load("gpt4_summary", "digest", columns="gpt4_summary=digest")["gpt4_summary"] == list("abcd")
    with pytest.warns(UserWarning, match="'digest' are not read"):
        load("gpt4_summary", "digest")
    with pytest.raises(InputError, match="--columns names label, but a Harvard table has"):
        load("gpt4_summary", "dx", columns="label=dx")


def test_a_table_that_names_no_file_is_reported(tmp_path):
    write_subjects(tmp_path, files.fairvlmed)
    write_csv(tmp_path / "data_summary.csv", [{"number": 1, "scan": "data_00004.npz", "note": "a cup"}])
    with pytest.warns(UserWarning, match="'number' names none of the files"):
        load_dataset(tmp_path)
    with pytest.warns(UserWarning, match="'number' are not read"):
        assert load_dataset(tmp_path, columns="file_name=scan")["test"]["text"] == ["a cup"]


def test_summaries_come_from_their_own_file_too(tmp_path):
    write_subjects(tmp_path, files.fairvlmed)
    files.write_summary(tmp_path / "data_summary.csv", note=["long"] * 4)
    write_csv(tmp_path / "gpt-4_summarized_notes.csv", [{"file": "data_00004.npz", "note": "long", "gpt": "short"}])
    assert column(load_dataset(tmp_path), "gpt4_summary") == ["", "", "", "short"]


def test_a_dark_image_saved_as_floats_stays_dark(tmp_path):
    write_subjects(tmp_path, changed(files.fairvlmed, slo_fundus=slo(0) // 3 * 1.0), ["Training"])
    assert np.array_equal(load_dataset(tmp_path)["train"][0]["image"], slo(0) // 3)


def test_the_table_fills_in_for_flat_files_and_partial_downloads(tmp_path):
    write_subjects(tmp_path, without(files.fairvlmed, "glaucoma", *ATTRIBUTES), ["", "", ""])
    languages = ["English", "Spanish", "other languages", ""]
    use = ["training", "testing", "testing", "testing"]
    files.write_summary(tmp_path / "data_summary.csv", language=languages, glaucoma=["yes", "no"] * 2, use=use)
    rows = all_rows(load_dataset(tmp_path))
    assert [tuple(row[name] for name in ATTRIBUTES) for row in rows] == NAMED[:3]
    assert [(row["split"], row["label"]) for row in rows] == [("train", 1), ("test", 0), ("test", 1)]


def test_lists_replace_the_folders_and_are_recorded(tmp_path):
    write_subjects(tmp_path, files.fairseg)
    (tmp_path / "train.txt").write_text("data_00004.npz\r\ndata_09999.npz\r\ndata_00002.npz")
    (tmp_path / "test.txt").write_text("data_00001.npz\n")
    by_folder, by_list = load_dataset(tmp_path), load_dataset(tmp_path, split_lists=tmp_path)
    assert by_folder["test"]["patient_id"] == ["data_00004"] and describe(by_folder).split_origin == "release"
    assert by_list["test"]["patient_id"] == ["data_00001"] and describe(by_list).split_origin == "lists"
    assert sorted(by_list["train"]["patient_id"]) == ["data_00002", "data_00004"]


def test_prompts_reach_both_modalities(tmp_path):
    write_subjects(tmp_path, files.fairdomain_segmentation)
    prompts = write_csv(tmp_path / "prompts.csv", [{"filename": "data_00004.npz", "text": "a large cup"}])
    assert load_dataset(tmp_path, prompts=prompts)["test"]["text"] == ["a large cup"] * 2


OLD_KEYS = renamed(files.fairseg, slo_fundus="fundus_slo", disc_cup_mask="disc_cup")


@pytest.mark.parametrize(
    ("subject", "table", "option", "race"),
    [
        (changed(files.fairseg, race=2), None, None, "white"),
        (changed(OLD_KEYS, race=2, age=20000), None, None, "asian"),
        (changed(files.fairseg, race=2), "Asian", None, "asian"),
        (changed(OLD_KEYS, race=2), "white", None, "white"),
        (changed(OLD_KEYS, race=2), None, "legacy", "asian"),
    ],
)
def test_race_2_alone_is_settled_by_other_evidence(tmp_path, subject, table, option, race):
    write_subjects(tmp_path, subject)
    if table:
        files.write_summary(tmp_path / "ReadMe/data_summary.csv", race=[table] * 4)
    assert column(load_dataset(tmp_path, race_coding=option), "race") == [race] * 4


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (changed(OLD_KEYS, race=2), "race is 2 in every file.*--race-coding"),
        (lambda i: files.fairseg(i) | {"race": [0, 2, 7, 2][i]}, "codes 0, 2, 7, which mix"),
        (changed(files.fairseg, language=9), "npz: language is 9"),
        (lambda i: files.fairseg(i) | {"disc_cup_mask": slo_mask(i).astype(np.uint8)}, "values 0, 254, 255"),
        (lambda i: files.fairseg(i) | {"disc_cup_mask": slo_mask(i).T}, "the mask is 14 x 18"),
        (renamed(files.fairseg, slo_fundus="pixels"), "has the keys pixels, disc_cup_mask"),
        (without(files.fairdomain_segmentation, "oct_disc_cup"), "no key oct_disc_cup, only slo_fundus"),
        (changed(files.fairseg, slo_fundus=np.zeros((5, 14, 18))), "is a volume"),
        (changed(files.fairseg, age=np.zeros(9)), "age has shape"),
    ],
)
def test_unclear_files_are_refused(tmp_path, subject, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_subjects(tmp_path, subject))


def test_another_sets_table_is_not_joined(tmp_path):
    write_subjects(tmp_path, files.fairseg)
    files.write_summary(tmp_path / "data_summary.csv", gender=["male"] * 4)
    with pytest.raises(InputError, match="belongs to another Harvard set"):
        load_dataset(tmp_path)


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize("key", ["slo_fundus", "race", "unused"])
def test_pickled_objects_are_refused_unread(tmp_path, key):
    write_subjects(tmp_path, changed(files.fairseg, **{key: np.array(Trap(tmp_path / "sprung"), dtype=object)}))
    with pytest.raises(InputError, match=f"{key} holds pickled objects"):
        load_dataset(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_an_array_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    write_subjects(tmp_path, without(files.fairseg, "slo_fundus"), ["Test"])
    with zipfile.ZipFile(tmp_path / "Test/data_00001.npz", "a") as archive, archive.open("slo_fundus.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (90000, 90000)})
    start = time.process_time()
    with pytest.raises(InputError, match="limit of 64,000,000 pixels"):
        load_dataset(tmp_path)
    assert time.process_time() - start < 1
