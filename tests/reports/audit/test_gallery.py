import base64
import io
import re

import numpy as np
import pandas as pd
from PIL import Image

from fairdomain_hf.reports.audit.gallery import WorstCases
from fairdomain_hf.scoring.cases.mask_files import ScoredPair, score_mask_files
from tests.images.scans import AFFINE, nifti, organs


def test_the_gallery_shows_the_worst_slice_with_its_scanner_and_groups(tmp_path):
    prediction = organs()
    prediction[..., 4] = 0
    nifti(tmp_path / "r.nii", organs(), AFFINE)
    nifti(tmp_path / "p.nii", prediction, AFFINE)
    for name in ("good.nii", "<b>bad.nii"):
        nifti(tmp_path / name, np.zeros_like(prediction) + np.arange(6, dtype=np.uint8), AFFINE)
    table = pd.DataFrame({"file_name": ["good.nii", "<b>bad.nii"], "prediction_file_name": ["r.nii", "p.nii"]})
    table = table.assign(mask_file_name="r.nii", domain=["old", "<new>"], age=[30, 71], sex=["female", ""])
    gallery = WorstCases(keep=1)
    assert not gallery
    score_mask_files(table, tmp_path, on_case=gallery.add, attributes=["age*sex"])
    path = gallery.save(tmp_path / "audit")
    page = path.read_text()
    words = " ".join(re.sub(r"<[^>]*>", "", page).split())
    assert "&lt;b&gt;bad.nii scanner or site: &lt;new&gt;, age: 60+, sex: unknown" in words and "good.nii" not in page
    assert "class_2 0.800. Worst slice: 5 of 6" in words and path.stat().st_mode & 0o777 == 0o600
    left, right = (np.array(Image.open(io.BytesIO(base64.b64decode(b)))) for b in re.findall(r'base64,([^"]+)', page))
    # The slice is 9 mm by 7 mm, and the fifth of six levels is 204. Only the reference has an outline there.
    assert right.shape == (384, 299, 3) and (right == 204).all() and (left != 204).any()


def test_the_gallery_keeps_only_the_worst_in_order(tmp_path):
    gallery, mask = WorstCases(keep=2), organs()[..., 2]
    for number, dice in enumerate([0.9, 0.4, np.nan, 0.7, 0.2]):
        gallery.add(ScoredPair(f"case{number}", mask * 90, mask, mask, {"dice:a": dice, "dice:b": np.nan}, "_ab"))
    assert re.findall(r"case\d", gallery.save(tmp_path).read_text()) == ["case4", "case1"]
