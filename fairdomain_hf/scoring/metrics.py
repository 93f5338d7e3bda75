"""Every metric: its name, unit, direction and wording, the tasks that have it, and how it is computed.

An entry in `METRICS` is all that a new metric needs. Audits, reports, grids and the `evaluate` modules read it here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairdomain_hf.scoring.cases.optic_disc import cup_to_disc_error


@dataclass(frozen=True)
class Structure:
    """One class in one case's two masks, which are cropped to the box round all structures. Both may lack it."""

    index: int
    label_maps: tuple[np.ndarray, np.ndarray]
    spacing: tuple[float, ...]  # along the label maps' axes
    voxel: float | None  # in millilitres, or 1 without a spacing; None for a 2-D image
    in_both: int
    in_reference: int
    in_prediction: int
    hd95: float | None
    surface_dice: float | None

    @property
    def reference(self) -> np.ndarray:
        return self.label_maps[0] == self.index

    @property
    def prediction(self) -> np.ndarray:
        return self.label_maps[1] == self.index


@dataclass(frozen=True)
class ClassScores:
    """One class against the rest. Every array has an entry for each case."""

    positive: np.ndarray
    called: np.ndarray  # positive, by the model
    score: np.ndarray


@dataclass(frozen=True)
class MaskMetric:
    """A number for each case, and a group's score is their mean. The function gives None where it does not apply."""

    of_structure: Callable[[Structure], float | None] | None = None
    of_image: Callable[[np.ndarray, np.ndarray, Sequence[str]], float | None] | None = None  # 2-D masks and class names
    is_overlap: bool = False  # it needs only the pixel counts, so it is taken even where distances are not
    units: tuple[str | None, str | None] | None = None  # with and without a spacing, if it depends on that


@dataclass(frozen=True)
class ClassMetric:
    """A classifier's metric. By default, the mean of a number for each case, for each class against the rest."""

    of_cases: Callable[[ClassScores], np.ndarray] | None = None  # the other estimators read the labels and scores
    estimator: Literal["mean", "auc", "calibration"] = "mean"
    among: Callable[[ClassScores], np.ndarray] | None = None  # the cases on which it is defined, if not all
    if_none: str = "no defined score"
    needs: Literal["threshold", "probabilities"] | None = None
    # "top class" is each case's likeliest one where classes exclude each other, and each class where they do not.
    taken_on: Literal["each class", "top class", "any finding"] = "each class"
    bounds: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Metric:
    name: str  # in columns, flags and records
    title: str
    meaning: str = ""
    if_worse: str = "scores worse"  # after "the model"
    computed: MaskMetric | ClassMetric | None = None  # None for what a model or a user's table states
    better: Literal["higher", "lower", "zero"] = "higher"
    is_share: bool = False  # so it is shown in percent
    is_primary: bool = False  # the one by which its task is judged
    is_leading: bool = False  # short tables show it
    is_comparable: bool = True  # between domains; prevalence or noise alone moves the others
    needs_labels: bool = True
    no_verdict: str | None = None  # why its gaps are not tested

    @property
    def higher_is_better(self) -> bool:
        return self.better == "higher"

    @property
    def in_own_units(self) -> bool:
        """Whether it is a length or a volume, for which the usual margin means nothing."""
        return isinstance(self.computed, MaskMetric) and any(self.computed.units or ())

    @property
    def tasks(self) -> tuple[str, ...]:
        if isinstance(self.computed, ClassMetric):
            return ("multi-label",) if self.computed.taken_on == "any finding" else ("classification", "multi-label")
        return ("segmentation",) if self.computed else ()


def _dice(structure: Structure) -> float:
    total = structure.in_reference + structure.in_prediction
    return 2 * structure.in_both / total if total else 1.0


def _iou(structure: Structure) -> float:
    union = structure.in_reference + structure.in_prediction - structure.in_both
    return structure.in_both / union if union else 1.0


def _volume_error(structure: Structure) -> float | None:
    return structure.voxel and abs(structure.in_prediction - structure.in_reference) * structure.voxel


def _share_right(among: Callable[[ClassScores], np.ndarray], if_none: str) -> ClassMetric:
    return ClassMetric(lambda cases: cases.called == cases.positive, among=among, if_none=if_none, needs="threshold")


def _signal(name: str, title: str, meaning: str, is_share: bool = True, higher: bool = True) -> Metric:
    return Metric(
        name,
        title,
        meaning,
        better="higher" if higher else "lower",
        is_share=is_share,
        needs_labels=False,
        no_verdict="it needs no label, so it can warn but never clear",
    )


_OUTLINES = "draws less accurate outlines"
_PROBABILITIES = "gives less reliable probabilities"
FALSE_OUTLINES = "false_outlines"
FOLLOWS_PREVALENCE = "it follows prevalence, so a gap in it is no sign of unfairness"

