"""Patients, findings, volumes, geometry and grey levels, as the loader reads them."""

import io

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image, PngImagePlugin

from fairdomain_hf import InputError, load_dataset, plan
from fairdomain_hf.cli import main
from fairdomain_hf.data import as_rows, describe, pixels
from fairdomain_hf.data.encoding import read_plain
from fairdomain_hf.data.export import export_dataset
from fairdomain_hf.data.laterality import swapped_by_mirroring
from fairdomain_hf.data.splits import drawn_split
from fairdomain_hf.data.volumes import volume_rows
from fairdomain_hf.images import read_image
from tests.data.helpers import all_rows, column, disc, make_folder, picture, save, write_csv


def test_splits_are_drawn_by_subject_unless_a_stored_run_drew_them_by_row(tmp_path):
    make_folder(tmp_path, 20, patient_id=None, split=None, subject_id=[*range(10)] * 2)
    assert all(row["split"] == drawn_split(row["subject_id"]) for row in all_rows(load_dataset(tmp_path)))
    assert "subject_id" in describe(load_dataset(tmp_path)).notes[0]
    by_row = all_rows(load_dataset(tmp_path, link_patients=False))
    assert all(row["split"] == drawn_split(row["file_name"]) for row in by_row)


def test_two_sites_may_number_their_own_patients(tmp_path):
    table = {"patient_id": [1, 2, 3, 4] * 2, "domain": list("aaaabbbb"), "split": ["train"] * 4 + ["test"] * 4}
    with pytest.raises(InputError, match="If they are two people"):
        load_dataset(make_folder(tmp_path, 8, **table))
    data = load_dataset(make_folder(tmp_path, 8, **table, sex=list("ffmmmmfm")), ids_within="domain")
    assert column(data, "patient_id") == ["1", "2", "3", "4", "b/1", "b/2", "b/3", "b/4"]


def test_a_refusal_names_the_column_that_stood_in_for_the_patient(tmp_path):
    with pytest.raises(InputError, match=r"patient 2 is in test .* one case_id .* --link-patients false"):
        load_dataset(make_folder(tmp_path, patient_id=None, case_id=[1, 2, 1, 2]))


def test_one_image_with_two_answers_is_refused_unless_its_prompts_differ(tmp_path):
    twice = {"file_name": ["images/0.png"] * 2, "patient_id": ["a"] * 2, "split": ["train"] * 2}
    with pytest.raises(InputError, match=r"row 3: images/0.png has another mask at .*row 2"):
        load_dataset(make_folder(tmp_path, 2, **twice))
    assert len(load_dataset(make_folder(tmp_path, 2, **twice, text=["left", "right"]))["train"]) == 2
    with pytest.raises(InputError, match=r"another label .* as a\|b"):
        load_dataset(make_folder(tmp_path, 2, **twice, label=[0, 1]), task="classification")
    with pytest.raises(InputError, match="another label"):
        load_dataset(make_folder(tmp_path, 2, **twice, label=["a|b", "a"]), task="classification")


def test_findings_load_export_and_survive_a_map(tmp_path):
    make_folder(tmp_path / "in", **{"label:Edema": [1, "", -1, ""], "label:Mass": [0, 1, 0, ""]})
    with pytest.raises(InputError, match="--blank-labels"):
        load_dataset(tmp_path / "in", task="classification")
    data = load_dataset(tmp_path / "in", task="classification", blank_labels="ignore", uncertain_labels="positive")
    export_dataset(data, tmp_path / "out")
    for each in (data, load_dataset(tmp_path / "out"), as_rows(data.map(lambda row: {"text": "x"}))):
        facts = describe(each)
        assert (facts.multi_label, facts.label_classes, facts.attributes) == (True, ["edema", "mass"], [])
        np.testing.assert_equal(column(each, "label"), [[1, 0], [np.nan, 1], [1, 0], None])


def test_a_labelled_worklist_loads_with_the_rest_of_its_plan(tmp_path):
    make_folder(tmp_path, 12, mask_file_name=None, split=None, age=[50, 70] * 6, confidence=np.linspace(0.5, 1, 12))
    plan(tmp_path / "metadata.csv", ["age"], labels=6).save(tmp_path / "plan")
    worklist = pd.read_csv(tmp_path / "plan/worklist.csv", dtype=str)
    worklist["mask_file_name"] = worklist["file_name"].str.replace("images", "masks")
    worklist.to_csv(tmp_path / "plan/labelled.csv", index=False)
    data = load_dataset(tmp_path / "plan/labelled.csv", task="segmentation")
    assert data.num_rows == {"train": 12} and describe(data).attributes == ["age"]
    assert [mask is not None for mask in column(data, "mask")] == [each == "true" for each in column(data, "to_label")]
    assert sum(map(float, column(data, "label_chance"))) == pytest.approx(6) and "confidence" not in data["train"][0]


