import datasets
import numpy as np
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from PIL import Image

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import as_rows, describe, task_of
from tests.data.helpers import all_rows, column, disc, make_folder, picture, save

COUNT = 4
IMAGES = [picture(seed, (12, 16, 3)) for seed in range(COUNT)]
MASKS = [disc(shift=shift) for shift in range(COUNT)]


def plain(**columns):
    return Dataset.from_dict({"image": [Image.fromarray(image) for image in IMAGES], **columns})


def rows_of(data, **options):
    return as_rows(data, split="train", **options)["train"]


@pytest.mark.parametrize("form", ["pictures", "arrays", "lists", "paths", "opened files", "typed arrays"])
def test_every_form_of_picture_gives_the_same_rows(tmp_path, form):
    def cells(name, arrays):
        paths = [save(tmp_path / f"{name}{number}.png", array) for number, array in enumerate(arrays)]
        return {
            "pictures": [Image.fromarray(array) for array in arrays],
            "lists": [array.tolist() for array in arrays],
            "paths": [str(path) for path in paths],
            "opened files": [Image.open(path) for path in paths],
        }.get(form, arrays)

    data = Dataset.from_dict({"image": cells("image", IMAGES), "mask": cells("mask", MASKS), "Age": [50, 70, None, 8]})
    if form == "typed arrays":
        data = data.cast_column("image", datasets.Array3D((12, 16, 3), "uint8"))
    rows = rows_of(data.select([3, 1, 2]).with_format("numpy"))
    for row, number in zip(rows, [3, 1, 2], strict=True):
        assert np.array_equal(row["image"], IMAGES[number]) and np.array_equal(row["mask"], MASKS[number])
    assert rows["age"][:] == ["8", "70", ""] and rows["domain"][:] == ["all"] * 3
    facts = describe(rows)
    assert (facts.attributes, facts.has_patient_ids, len(facts.mask_classes)) == (["age"], False, 3)


def test_deep_pictures_are_scaled_and_not_clipped():
    deep = Image.fromarray(np.linspace(1000, 3000, 64).reshape(8, 8).astype(np.uint16))
    rows = rows_of(Dataset.from_dict({"image": [deep]}).cast_column("image", datasets.Image(mode="RGB")))
    assert np.array(rows[0]["image"]).mean() == pytest.approx(127.5, abs=2)
    with pytest.raises(InputError, match="grey_scaling='range'"):
        rows_of(rows, grey_scaling="range")


def test_a_dict_keeps_its_splits_and_one_dataset_is_divided_whatever_its_order():
    data = plain(label=[0, 1, 0, 1])
    assert load_dataset({"test": data.take(1), "val": data.skip(1)}).num_rows == {"validation": 3, "test": 1}
    many = Dataset.from_dict({"image": [picture(seed, (2, 2)) for seed in range(40)], "number": range(40)})
    drawn = [{row["number"]: row["split"] for row in all_rows(load_dataset(each))} for each in (many, many.shuffle(0))]
    assert drawn[0] == drawn[1] and {"train", "test"} <= set(drawn[0].values())


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["cat", "dog"], None, ["cat", "dog"]),
        (["Glaucoma", "Normal"], None, ["Normal", "Glaucoma"]),
        (["yes", "no"], None, ["no", "yes"]),
        (["cat", "dog"], ["dog", "cat"], ["dog", "cat"]),
        (["cat", "dog"], ["LABEL_0", "LABEL_1"], ["cat", "dog"]),
    ],
)
def test_declared_labels_keep_their_names(names, classes, expected):
    rows = rows_of(plain(label=[0, 1, -1, 0]).cast_column("label", ClassLabel(names=names)), classes=classes)
    assert describe(rows).label_classes == expected
    assert [label if label is None else expected[label] for label in rows["label"]] == [*names, None, names[0]]


def test_classes_name_plain_indices():
    rows = rows_of(plain(labels=[2, 2, 0, -100]), classes=["a", "b", "c"])
    assert (describe(rows).label_classes, rows["label"][:]) == (["a", "b", "c"], [2, 2, 0, None])
    outlined = [np.where(mask == 2, 255, mask) for mask in MASKS]
    assert np.array_equal(rows_of(plain(mask=outlined), classes=["background", "disc"])[0]["mask"], outlined[0])
    white = [(mask > 0) * np.uint8(255) for mask in MASKS]
    assert np.array_equal(rows_of(plain(mask=white), classes=["background", "disc"])[0]["mask"], MASKS[0] > 0)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([[1, 0], [1, 1], [0, 0], [0, 1]], ["a", "b"]),
        ([["a"], ["b", "a"], [], ["b"]], None),
        (["a", "b|a", "No Finding", "b"], None),
    ],
)
def test_several_findings(labels, classes):
    rows = rows_of(plain(label=labels), classes=classes)
    assert (describe(rows).label_classes, rows["label"][:]) == (["a", "b"], [[1, 0], [1, 1], [0, 0], [0, 1]])
    assert task_of(plain(label=labels)) == "multi-label"


