"""What format 2 wrote keeps working. See tests/fixtures/format-2/README.md; those files are never written again."""

from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize("run", sorted((FIXTURES / "format-2" / "cells").iterdir()), ids=lambda path: path.name)
@torch.no_grad()
def test_a_model_gives_its_stored_logits(run):
    inputs = AutoProcessor.from_pretrained(run / "model")([FIXTURES / "format-1" / "image.png"])
    found = AutoModel.from_pretrained(run / "model")(**inputs).logits
    np.testing.assert_allclose(found, np.load(run / "logits.npy"), atol=1e-5, rtol=1e-4)