def test_inspect_says_which_groups_the_test_split_can_test(tmp_path, capsys):
    race = ["a"] * 25 + ["b"] * 25 + ["c"] * 22 + ["d"]
    patients = [*range(50), *[50, 51] * 11, 52]
    label = [1] * 10 + [0] * 15 + [1] * 2 + [0] * 46
    make_folder(tmp_path, 73, race=race, patient_id=patients, label=label, split=["test"] * 72 + ["train"])
    assert main(["data", "inspect", str(tmp_path)]) == main(
        ["data", "inspect", str(tmp_path), "--task", "classification"]
    )
    printed = capsys.readouterr().out
    # (1.96 + 0.84) x 0.1 x sqrt(2 / 25) = 0.079
    assert "race: a gap of about 0.08 in Dice; too small to test c, d (under 20 patients)" in printed
    assert "race: too small to test b (under 6 positive patients); too small to test c, d" in printed


def test_ignored_pixels_stay_ignored(tmp_path):
    make_folder(tmp_path / "in", 1)
    data = load_dataset(tmp_path / "in", mask_values="1=lesion,2=ignore")
    export_dataset(data, tmp_path / "out")
    for each in (data, load_dataset(tmp_path / "out")):
        assert describe(each).mask_classes == ["background", "lesion"]
        assert np.array_equal(each["test"][0]["mask"], np.where(disc() == 2, 255, disc()))


def test_a_stored_models_grey_scaling_can_be_asked_for(tmp_path):
    deep = np.random.default_rng(0).integers(1000, size=(128, 128)).astype(np.uint16)
    deep[0, 0] = 65535
    write_csv(tmp_path / "metadata.csv", [{"file_name": save(tmp_path / "a.png", deep).name, "split": "test"}])
    for options, mean in [({}, 127.5), ({"grey_scaling": "range"}, 500 / 257), ({"window": (1000, 2000)}, 63.75)]:
        assert np.mean(load_dataset(tmp_path, **options)["test"][0]["image"]) == pytest.approx(mean, abs=2)
    with pytest.raises(InputError, match="Leave --window out"):
        load_dataset(tmp_path, window="40,400", grey_scaling="robust")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK", "P"])
def test_rows_hold_the_pixels_that_prediction_reads_and_no_header(tmp_path, name, orientation, mode):
    (exif := Image.Exif()).update({0x0112: orientation, 0x010E: "Secret"})
    (notes := PngImagePlugin.PngInfo()).add_text("Patient", "Secret")
    header = {"exif": exif} if orientation > 1 or name != "a.png" else {}
    image = Image.fromarray(picture(0, (12, 16, 3))).convert(
        mode if (name, mode) not in [("a.png", "CMYK"), ("a.jpg", "P")] else "L"
    )
    image.save(tmp_path / name, pnginfo=notes, comment="Secret", progressive=True, **header)
    with (tmp_path / name).open("ab") as file:
        file.write(b"Secret")
    rows = load_dataset(write_csv(tmp_path / "t.csv", [{"file_name": name, "split": "test"}]))["test"]
    stored = rows.with_format("arrow")[0]["image"][0]["bytes"].as_py()
    assert b"Secret" not in stored and np.array_equal(Image.open(io.BytesIO(stored)), read_image(tmp_path / name))


def test_a_png_with_no_text_is_cached_as_it_is_and_one_with_text_is_not(tmp_path):
    plain = save(tmp_path / "a.png", picture(0), dpi=(300, 300)).read_bytes()
    (notes := PngImagePlugin.PngInfo()).add_text("Patient", "Secret")
    (private := PngImagePlugin.PngInfo()).add(b"prIv", b"Secret", after_idat=True)
    assert read_plain(plain)[1] == plain
    for header in (notes, private):
        assert b"Secret" in (file := save(tmp_path / "b.png", picture(0), pnginfo=header).read_bytes())
        assert b"Secret" not in read_plain(file)[1] and np.array_equal(read_plain(file)[0], picture(0))


@pytest.mark.parametrize("side", [16, 200])
def test_small_and_large_masks_keep_their_indices_in_rows_and_in_an_export(tmp_path, side):
    mask = disc((side, side))
    save(tmp_path / "a.png", picture(0, mask.shape))
    save(tmp_path / "m.png", mask)
    data = load_dataset(
        write_csv(tmp_path / "t.csv", [{"file_name": "a.png", "mask_file_name": "m.png", "split": "test"}])
    )
    export_dataset(data, tmp_path / "export")
    assert np.array_equal(data["test"][0]["mask"], mask)
    assert np.array_equal(load_dataset(tmp_path / "export")["test"][0]["mask"], mask)


def test_threads_and_rereading_give_the_same_rows(tmp_path, monkeypatch):
    plain = describe(load_dataset(make_folder(tmp_path / "a", 12)))
    monkeypatch.setattr(pixels, "_WORTH_A_THREAD", 0)
    monkeypatch.setattr(pixels, "_KEPT_BYTES", 1000)
    assert describe(load_dataset(make_folder(tmp_path / "b", 12))) == plain


