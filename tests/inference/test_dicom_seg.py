"""From an archive's files to a SEG that goes back into it."""

import highdicom
import nibabel
import numpy as np
import pandas as pd
import pytest
from torch import nn

from fairdomain_hf import audit, load_dataset, wrap
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import read_mask
from fairdomain_hf.images.voxels import read_voxels
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction.command import predict
from tests.images.archives import box, ct, enhanced, rtstruct, seg, slices_of
from tests.images.scans import AFFINE, nifti
from tests.inference.stock import thresholding

BRIGHT = np.zeros((8, 8, 5), dtype=bool)
BRIGHT[1:5, 2:5, 1:3] = True


def test_a_seg_reads_back_as_the_nifti_beside_it(tmp_path, capsys):
    scan = ct(tmp_path / "ct", BRIGHT * 900 - 500)
    (row,) = predict(thresholding(), scan, tmp_path / "new", dicom_seg=True).table.to_dict("records")
    path, uids = tmp_path / "new" / row["seg_file_name"], [each.SOPInstanceUID for each in slices_of(scan)]
    frames = highdicom.seg.segread(path).get_pixels_by_source_instance(uids, combine_segments=True)
    np.testing.assert_array_equal(frames.T, nibabel.load(tmp_path / "new" / row["prediction_file_name"]).dataobj)
    np.testing.assert_array_equal(frames.T, BRIGHT)
    assert path.stat().st_mode & 0o077 == 0
    assert "patients' names" in capsys.readouterr().out


def edited(scan, change):
    for number, image in enumerate(slices_of(scan)):
        change(image, number)
        image.save_as(image.filename)
    return scan


def rounded_otherwise(image, number):
    image.ImageOrientationPatient = [round(each + 1e-6 * (number % 2), 7) for each in image.ImageOrientationPatient]


@pytest.mark.parametrize(
    "change",
    [
        rounded_otherwise,
        lambda image, _: setattr(image, "PatientSex", "U"),
        lambda image, _: setattr(image, "PatientName", "Surname"),
        lambda image, _: setattr(image, "SliceThickness", None),
        lambda image, _: image.pop("SliceThickness", None),
        lambda image, _: setattr(image, "SpacingBetweenSlices", -5),
    ],
)
def test_any_series_that_is_read_gets_a_seg_and_no_name_is_printed(change, tmp_path, recwarn):
    scan = edited(ct(tmp_path / "ct", BRIGHT * 900 - 500), change)
    path = tmp_path / "new" / predict(thresholding(), scan, tmp_path / "new", dicom_seg=True).table["seg_file_name"][0]
    assert not [each for each in recwarn if "Surname" in str(each.message)]
    assert highdicom.seg.segread(path).pixel_array.sum() == read_mask(path).sum() == BRIGHT.sum()


def test_a_3d_network_reads_declared_padding_as_a_converted_file_holds_it(tmp_path):
    values = BRIGHT * 900 - 500
    values[0] = -2000
    scan = edited(ct(tmp_path / "ct", values), lambda image, _: image.add_new("PixelPaddingValue", "SS", -2000))
    np.testing.assert_array_equal(read_voxels(scan).values[0], values)


def test_a_series_that_states_no_spacing_is_not_resampled(tmp_path):
    scan = edited(ct(tmp_path / "ct", BRIGHT * 900 - 500), lambda image, _: image.pop("PixelSpacing"))
    model = wrap(
        nn.Conv3d(1, 2, 1), "segmentation", ["background", "spot"], (8, 8, 4), spacing=(1, 1, 2), intensity="none"
    )
    with pytest.raises(InputError, match="spacing"):
        predict(model, scan, tmp_path / "new")


def test_no_seg_is_promised_for_other_formats(tmp_path):
    image = nifti(tmp_path / "a.nii", BRIGHT * np.int16(900), AFFINE)
    with pytest.raises(InputError, match="--dicom-seg"):
        predict(thresholding(), image, tmp_path / "new", dicom_seg=True)


def test_a_series_that_no_seg_can_refer_to_keeps_its_mask(tmp_path):
    scan = ct(tmp_path / "ct", BRIGHT * 900 - 500)
    for image in slices_of(scan):
        del image.StudyInstanceUID
        image.save_as(image.filename)
    result = predict(thresholding(), scan, tmp_path / "new", dicom_seg=True)
    assert len(result.table) == 1
    assert "No SEG can refer" in result.unreadable["problem"][0]


def test_datasets_and_evaluate_read_outlines(tmp_path):
    scans = [ct(tmp_path / name, BRIGHT * 900 - 500 + number) for number, name in enumerate("ab")]
    drawn = np.roll(BRIGHT, 1, axis=0)
    seg(tmp_path / "a.dcm", slices_of(scans[0]), {"Spot": drawn})
    rtstruct(tmp_path / "b.dcm", {"BODY": box((0, 8), (0, 8), range(5)), "GTV-1": box((2, 6), (2, 5), (1, 2))})
    enhanced(tmp_path / "frames.dcm", slices_of(scans[1]))
    rows = {"file_name": ["a", "frames.dcm"], "mask_file_name": ["a.dcm", "b.dcm"], "patient_id": [1, 2]}
    pd.DataFrame(rows).assign(split="test").to_csv(tmp_path / "metadata.csv", index=False)
    values = "1=spot,GTV-1=spot"
    masks = load_dataset(tmp_path, mask_values=values)["test"]["mask"]
    assert sum(np.count_nonzero(mask) for mask in masks) == 2 * drawn.sum()
    flags = {"mask_values": values, "resamples": 100}
    assert (
        evaluate_model(thresholding(), tmp_path, tmp_path / "out", **flags).audit.cases["dice:spot"].tolist()
        == [0.75] * 2
    )
    predict(thresholding(), tmp_path, tmp_path / "new")
    assert audit(tmp_path / "new/predictions.csv", **flags).cases["dice:spot"].tolist() == [0.75] * 2
