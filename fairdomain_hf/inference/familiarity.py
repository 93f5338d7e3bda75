"""Whether an image is unlike those that a model was trained on, or unlike a reference.

An image's appearance is a few numbers for its brightness, colour, layout and texture. A model stores how those spread
over its training patients. A `Reference` is made anew from old scans, so it can hold the model's features of each too.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from fairdomain_hf.data.volumes import spread_evenly

if TYPE_CHECKING:
    from datasets import Dataset

Summary = dict[str, Any]

VERSION = 1  # of `appearance`; a summary of another version is not used
MIN_PATIENTS, MAX_PATIENTS = 20, 300
_SIDE, _CELLS, _SLICES = 64, 4, 5
_PATIENTS_PER_DIRECTION, _MAX_DIRECTIONS = 10, 8
_MIN_SPREAD = 0.01  # grey images have no spread in colour, and a faint tint is not to count as endlessly far
_MAX_DEVIATIONS = 2.5
_FOLDS, _LIMIT_DEVIATIONS = 5, 3.0
MAX_REFERENCE_PATIENTS = 1000
_NEIGHBOURS, _SHARE_MARKED = 5, 0.025
_SAME_IMAGE = 1e-7  # in cosine distance. Another batch rounds an image's features otherwise


def remember_images(model: Any, rows: "Dataset") -> None:
    """Add to a model's config what these training images look like, in a summary for each domain.

    Domains of fewer than 20 patients are pooled, and left out if they are still fewer.
    """
    from fairdomain_hf.data.case_rows import Cases  # `predict` on files need not wait for `datasets`

    cases = Cases(rows)
    frame = cases.frame.sample(frac=1, random_state=0).drop_duplicates(["domain", "patient_id"])
    patients = frame.groupby("domain")["patient_id"].transform("size")
    summaries = list(model.config.training_images)
    for _, part in frame.groupby(frame["domain"].where(patients >= MIN_PATIENTS, "")):
        if len(chosen := part.drop_duplicates("patient_id").index[:MAX_PATIENTS]) >= MIN_PATIENTS:
            summary = summarise(np.array([appearance(cases.pictures(case, most=_SLICES)) for case in chosen]))
            if summary not in summaries:
                summaries.append(summary)
    model.config.training_images = summaries


def summaries_of(model: Any) -> list[Summary]:
    return [summary for summary in model.config.training_images if summary["version"] == VERSION]


def thumbnail(picture: np.ndarray, side: int) -> Image.Image:
    return Image.fromarray(picture).resize((side, side), Image.Resampling.BOX, reducing_gap=3)


def appearance(pictures: np.ndarray) -> np.ndarray:
    """The numbers for one case, from a stack of its one picture or of a volume's slices."""
    return np.mean([_appearance(pictures[place]) for place in spread_evenly(len(pictures), _SLICES)], axis=0)