def test_a_finding_that_one_split_lacks_is_absent_there():
    data = load_dataset({"train": plain(label=[["a"]] * 4).take(1), "test": plain(label=[["b"]] * 4).skip(3)})
    assert column(data, "label") == [[1, 0], [0, 1]]


def test_the_task_follows_from_the_data(tmp_path):
    assert task_of(make_folder(tmp_path, label=["cat", "dog"] * 2)) == "segmentation"
    assert task_of(plain(label=[Image.fromarray(mask) for mask in MASKS])) == "segmentation"
    assert task_of(plain(label=[0, 1, 0, 1])) == task_of(
        load_dataset(tmp_path, positive_label="cat", task="classification")
    )
    with pytest.raises(InputError, match="neither masks nor labels"):
        task_of(plain())
    assert rows_of(plain(), task="segmentation")["mask"][:] == [None] * COUNT  # a target needs none


def test_a_frame_of_paths_is_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(make_folder(tmp_path, age=[50, 60, "", 70]))
    frame = pd.read_csv("metadata.csv")
    assert column(load_dataset(frame), "mask") == column(load_dataset(tmp_path), "mask")


@pytest.fixture
def ours(tmp_path):
    return load_dataset(make_folder(tmp_path, 6, sex=list("ffmmfm")), mask_values="1=rim,2=cup")


def test_our_rows_pass_through_a_filter_or_a_new_column(ours):
    kept = DatasetDict(ours | {"train": ours["train"].filter(lambda sex: sex == "f", input_columns="sex")})
    again = as_rows(kept, task="segmentation", mask_values="1=rim,2=cup")
    assert again["train"] is kept["train"] and len(again["train"]) == 3
    target = ours["test"].remove_columns(["mask", "label"])
    assert rows_of(target, task="segmentation") is target
    wider = ours["test"].add_column("site", ["x"])
    assert as_rows(wider)["test"] is wider and describe(wider).attributes == ["sex", "site"]


def test_our_rows_are_checked_again_after_a_map(ours):
    cropped = as_rows(ours.map(lambda row: {name: row[name].crop((0, 0, 10, 10)) for name in ("image", "mask")}))
    assert np.array_equal(cropped["train"][0]["mask"], disc()[:10, :10])
    assert describe(cropped).mask_classes == ["background", "rim", "cup"]
    assert column(cropped, "file_name") == column(ours, "file_name")
    assert describe(as_rows(ours.select_columns(["image", "mask"]))).mask_classes == ["background", "rim", "cup"]
    with pytest.raises(InputError, match=r"row 0 of train: the mask is 16 x 12, but the image .* is 10 x 10"):
        as_rows(ours.map(lambda row: {"image": row["image"].crop((0, 0, 10, 10))}))


def test_a_patient_in_two_of_the_users_own_splits_is_refused(ours):
    with pytest.raises(InputError, match="patient P1 is in train and in test"):
        as_rows({"train": ours["train"], "test": ours["train"].select([1])})
    with pytest.raises(InputError, match="patient 1 is in test here"):
        as_rows({"train": plain(patient_id=[1, 2, 3, 4]).take(2), "test": plain(patient_id=[5, 6, 1, 7]).skip(2)})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.from_dict({"scan": IMAGES}), "no column `image`, only: scan"),
        (lambda: Dataset.from_dict({"image": [1, 2]}), "holds 1 where a picture"),
        (lambda: Dataset.from_dict({"image": [[[1, 2], [3]]]}), "rows differ in length"),
        (lambda: Dataset.from_dict({"image": ["absent.png"]}), "absent.png does not exist"),
        (lambda: Dataset.from_dict({"image": [b"oops"]}), "row 0: the image is not a PNG"),
        (lambda: plain().with_transform(dict), "has a transform"),
        (lambda: plain().to_iterable_dataset(), "not a IterableDataset"),
        (lambda: {"holdout": plain()}, "the split 'holdout'"),
        (lambda: plain().take(0), "has no rows"),
    ],
)
def test_bad_data_in_memory_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        load_dataset(make())