_ENTRIES = [
    Metric(
        "dice",
        "Dice",
        "The overlap of the model's outline with the reference, from 0 (none) to 1.",
        _OUTLINES,
        MaskMetric(_dice, is_overlap=True),
        is_primary=True,
        is_leading=True,
    ),
    Metric(
        "iou",
        "IoU",
        "A stricter measure of overlap than Dice. 1 is perfect.",
        _OUTLINES,
        MaskMetric(_iou, is_overlap=True),
    ),
    Metric(
        "hd95",
        "HD95",
        "The distance within which 95% of each border lies from the other. A miss counts as the image's diagonal.",
        _OUTLINES,
        MaskMetric(lambda structure: structure.hd95, units=("mm", "px")),
        better="lower",
    ),
    Metric(
        "nsd",
        "Surface Dice",
        "The share of the two borders that lie within the tolerance of each other.",
        _OUTLINES,
        MaskMetric(lambda structure: structure.surface_dice, units=(None, None)),
    ),
    Metric(
        "volume_error",
        "Volume error",
        "How far the structure's volume lies from the reference's.",
        "measures volumes less accurately",
        MaskMetric(_volume_error, units=("mL", "voxels")),
        better="lower",
    ),
    Metric(
        "cdr_error",
        "Cup-to-disc error",
        "The error in the vertical cup-to-disc ratio.",
        _OUTLINES,
        MaskMetric(of_image=cup_to_disc_error),
        better="lower",
    ),
    Metric(
        FALSE_OUTLINES,
        "False-outline rate",
        "Of the cases without the structure, the share in which the model drew one.",
        "draws more often where there is nothing",
        better="lower",
        is_share=True,
    ),
    Metric(
        "auc",
        "AUC",
        "How often a patient with the condition scores higher than one without. 0.5 is chance and 1 is perfect.",
        "is worse at telling who has the condition",
        ClassMetric(estimator="auc"),
        is_primary=True,
        is_leading=True,
    ),
    Metric(
        "sensitivity",
        "Sensitivity",
        "The share of positive cases that are found.",
        "misses more cases",
        _share_right(lambda cases: cases.positive, "no positive case"),
        is_share=True,
        is_leading=True,
    ),
    Metric(
        "specificity",
        "Specificity",
        "The share of negative cases that are cleared.",
        "raises more false alarms",
        _share_right(lambda cases: ~cases.positive, "no negative case"),
        is_share=True,
        is_leading=True,
    ),
    Metric(
        "ppv",
        "PPV",
        "Of the cases called positive, the share that are. It follows the prevalence.",
        computed=_share_right(lambda cases: cases.called, "no case was called positive"),
        is_share=True,
        is_comparable=False,
        no_verdict=FOLLOWS_PREVALENCE,
    ),
    Metric(
        "npv",
        "NPV",
        "Of the cases called negative, the share that are. It follows the prevalence.",
        computed=_share_right(lambda cases: ~cases.called, "no case was called negative"),
        is_share=True,
        is_comparable=False,
        no_verdict=FOLLOWS_PREVALENCE,
    ),
    Metric(
        "called_healthy",
        "Sick but called healthy",
        "Of the cases with any finding, the share in which the model found none.",
        "calls more sick patients healthy",
        ClassMetric(
            lambda cases: ~cases.called,
            among=lambda cases: cases.positive,
            if_none="no sick case",
            needs="threshold",
            taken_on="any finding",
        ),
        better="lower",
        is_share=True,
    ),
    Metric(
        "calibration_error",
        "Calibration error",
        "How far the stated probabilities lie from the rates observed. Chance alone raises it in a small group.",
        _PROBABILITIES,
        ClassMetric(estimator="calibration", needs="probabilities", taken_on="top class"),
        better="lower",
        is_comparable=False,
    ),
    Metric(
        "calibration_bias",
        "Calibration bias",
        "The mean stated probability less the rate observed. Above 0, the model overstates the risk.",
        _PROBABILITIES,
        ClassMetric(
            lambda cases: cases.score - cases.positive, needs="probabilities", taken_on="top class", bounds=(-1, 1)
        ),
        better="zero",
        is_comparable=False,
    ),
    _signal(
        "confidence",
        "Confidence",
        "The model's own guess at how well it did. It flatters, so it can only warn.",
        is_share=False,
    ),
    _signal("size", "Outlined area", "The share of the image that the model marks as the structure."),
    _signal("called_positive", "Called positive", "The share of cases that the model calls positive."),
    _signal(
        "unfamiliar",
        "Unfamiliar images",
        "The share of images unlike those of training or the reference.",
        higher=False,
    ),
    _signal("score", "score", "", is_share=False),
]
METRICS = {metric.name: metric for metric in _ENTRIES}


def metric_named(name: str) -> Metric:
    """A column of the user's own numbers has only its name."""
    return METRICS.get(name) or Metric(name, name)


def metrics_of(task: str) -> list[Metric]:
    return [metric for metric in METRICS.values() if task in metric.tasks]


def mask_metrics() -> dict[str, MaskMetric]:
    """The stems of all the columns that hold a mask's scores, and how each is computed."""
    return {name: metric.computed for name, metric in METRICS.items() if isinstance(metric.computed, MaskMetric)}


def structure_metrics() -> list[str]:
    """Those of the `mask_metrics` that have a column for each class, as in `dice:cup`."""
    return [name for name, computed in mask_metrics().items() if computed.of_structure]


def class_metrics() -> dict[str, ClassMetric]:
    return {name: metric.computed for name, metric in METRICS.items() if isinstance(metric.computed, ClassMetric)}
