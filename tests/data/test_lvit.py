import numpy as np
import openpyxl
import pytest

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import describe
from tests.data.helpers import all_rows, disc, picture, save, write_csv

FOLDERS = ("Train_Folder", "Val_Folder", "Test_Folder")


def description(index):
    return f"Unilateral pulmonary infection, {index} infected areas, lower left lung."


def write_sheet(path, rows, header=("Image", "Description")):
    book = openpyxl.Workbook()
    for row in [header, *rows[:1], [None], *rows[1:]]:
        book.active.append(row)
    book.save(path)


def write_pairs(root, folders=FOLDERS, mask_prefix="mask_", levels=(0, 255, 255)):
    for index, folder in enumerate(folders):
        save(root / folder / "img" / f"covid_{index}.png", picture(index))
        save(root / folder / "labelcol" / f"{mask_prefix}covid_{index}.png", np.uint8(levels)[disc(shift=index)])


def check(path):
    dataset = load_dataset(path)
    rows = all_rows(dataset)
    assert [row["split"] for row in rows] == ["train", "validation", "test"]
    for index, row in enumerate(rows):
        assert np.array_equal(row["image"], picture(index)) and np.array_equal(row["mask"], disc(shift=index) > 0)
        assert row["text"] == description(index)
    facts = describe(dataset)
    assert (facts.mask_classes, facts.attributes, facts.has_patient_ids) == (["background", "lesion"], [], False)


def test_qata_with_a_sheet_for_each_split(tmp_path):
    root = tmp_path / "QaTa-Covid19"
    write_pairs(root)
    for index, folder in enumerate(FOLDERS):
        sheet = root / folder / folder.replace("Folder", "text.xlsx")
        write_sheet(sheet, [(f"mask_covid_{index}.png", description(index))])
    check(root)
    check(tmp_path)


@pytest.mark.parametrize("second_folder", ["Val_Folder", "Train_Folder"])
def test_qata_with_one_sheet_for_training_and_validation(tmp_path, second_folder):
    write_pairs(tmp_path, ["Train_Folder", second_folder, "Test_Folder"])
    rows = [(f"mask_covid_{index}.png", description(index)) for index in range(3)]
    write_sheet(tmp_path / "Train_Folder/Train_Val_text.xlsx", rows[:2])
    write_sheet(tmp_path / "Test_Folder/Test_text.xlsx", rows[2:])
    write_sheet(tmp_path / "Train_Folder/Train_ID.xlsx", [["mask_covid_0.png"]], ["Image"])
    write_sheet(tmp_path / "Train_Folder/Val_ID.xlsx", [["mask_covid_1.png"]], ["Image"])
    check(tmp_path)


def test_mosmed_with_stray_greys_and_its_own_sheet_names(tmp_path):
    write_pairs(tmp_path, mask_prefix="", levels=(0, 255, 17))
    write_sheet(tmp_path / "Train_Folder/Train_text_MosMedData+.xlsx", [("covid_0.png", description(0))])
    write_csv(tmp_path / "Val_Folder/Val_text.csv", [{"Image": "covid_1.png", "Description": description(1)}])
    write_sheet(tmp_path / "Test_Folder/Test_text_MosMedData+.xlsx", [("covid_2.png", description(2))])
    (tmp_path / "Test_Folder/~$Test_text_MosMedData+.xlsx").write_bytes(b"Excel's lock file")
    check(tmp_path)


def test_a_missing_mask_is_named(tmp_path):
    write_pairs(tmp_path)
    (tmp_path / "Val_Folder/labelcol/mask_covid_1.png").unlink()
    with pytest.raises(InputError, match=r"labelcol has no covid_1\.png or mask_covid_1\.png"):
        load_dataset(tmp_path)


def test_a_benchmarks_own_repeats_are_reported_and_kept(tmp_path):
    write_pairs(tmp_path)
    save(tmp_path / "Test_Folder/img/covid_2.png", picture(0))
    with pytest.warns(UserWarning, match="in test is the same image"):
        assert load_dataset(tmp_path, task="segmentation")["test"].num_rows == 1
