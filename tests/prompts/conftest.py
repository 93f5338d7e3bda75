import datasets
import numpy as np
import pytest

from fairdomain_hf.prompts import similarity


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache"


class Encoder:
    """Gives each text the cosine listed for it, or else 1, against any text that is not listed."""

    def __init__(self):
        self.cosines, self.batches = {}, []

    def encode(self, texts, **options):
        self.batches.append(texts)
        cosines = np.array([self.cosines.get(text, 1.0) for text in texts])
        return np.stack([cosines, np.sqrt(1 - cosines**2)], axis=1)


@pytest.fixture
def encoder(monkeypatch):
    stand_in = Encoder()
    monkeypatch.setattr(similarity, "load_encoder", lambda *_: stand_in)
    return stand_in
