"""A stored 3-D network predicts what it did."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

from fairdomain_hf import predict

STORED = Path(__file__).parents[1] / "fixtures" / "volumes-format-3"


def test_the_network_draws_the_mask_that_it_drew(tmp_path):
    pytest.importorskip("monai")
    predict(STORED / "model", STORED / "scan.nii.gz", tmp_path / "out")
    before, now = nibabel.load(STORED / "mask.nii.gz"), nibabel.load(tmp_path / "out/masks/scan.nii.gz")
    assert 0 < before.get_fdata().mean() < 0.5
    assert np.array_equal(now.dataobj, before.dataobj) and np.array_equal(now.affine, before.affine)
