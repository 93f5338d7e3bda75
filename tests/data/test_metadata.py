import shutil
from collections import Counter

import numpy as np
import pytest

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import as_rows, describe
from fairdomain_hf.data.cases import Case
from fairdomain_hf.data.splits import drawn_split, hold_out_validation
from tests.data.helpers import all_rows, column, disc, make_folder, picture, save, write_csv


def test_a_row_holds_everything(tmp_path):
    columns = {"label": ["yes", "no", "", "YES"], "domain": ["PA", "pa", "AP", "AP"], "text": ["a, b", "", "", ""]}
    make_folder(tmp_path, sex=["F", "", "M", "M"], spacing=["0.5", "", "", ""], **columns)
    dataset = load_dataset(tmp_path)
    assert dataset.num_rows == {"train": 3, "test": 1}
    row = dataset["train"][0]
    assert np.array_equal(row.pop("image"), picture(0)) and np.array_equal(row.pop("mask"), disc())
    assert row == {
        "label": 1,
        "file_name": "images/0.png",
        "patient_id": "P0",
        "domain": "PA",
        "text": "a, b",
        "spacing": [0.5, 0.5],
        "sex": "F",
    }
    assert column(dataset, "label") == [1, 0, None, 1] and column(dataset, "domain") == ["PA", "PA", "AP", "AP"]
    facts = describe(dataset)
    assert (facts.label_classes, facts.attributes, facts.has_patient_ids) == (["no", "yes"], ["sex"], True)


def test_a_table_from_windows_with_its_own_names_gives_the_same_data(tmp_path):
    clean = load_dataset(make_folder(tmp_path, 2))
    text = (
        "Path; Outline ;MRN;Set\r\nimages\\0.png;masks\\0.png;P0;Training\r\n.\\images\\1.png;masks\\1.png;P1;TEST\r\n"
    )
    (tmp_path / "mine.csv").write_bytes(text.encode("utf-8-sig"))
    columns = "file_name=Path,mask_file_name=outline,patient_id=MRN,split=Set"
    assert describe(load_dataset(tmp_path / "mine.csv", columns=columns)) == describe(clean)


def test_sizes_may_differ_and_target_rows_need_no_mask(tmp_path):
    make_folder(tmp_path, 2, mask_file_name=["masks/0.png", ""], file_name=["images/0.png", str(tmp_path / "big.png")])
    save(tmp_path / "big.png", picture(1, (40, 20, 3)))
    row = load_dataset(tmp_path, task="segmentation")["test"][0]
    assert (row["image"].size, row["mask"], row["file_name"], row["domain"]) == ((20, 40), None, "big.png", "all")


def test_the_task_decides_what_must_be_clear(tmp_path):
    make_folder(tmp_path, label=["melanoma", "nevus"] * 2)
    assert describe(load_dataset(tmp_path, task="segmentation")).positive_label is None
    with pytest.raises(InputError, match="--positive-label"):
        load_dataset(tmp_path, task="classification")
    shutil.rmtree(tmp_path / "masks")
    dataset = load_dataset(tmp_path, task="classification", positive_label="Melanoma")
    assert column(dataset, "label") == [1, 0, 1, 0] and column(dataset, "mask") == [None] * 4


def test_data_without_labels_loads_only_where_that_is_allowed(tmp_path):
    assert len(as_rows(make_folder(tmp_path), task="classification", labelled=False)["train"]) == 3
    with pytest.raises(InputError, match="no labels for classification"):
        load_dataset(tmp_path, task="classification")


def test_drawn_splits_follow_the_patient_alone(tmp_path):
    def splits(name, patients):
        dataset = load_dataset(make_folder(tmp_path / name, len(patients), patient_id=patients, split=None))
        return {(row["patient_id"], row["split"]) for row in all_rows(dataset)}

    patients = [f"id{number}" for number in range(15)]
    whole = splits("whole", patients * 2)
    assert len(whole) == 15 and {split for _, split in whole} >= {"train", "test"}
    assert splits("some", patients[:3:-1]) < whole


def test_drawn_splits_are_70_10_20_and_never_change():
    counts = Counter(drawn_split(str(number)) for number in range(10_000))
    assert [counts[name] for name in ("train", "validation", "test")] == pytest.approx([7000, 1000, 2000], abs=150)
    # SHA-256 of "1", "2" and "6" begins 6b, d4 and e7, and of "a" ca: 0.42, 0.83, 0.91 and 0.79.
    assert [drawn_split(name) for name in ("1", "002", "6.0", "A")] == ["train", "test", "test", "validation"]


