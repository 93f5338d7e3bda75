"""Volumes are predicted slice by slice, saved on their image's grid, and scored whole."""

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest

from fairdomain_hf import audit
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction.command import predict
from fairdomain_hf.tables.rows import write_table
from tests.inference.stock import thresholding

# Stored with the slices first and two axes reversed, and with the slices last.
AFFINES = [
    np.array([[0, 0, -0.5, 4], [0, -0.5, 0, 9], [3, 0, 0, -2], [0, 0, 0, 1]]),
    np.array([[0.5, 0, 0, 1], [0, 0.5, 0, 2], [0, 0, 3, 3], [0, 0, 0, 1]]),
]


def bright(shape, seed):
    return np.random.default_rng(seed).random(shape) < 0.3


def test_a_volumes_prediction_overlays_its_image_and_is_scored_whole(tmp_path):
    rows, dice = [], []
    for case, (affine, shape) in enumerate(zip(AFFINES, [(5, 8, 8), (8, 8, 11)], strict=True)):
        drawn, truth = bright(shape, case), bright(shape, case) & ~bright(shape, 9)
        nibabel.save(nibabel.Nifti1Image(drawn * np.int16(900) - 100, affine), tmp_path / f"{case}.nii.gz")
        nibabel.save(nibabel.Nifti1Image(truth.astype(np.uint8), affine), tmp_path / f"mask{case}.nii.gz")
        rows.append({"file_name": f"{case}.nii.gz", "mask_file_name": f"mask{case}.nii.gz", "split": "test"})
        dice.append(2 * truth.sum() / (truth.sum() + drawn.sum()))
    write_table(pd.DataFrame(rows), tmp_path / "metadata.csv")
    table = predict(thresholding(), tmp_path, tmp_path / "new", batch_size=3, outlines=True).table
    for case, row in enumerate(table.to_dict("records")):
        saved = nibabel.load(tmp_path / "new" / row["prediction_file_name"])
        assert np.array_equal(saved.affine, AFFINES[case])
        assert np.array_equal(saved.dataobj, bright(saved.shape, case))
        assert row["size:spot"] == bright(saved.shape, case).mean()
        assert (tmp_path / "new" / row["outline_file_name"]).is_file()
    flags = {"mask_values": "1=spot", "resamples": 100}
    evaluated = evaluate_model(thresholding(), tmp_path, tmp_path / "out", **flags).audit.cases
    audited = audit(tmp_path / "new/predictions.csv", **flags).cases
    assert list(evaluated["dice:spot"]) == pytest.approx(dice)
    for column in ("dice:spot", "hd95:spot", "nsd:spot", "volume_error:spot", "confidence:spot"):
        assert list(evaluated[column]) == pytest.approx(list(audited[column]))


def test_a_folder_of_dicom_slices_is_one_volume(tmp_path):
    drawn, series = bright((4, 8, 8), 0), pydicom.uid.generate_uid()
    (folder := tmp_path / "scans/patient.1").mkdir(parents=True)
    for place, name in enumerate("cadb"):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.CTImageStorage, pydicom.uid.generate_uid()
        file.set_pixel_data(drawn[place] * np.uint16(900), "MONOCHROME2", 16)
        file.SeriesInstanceUID, file.PixelSpacing = series, [0.5, 0.5]
        file.ImageOrientationPatient, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, 2 * place]
        file.save_as(folder / name, enforce_file_format=True)
    (row,) = predict(thresholding(), tmp_path / "scans", tmp_path / "new").table.to_dict("records")
    assert (row["file_name"], row["prediction_file_name"]) == ("../scans/patient.1", "masks/patient.1.nii.gz")
    saved = nibabel.load(tmp_path / "new" / row["prediction_file_name"])
    # DICOM's axes point left and back, and NIfTI's right and forward.
    found = nibabel.affines.apply_affine(saved.affine, np.argwhere(saved.dataobj))
    assert sorted(map(tuple, found)) == sorted((-x / 2, -y / 2, 2 * z) for z, y, x in np.argwhere(drawn))