def _appearance(picture: np.ndarray) -> np.ndarray:
    red, green, blue = np.asarray(thumbnail(picture, _SIDE).convert("RGB")).transpose(2, 0, 1) / np.float32(255)
    grey = (red + green + blue) / 3
    levels = np.sort(grey, axis=None)[(np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * grey.size).astype(int)]
    tints = [red - green, blue - green]
    layout = grey.reshape(_CELLS, -1, _CELLS, _SIDE // _CELLS).mean((1, 3)).ravel() - grey.mean()
    edges = [np.abs(turned[step:] - turned[:-step]).mean() for turned in (grey, grey.T) for step in (1, 4, 16)]
    amounts = [grey.std(), np.hypot(*tints).mean(), *map(np.std, tints), *edges]  # they differ by factors
    shape = layout / (grey.std() + 0.02) / 10
    return np.concatenate([levels, np.mean(tints, axis=(1, 2)), shape, np.log(np.array(amounts) + 1e-3) / 10])


def summarise(patients: np.ndarray) -> Summary:
    """What is stored, from the `appearance` of one image of each patient.

    The limit comes from patients who were held out of the fit, since the fitted ones lie too close.
    """
    fold = np.arange(len(patients)) % _FOLDS
    held_out = np.concatenate(
        [_distances(_fit(patients[fold != each]), patients[fold == each]) for each in range(_FOLDS)]
    )
    logs = _reined_in(np.log(held_out + 1e-3))
    fitted = _fit(patients) | {"limit": np.exp(logs.mean() + _LIMIT_DEVIATIONS * logs.std(ddof=1))}
    return {"version": VERSION, **{name: np.round(np.float64(value), 3).tolist() for name, value in fitted.items()}}


def is_unfamiliar(summaries: Sequence[Summary], case: np.ndarray) -> bool:
    """Whether a case's `appearance` lies beyond the limit of every summary."""
    return all(_distances(summary, case[None])[0] > summary["limit"] for summary in summaries)


class Reference:
    """The images that count as familiar, from the `appearance` and the model's features of one of each patient.

    A model whose layers are hidden gives features of no width.
    """

    def __init__(self, appearances: np.ndarray, features: np.ndarray) -> None:
        self._summary, self._directions = summarise(appearances), np.array([_direction(each) for each in features])
        self._sparseness = np.array([self._nearest(each)[1] for each in features])
        distances = sorted(map(self._distance, features))
        # A further image from the same source lies beyond this rank with the chance `_SHARE_MARKED`.
        self._limit = distances[min(math.ceil((len(distances) + 1) * (1 - _SHARE_MARKED)), len(distances)) - 1]

    def is_unfamiliar(self, appearance: np.ndarray, features: np.ndarray) -> bool:
        return is_unfamiliar([self._summary], appearance) or self._distance(features) > self._limit

    def _distance(self, features: np.ndarray) -> float:
        """The same distance counts for more beside images that lie close together."""
        nearest, distance = self._nearest(features)
        return distance / np.sqrt(self._sparseness[nearest].mean() + _SAME_IMAGE) if distance else 0.0

    def _nearest(self, features: np.ndarray) -> tuple[np.ndarray, float]:
        """The nearest images and their mean cosine distance. An image is not its own, so it fares as a new one does."""
        distances = 1 - self._directions @ _direction(features)
        order = np.argsort(distances)
        nearest = order[distances[order] > _SAME_IMAGE][:_NEIGHBOURS]
        return nearest, float(distances[nearest].mean()) if len(nearest) else 0.0


def _direction(features: np.ndarray) -> np.ndarray:
    features = features.astype(float)
    return features / (np.linalg.norm(features) or 1)


def _reined_in(values: np.ndarray) -> np.ndarray:
    """One odd patient would else widen the limit, and leave a trace in what is stored."""
    centre = np.median(values, axis=0)
    reach = _MAX_DEVIATIONS * np.quantile(np.abs(values - centre), 0.9, axis=0) / 1.645
    return values.clip(centre - reach, centre + reach)


def _fit(patients: np.ndarray) -> dict[str, Any]:
    """A Gaussian with a few principal directions. A full covariance of few patients would span their own numbers."""
    patients = _reined_in(patients)
    mean, spread = patients.mean(0), np.hypot(patients.std(0), _MIN_SPREAD)
    _, lengths, directions = np.linalg.svd((patients - mean) / spread, full_matrices=False)
    variances, kept = lengths**2 / len(patients), min(len(patients) // _PATIENTS_PER_DIRECTION, _MAX_DIRECTIONS)
    rest = max(variances[kept:].sum() / (len(mean) - kept), 0.1)
    signs = np.sign(directions[:kept].sum(1, keepdims=True))
    return {
        "mean": mean,
        "spread": spread,
        "directions": signs * directions[:kept],
        "variances": np.append(np.maximum(variances[:kept], rest), rest),
    }


def _distances(summary: Mapping[str, Any], cases: np.ndarray) -> np.ndarray:
    """Mahalanobis distances."""
    directions, (*variances, rest) = np.array(summary["directions"]), summary["variances"]
    standard = (cases - summary["mean"]) / summary["spread"]
    along = standard @ directions.T
    return np.sqrt((along**2 / variances).sum(1) + ((standard - along @ directions) ** 2).sum(1) / rest)
