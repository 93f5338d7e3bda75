"""A stored classifier that enlarges its images predicts what it did."""

from pathlib import Path

import pytest

from fairdomain_hf import predict

STORED = Path(__file__).parents[1] / "fixtures" / "classifier-format-4"


def test_the_classifier_gives_the_score_that_it_gave(tmp_path):
    table = predict(STORED / "model", STORED / "eye.png", tmp_path / "out").table
    assert table["score:glaucoma"].item() == pytest.approx(0.570215, abs=1e-5)
