"""The cosine between a prompt and its rewrites."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.settings import SRCPSettings


@lru_cache(maxsize=1)
def load_encoder(name: str, tuned: bool) -> Any:
    """`tuned` multiplies through oneDNN, in float32 too. That moves last digits, which can reorder equal rewrites."""
    import torch
    from sentence_transformers import SentenceTransformer

    try:
        with torch.random.fork_rng(devices=[]):
            encoder = SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the similarity encoder {name!r}. Name a sentence-transformers model that you can reach, or "
            f"its folder. ({str(error).splitlines()[0]})"
        ) from None
    if tuned and encoder.device.type == "cpu" and torch.backends.mkldnn.is_available():
        for layer in encoder.modules():
            if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32 and layer.bias is not None:
                layer.forward = partial(_linear, layer.weight.detach().to_mkldnn(), layer.bias.detach().to_mkldnn())  # type: ignore[method-assign]
    return encoder


def _linear(weight: Any, bias: Any, features: Any) -> Any:
    """On AMD's processors this is twice as fast as torch's usual product."""
    import torch

    return torch.nn.functional.linear(features.to_mkldnn(), weight, bias).to_dense()


class Similarity:
    """One prompt's texts are embedded together and apart from all others, whose padding would move the last digits."""

    def __init__(self, settings: SRCPSettings, prompt: str) -> None:
        self._settings, self._prompt = settings, prompt
        self._vectors: dict[str, np.ndarray] = {}

    def of(self, rewrites: Sequence[str]) -> list[float]:
        if new := [text for text in dict.fromkeys([self._prompt, *rewrites]) if text not in self._vectors]:
            encoder = load_encoder(self._settings.similarity_encoder, self._settings.rephrase)
            vectors = encoder.encode(new, normalize_embeddings=True, show_progress_bar=False)
            self._vectors |= zip(new, vectors, strict=True)
        return [round(float(self._vectors[self._prompt] @ self._vectors[text]), 4) for text in rewrites]