def test_an_empty_split_joins_the_patients_other_rows(tmp_path):
    make_folder(tmp_path, 2, patient_id=["1", "1"], split=["", "val"])
    assert load_dataset(tmp_path).num_rows == {"validation": 2}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"patient_id": ["p7", "8", "9", "P7"]}, r"row 5: patient p7 is in test here, but in train at .*row 2"),
        ({"patient_id": None, "file_name": ["images/0.png"] * 4}, "patient images/0.png is in test here"),
        ({"split": ["train", "holdout", "test", "test"]}, "row 3: the split is 'holdout'"),
        ({"domain": ["a", "a", "", "b"]}, "row 4: the domain is empty"),
        ({"file_name": None}, "no column file_name.*--columns"),
        ({"file_name": ["", "a", "b", "c"]}, "row 2: file_name is empty.*3 more"),
        ({"file_name": ["C:\\scans\\0.png"] * 4}, "row 2.*relative to the table"),
        ({"mask_file_name": None}, "no masks.*--columns"),
        ({"spacing": ["1", "wide", "", ""]}, "row 3: spacing is 'wide'"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        load_dataset(make_folder(tmp_path, **columns), task="segmentation")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "images/1.png").unlink(), "row 3: the image images/1.png is not at"),
        (lambda folder: (folder / "masks/1.png").unlink(), "row 3: the mask masks/1.png is not at"),
        (lambda folder: (folder / "images/3.png").write_text("oops"), r"row 5: .*3\.png is not a PNG"),
        (lambda folder: (folder / "masks/3.png").write_text("oops"), r"row 5: .*3\.png is not a PNG"),
        (lambda folder: save(folder / "masks/1.png", disc((16, 12))), "row 3: the mask is 12 x 16.*16 x 12"),
        (lambda folder: save(folder / "images/3.png", picture(0)), "3.png in test is the same image as images/0.png"),
        (lambda folder: [save(mask, disc() * 0) for mask in folder.glob("masks/*")], "holds only 0"),
        (lambda folder: (folder / "metadata.csv").unlink(), "no known layout.*It holds images and masks"),
    ],
)
def test_bad_files_are_refused(tmp_path, damage, message):
    damage(make_folder(tmp_path))
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path, task="segmentation")


def test_a_repeated_row_is_refused(tmp_path):
    save(tmp_path / "a.png", picture(0))
    with pytest.raises(InputError, match="row 3 repeats row 2"):
        load_dataset(write_csv(tmp_path / "metadata.csv", [{"file_name": "a.png", "label": "1"}] * 2))


def test_prompts_are_joined_by_name(tmp_path):
    make_folder(tmp_path, text=["", "", "", "kept"])
    rows = [{"file_name": name, "prompt": f"about {name}"} for name in ("images\\0.png", "1.png", "2", "other.png")]
    prompts = write_csv(tmp_path / "prompts.csv", rows)
    assert column(load_dataset(tmp_path, prompts=prompts), "text") == [*(row["prompt"] for row in rows[:3]), "kept"]
    with pytest.raises(InputError, match="no row gives a prompt"):
        load_dataset(tmp_path, prompts=write_csv(prompts, rows[3:]))


def test_a_prompt_that_fits_two_patients_is_refused(tmp_path):
    make_folder(tmp_path, 2, file_name=["images/0.png", "masks/0.png"])
    with pytest.raises(InputError, match=r"row 2: 0\.png could be"):
        load_dataset(tmp_path, prompts=write_csv(tmp_path / "prompts.csv", [{"file_name": "0.png", "text": "a"}]))


@pytest.mark.parametrize(
    ("name", "by", "counts"),
    [
        ("chest_xray_lungs", "domain", {"PA": [58, 20, 19], "AP": [53, 18, 20]}),
        ("drishti_cup_disc", "label", {0: [14, 4, 13], 1: [26, 6, 38]}),
        ("drishti_cup_disc/two_domains.csv", "domain", {"drishti": [40, 10, 51], "degraded": [40, 10, 51]}),
        ("odir_glaucoma", "label", {1: [163, 54, 55], 0: [452, 151, 150]}),
        ("odir_glaucoma", "sex", {"female": [287, 96, 96], "male": [328, 109, 109]}),
    ],
)
def test_real_sets_have_the_counts_of_their_readmes(real_data, name, by, counts):
    found = [Counter(rows[by][:]) for rows in load_dataset(real_data / name).values()]
    assert {value: [split[value] for split in found] for value in found[0]} == counts


def test_a_lone_id_with_leading_zeros_is_a_patient_of_its_own(tmp_path):
    ids = ["7", "8", "9", "007"]
    assert column(load_dataset(make_folder(tmp_path, patient_id=ids)), "patient_id") == ids


def test_a_validation_share_takes_whole_training_patients_by_id_and_only_if_there_is_no_such_split():
    def cases(order):
        return [Case("", f"{n}.png", None, patient_id=str(n // 2), split="test" if n < 100 else "train") for n in order]

    def held_out(made):
        hold_out_validation(made, 0.2)
        return {int(case.file_name.removesuffix(".png")) for case in made if case.split == "validation"}

    chosen = held_out(cases(range(2100)))
    assert 340 < len(chosen) < 460
    assert min(chosen) >= 100
    assert chosen == {n ^ 1 for n in chosen} == held_out(cases(range(2099, -1, -1)))
    assert held_out([*cases(range(2100)), Case("", "5000.png", None, split="validation")]) == {5000}
