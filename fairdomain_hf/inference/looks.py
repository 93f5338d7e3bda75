"""Clusters of like images, found without labels."""

import warnings
from typing import IO

import numpy as np
import pandas as pd

from fairdomain_hf.tables.looks import LOOK, LOOK_DISTANCE

_MOST_FITTED, _DIRECTIONS, _STARTS = 4000, 32, 10


class LookFinder:
    """Gathers a vector for each case in a scratch file, so that memory does not grow with their number."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._count, self._width = scratch, 0, 0

    def add(self, vector: np.ndarray) -> None:
        self._scratch.write(vector.astype(np.float32).tobytes())
        self._count, self._width = self._count + 1, len(vector)

    def columns(self, looks: int) -> pd.DataFrame:
        """Each case's look, numbered from the commonest, and its distance from that look's centre."""
        from sklearn.cluster import KMeans  # It takes a second to import.
        from sklearn.decomposition import PCA
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.preprocessing import StandardScaler, normalize

        chosen = np.sort(np.random.default_rng(0).permutation(self._count)[:_MOST_FITTED])
        sample = np.concatenate([self._read(case, 1) for case in chosen])
        if not np.ptp(sample, axis=0).any():
            return pd.DataFrame({LOOK: 1, LOOK_DISTANCE: 0.0}, range(self._count))
        scaler = StandardScaler().fit(sample)
        axes = PCA(min(_DIRECTIONS, *sample.shape), random_state=0).fit(scaler.transform(sample))

        def placed(vectors: np.ndarray) -> np.ndarray:
            """Half whitened, so that a small mark counts beside the large differences in colour and framing."""
            return normalize(axes.transform(scaler.transform(vectors)) / (axes.explained_variance_ + 1e-6) ** 0.25)

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Copies give fewer looks.
            clusters = KMeans(min(looks, len(sample)), n_init=_STARTS, random_state=0).fit(placed(sample))
        parts = (clusters.transform(placed(self._read(at, _MOST_FITTED))) for at in range(0, self._count, _MOST_FITTED))
        found = pd.concat(
            [pd.DataFrame({LOOK: part.argmin(1), LOOK_DISTANCE: part.min(1).astype(float).round(4)}) for part in parts],
            ignore_index=True,
        )
        numbers = {cluster: number for number, cluster in enumerate(found[LOOK].value_counts().index, 1)}
        return found.assign(**{LOOK: found[LOOK].map(numbers)})

    def _read(self, first: int, count: int) -> np.ndarray:
        size = self._width * np.float32().nbytes
        self._scratch.seek(first * size)
        return np.frombuffer(self._scratch.read(count * size), np.float32).reshape(-1, self._width)