def test_a_cache_that_cannot_be_written_names_the_cure(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", make_folder(tmp_path) / "metadata.csv" / "cache")
    with pytest.raises(InputError, match=r"Cannot write .* Set HF_DATASETS_CACHE"):
        load_dataset(tmp_path)


@pytest.fixture
def scans(tmp_path):
    """Two volumes of 5 slices. Their masks are stored back to front, with the affine that says so."""
    affine = np.diag([0.5, 0.7, 3, 1])
    flipped = affine @ [[-1, 0, 0, 9], [0, 1, 0, 0], [0, 0, -1, 4], [0, 0, 0, 1]]
    rows = []
    for number, split in enumerate(["train", "test"]):
        organ = np.zeros((10, 8, 5), np.uint8)
        organ[1 : 3 + number, 2:6, 1] = 1
        nibabel.save(nibabel.Nifti1Image(organ * np.int16(200) - 100, affine), tmp_path / f"{number}.nii.gz")
        nibabel.save(nibabel.Nifti1Image(organ[::-1, :, ::-1], flipped), tmp_path / f"mask{number}.nii")
        rows.append(
            {"file_name": f"{number}.nii.gz", "mask_file_name": f"mask{number}.nii", "split": split, "sex": "f"}
        )
    return write_csv(tmp_path / "metadata.csv", rows)


def test_a_volume_is_a_row_for_each_slice(scans, tmp_path):
    data = load_dataset(scans, window="0,400")
    export_dataset(data, tmp_path / "out", ["sex"])
    for each in (data, load_dataset(tmp_path / "out"), as_rows(data.map(lambda row: {"text": "x"}))):
        facts, rows = describe(each), each["train"]
        assert (facts.volumes, facts.attributes, facts.grey_scaling) == (True, ["sex"], "window:0,400")
        assert volume_rows(rows) == [range(5)] and len(set(rows["patient_id"])) == 1
        images, masks = (np.stack(rows[name][:]) for name in ("image", "mask"))
        assert masks.sum() == 8 and np.array_equal(images, np.where(masks, 191, 64))
        assert [rows[4]["slice_spacing"], *rows[4]["spacing"]] == pytest.approx([3, 0.7, 0.5])
    with pytest.raises(InputError, match="not all there"):
        volume_rows(data["train"].select([0, 2]))


def test_volumes_are_inspected_and_are_kept_apart_from_images(scans, tmp_path, capsys):
    assert main(["data", "inspect", str(scans), "--window", "-600,1500"]) == 0
    assert (
        "Volumes: 2" in (printed := capsys.readouterr().out)
        and "10 x 8 x 5 (2)" in printed
        and "window:-600,1500" in printed
    )
    with pytest.raises(InputError, match="not classified"):
        load_dataset(scans, task="classification", columns="label=sex")
    scans.write_text(scans.read_text() + f"{save(tmp_path / 'a.png', picture(0)).name},,test,f\n")
    with pytest.raises(InputError, match="row 4: this is a single image"):
        load_dataset(scans)


def test_inspect_replaces_only_its_own_contact_sheet(tmp_path):
    mine = save(make_folder(tmp_path) / "contact_sheet.png", picture(0)).read_bytes()
    assert [main(["data", "inspect", str(tmp_path), "--output-dir", str(tmp_path)]) for _ in range(2)] == [0, 0]
    assert (tmp_path / "contact_sheet.png").read_bytes() == mine
    assert sorted(path.name for path in tmp_path.glob("contact*")) == ["contact_sheet-2.png", "contact_sheet.png"]


def blobs(*places):
    """A mask with a square of each class: its index, its centre's column and half its side."""
    mask = np.zeros((64, 64), np.uint8)
    for index, centre, half in places:
        mask[32 - half : 32 + half, centre - half : centre + half] = index
    return mask


@pytest.mark.parametrize(
    ("draw", "reason"),
    [
        (lambda shift: blobs((1, 18 + shift, 8), (2, 46 + shift, 8)), "a and b would change places"),
        (lambda shift: blobs((1, 32 + 3 * shift, 4), (2, 40 + 3 * shift, 4)), "a and b would change places"),
        (lambda shift: blobs((1, 18 + shift, 8)), "a keeps to one side of the image"),
        (lambda shift: blobs((1, 18 + shift, 8), (1, 46 + shift, 8)), None),
        (lambda shift: blobs((1, 32 + shift, 16), (2, 34 + shift, 8)), None),
        (lambda shift: blobs((1, 32 + 4 * shift, 5), (255, 5, 5)), None),
    ],
    ids=["lungs", "neighbours", "one lung", "both lungs as one", "cup in rim", "lesion anywhere"],
)
def test_mirroring_is_decided_from_the_masks(draw, reason):
    assert swapped_by_mirroring([draw(shift) for shift in range(-4, 5)], ["background", "a", "b"]) == reason
