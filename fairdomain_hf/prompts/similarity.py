"""The cosine between a prompt and its rewrites."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError


@lru_cache(maxsize=1)
def load_encoder(name: str) -> Any:
    import torch
    from sentence_transformers import SentenceTransformer

    try:
        with torch.random.fork_rng(devices=[]):
            return SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the similarity encoder {name!r}. Name a sentence-transformers model that you can reach, or "
            f"its folder. ({str(error).splitlines()[0]})"
        ) from None


class Similarity:
    """One prompt's texts are embedded together and apart from all others, whose padding would move the last digits."""

    def __init__(self, encoder: str, prompt: str) -> None:
        self._encoder, self._prompt = encoder, prompt
        self._vectors: dict[str, np.ndarray] = {}

    def of(self, rewrites: Sequence[str]) -> list[float]:
        if new := [text for text in dict.fromkeys([self._prompt, *rewrites]) if text not in self._vectors]:
            vectors = load_encoder(self._encoder).encode(new, normalize_embeddings=True, show_progress_bar=False)
            self._vectors |= zip(new, vectors, strict=True)
        return [round(float(self._vectors[self._prompt] @ self._vectors[text]), 4) for text in rewrites]
