"""SEG and RTSTRUCT as the references and predictions of audits, and as a dataset's masks."""

import numpy as np
import pandas as pd
import pytest

from fairdomain_hf import audit
from fairdomain_hf.errors import InputError
from tests.images.archives import box, ct, rtstruct, seg, slices_of
from tests.images.scans import AFFINE, nifti, organs

TRUTH, GUESS = organs(), organs(shift=1)
# The liver's 5 columns and the spleen's 3 rows are shifted by one.
DICE = {"dice:liver": 4 / 5, "dice:spleen": 2 / 3}


def write(kind, path, scan, labels, reverse=False):
    shift = int(labels is GUESS)
    names = {"Liver": 1, "Spleen": 2}
    names = dict(reversed(names.items())) if reverse else names
    path.parent.mkdir(exist_ok=True)
    if kind == "seg":
        return seg(path.with_suffix(".dcm"), slices_of(scan), {name: labels == value for name, value in names.items()})
    if kind == "rtstruct":
        boxes = {1: box((1 + shift, 6 + shift), (2, 6), (1, 2)), 2: box((8, 12), (5 + shift, 8 + shift), (2, 3, 4))}
        return rtstruct(path.with_suffix(".dcm"), {name: boxes[value] for name, value in names.items()})
    return nifti(path.with_suffix(".nii.gz"), labels, AFFINE)


def table(folder, reference, prediction):
    """The second case's structures are numbered the other way round."""
    scan = ct(folder / "ct", np.zeros(TRUTH.shape))
    rows = [
        {
            "patient_id": name,
            "file_name": scan,
            "mask_file_name": write(reference, folder / "truth" / name, scan, TRUTH, name == "b"),
            "prediction_file_name": write(prediction, folder / "guess" / name, scan, GUESS, name == "b"),
        }
        for name in "ab"
    ]
    return pd.DataFrame(rows).map(str)


def assert_scores(result):
    for column, dice in DICE.items():
        assert result.cases[column].tolist() == pytest.approx([dice] * 2)
    assert result.cases["hd95:spleen"].tolist() == pytest.approx([0.75] * 2)


@pytest.mark.parametrize(
    ("reference", "prediction"), [("seg", "seg"), ("rtstruct", "seg"), ("rtstruct", "nifti"), ("nifti", "rtstruct")]
)
def test_tables_and_folders_match_structures_by_name(tmp_path, reference, prediction):
    frame = table(tmp_path, reference, prediction)
    flags = {"resamples": 100, "mask_values": "1=liver,2=spleen" if "nifti" in (reference, prediction) else None}
    assert_scores(audit(frame, **flags))
    folders = {"references": tmp_path / "truth", "predictions": tmp_path / "guess"}
    if (reference, prediction) == ("rtstruct", "seg"):
        assert_scores(audit(frame[["patient_id", "file_name"]], **folders, **flags))
        with pytest.raises(InputError, match=r"no grid of their own.*file_name"):
            audit(frame[["patient_id"]], **folders, **flags)
    else:
        assert_scores(audit(frame[["patient_id"]], **folders, **flags))


@pytest.mark.parametrize(("reference", "prediction"), [("seg", "nifti"), ("nifti", "seg")])
def test_numbers_that_change_from_case_to_case_are_not_followed(tmp_path, reference, prediction):
    frame = table(tmp_path, reference, prediction)
    with pytest.raises(InputError, match="--prediction-values"):
        audit(frame, resamples=100)
    assert sorted(audit(frame.head(1), resamples=100).cases.filter(like="dice:").iloc[0]) == sorted(DICE.values())


def test_two_segs_of_different_series_are_refused(tmp_path):
    frame, other = table(tmp_path, "seg", "seg"), ct(tmp_path / "other", np.zeros(TRUTH.shape), SeriesInstanceUID="1.4")
    write("seg", tmp_path / "guess/b", other, GUESS)
    with pytest.raises(InputError, match=r"drawn on the series"):
        audit(frame.drop(columns="file_name"), resamples=100)
