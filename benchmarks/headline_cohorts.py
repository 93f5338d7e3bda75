"""Simulated cohorts on which `audit_calibration.py` measures the headline: of sound models, and with each fault."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

Each = float | Sequence[float]  # for all groups, or for each


@dataclass(frozen=True)
class Cohort:
    name: str
    draw: Callable[[Generator], pd.DataFrame]
    options: dict[str, Any] = field(default_factory=dict)
    finding: str | None = None  # what the audit should report


def _per_case(values: Each, sizes: Sequence[int]) -> np.ndarray:
    return np.repeat(np.broadcast_to(values, len(sizes)), sizes)


def _names(sizes: Sequence[int], by: str) -> pd.DataFrame:
    return pd.DataFrame({by: np.repeat([f"g{index}" for index in range(len(sizes))], sizes)})


def _beta(rng: Generator, mean: np.ndarray, spread: float) -> np.ndarray:
    concentration = mean * (1 - mean) / spread**2 - 1
    return rng.beta(mean * concentration, (1 - mean) * concentration)


def dice(
    rng: Generator, sizes: Sequence[int], mean: Each = 0.85, failures: Each = 0, by: str = "group", spread: float = 0.1
) -> pd.DataFrame:
    """Skewed scores. The true mean includes the `failures`, which score 0."""
    failing = _per_case(failures, sizes)
    scores = _beta(rng, _per_case(mean, sizes) / (1 - failing), spread)
    return _names(sizes, by).assign(dice=scores * (rng.random(len(scores)) >= failing))


def scores(
    rng: Generator, sizes: Sequence[int], right: Each = 0.85, shift: Each = 0, by: str = "group"
) -> pd.DataFrame:
    """Binormal scores at a prevalence of 30%. Without a `shift`, sensitivity and specificity are both `right`."""
    label = rng.random(sum(sizes)) < 0.3
    logit = (2 * label - 1) * special.ndtri(_per_case(right, sizes)) + _per_case(shift, sizes)
    return _names(sizes, by).assign(label=1 * label, score=special.expit(logit + rng.normal(size=len(label))))


def right_for(auc: float) -> float:
    return special.ndtr(special.ndtri(auc) / np.sqrt(2))


def one_week(rng: Generator) -> pd.DataFrame:
    frame = scores(rng, [60]).drop(columns="group")
    races = rng.choice(["a", "b", "c", "d", ""], 60, p=[0.45, 0.2, 0.15, 0.1, 0.1])
    return frame.assign(race=races, sex=rng.choice(["f", "m"], 60), age=rng.integers(30, 90, 60))


def with_unknown(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.replace({"group": {"g0": ""}})


def with_healthy(rng: Generator, false: Each) -> pd.DataFrame:
    """Two groups, each of 50 patients with a lesion and 50 without."""
    drawn = rng.random(100) < _per_case(false, [50, 50])
    healthy = _names([50, 50], "group").assign(dice=1.0 * ~drawn, reference_pixels=0)
    return pd.concat([dice(rng, [50, 50]).assign(reference_pixels=100), healthy], ignore_index=True)


def unlabelled(rng: Generator, targets: int, confidence: Each = 0.85, unfamiliar: float = 0.1) -> pd.DataFrame:
    """The labelled source `g0` and unlabelled targets, each with two groups of 30."""

    def site(name: str, sure: Each, flagged: float) -> pd.DataFrame:
        frame = dice(rng, [30, 30], sure).rename(columns={"dice": "confidence:lesion"})
        signs = {"size:lesion": rng.lognormal(-3, 0.6, 60), "unfamiliar": 1 * (rng.random(60) < flagged)}
        return frame.assign(domain=name, **signs)

    source = site("g0", 0.85, 0.1).assign(**{"dice:lesion": dice(rng, [60])["dice"]})
    return pd.concat([source, *(site(f"new{n}", confidence, unfamiliar) for n in range(targets))], ignore_index=True)


def distances(rng: Generator, size: int, mean: float) -> pd.DataFrame:
    return pd.DataFrame({"hd95": mean * rng.lognormal(-(0.7**2) / 2, 0.7, size)})


FLOOR, SOURCE = {"require": "dice=0.8"}, {"source": "g0"}
SIX, TEN = [200, 25, 20, 12, 8, 6], [30] * 10
SOUND = [
    Cohort("Dice 0.05 above its floor, six groups of 6 to 200", lambda rng: dice(rng, SIX), FLOOR),
    Cohort("Dice exactly at its floor, ten groups of 30", lambda rng: dice(rng, TEN, 0.8), FLOOR),
    Cohort(
        "Sensitivity exactly at its floor, ten groups of 40",
        lambda rng: scores(rng, [40] * 10),
        {"require": "sensitivity=0.85"},
    ),
    Cohort("Dice, ten sites of 30, 5% failures", lambda rng: dice(rng, TEN, 0.8, 0.05, "domain")),
    Cohort(
        "Dice exactly at its floor, a source and nine targets of 30",
        lambda rng: dice(rng, TEN, 0.8, by="domain", spread=0.15),
        FLOOR | SOURCE,
    ),
    Cohort("Classifier, ten sites of 100", lambda rng: scores(rng, [100] * 10, by="domain")),
    Cohort("Classifier, a source and a target of 150", lambda rng: scores(rng, [150] * 2, by="domain"), SOURCE),
    Cohort("Classifier of AUC 0.8, five sites of 25", lambda rng: scores(rng, [25] * 5, right_for(0.8), by="domain")),
    Cohort("Classifier, one week's 60 cases, three attributes", one_week, {"attributes": "race,sex,age"}),
    Cohort("Dice, nine groups of 30 and 30 unknown", lambda rng: with_unknown(dice(rng, TEN))),
    Cohort("Dice, false outlines on 10% of the healthy", lambda rng: with_healthy(rng, 0.1)),
    Cohort("No labels on nine targets of 60, 10% unfamiliar", lambda rng: unlabelled(rng, 9), SOURCE),
]
NEAR_A_FLOOR = [
    Cohort("Dice 0.005 below, in a group of 200", lambda rng: dice(rng, [200, 200], [0.795, 0.85]), FLOOR),
    Cohort("Dice 0.005 below, 25 patients", lambda rng: dice(rng, [25], 0.795), FLOOR),
    Cohort(
        "Dice 0.005 below through 8% failures, 40 patients",
        lambda rng: dice(rng, [40], 0.795, 0.08, spread=0.03),
        FLOOR,
    ),
    Cohort(
        "Sensitivity 0.005 below 0.9, 300 cases", lambda rng: scores(rng, [300], 0.895), {"require": "sensitivity=0.9"}
    ),
    Cohort("AUC 0.005 below 0.8, 100 cases", lambda rng: scores(rng, [100], right_for(0.795)), {"require": "auc=0.8"}),
    Cohort("Log-normal HD95 0.1 over 5, 30 patients", lambda rng: distances(rng, 30, 5.1), {"require": "hd95=5"}),
    Cohort("Dice 0.1 below, in one of ten groups of 30", lambda rng: dice(rng, TEN, [0.7, *[0.85] * 9]), FLOOR),
    Cohort("Dice 0.05 above, two groups of 100", lambda rng: dice(rng, [100, 100]), FLOOR),
]
FAULTY = [
    Cohort(
        "Dice falls by 0.1, two sites of 30", lambda rng: dice(rng, [30, 30], [0.85, 0.75], by="domain"), SOURCE, "fall"
    ),
    Cohort(
        "Dice is 0.1 lower at one of ten sites of 30",
        lambda rng: dice(rng, TEN, [*[0.85] * 9, 0.75], by="domain"),
        finding="fall",
    ),
    Cohort(
        "AUC falls from 0.93 to 0.8, two sites of 150",
        lambda rng: scores(rng, [150, 150], [0.85, right_for(0.8)], by="domain"),
        SOURCE,
        "fall",
    ),
    Cohort("AUC 0.5, 100 cases", lambda rng: scores(rng, [100], 0.5), finding="chance"),
    Cohort("Dice 0.05 below its floor, 30 patients", lambda rng: dice(rng, [30], 0.75), FLOOR, "floor"),
    Cohort(
        "Sensitivity 85% against 65% at equal AUC, two sites of 300",
        lambda rng: scores(rng, [300, 300], shift=[0, -0.65], by="domain"),
        finding="threshold_shift",
    ),
    Cohort(
        "Ten sites of 150 at equal AUC, with scores shifted apart",
        lambda rng: scores(rng, [150] * 10, shift=np.linspace(-0.8, 0.8, 10).tolist(), by="domain"),
        finding="threshold_shift",
    ),
    Cohort(
        "False outlines on 40% against 10% of the healthy",
        lambda rng: with_healthy(rng, [0.4, 0.1]),
        finding="disparity",
    ),
    Cohort(
        "Dice 0.1 lower for 30 unknown, beside two groups of 100",
        lambda rng: with_unknown(dice(rng, [30, 100, 100], [0.75, 0.85, 0.85])),
        finding="unknown_worse",
    ),
    Cohort(
        "Dice 0.15 lower in a group of 10, beside 200",
        lambda rng: dice(rng, [10, 200], [0.7, 0.85]),
        finding="untested_gap",
    ),
    Cohort("30% of 60 images unfamiliar", lambda rng: unlabelled(rng, 1, unfamiliar=0.3), SOURCE, "unfamiliar"),
    Cohort("Confidence 0.1 lower on 60 images", lambda rng: unlabelled(rng, 1, 0.75), SOURCE, "signal_shift"),
    Cohort("Confidence 0.1 lower in a group of 30", lambda rng: unlabelled(rng, 1, [0.75, 0.85]), SOURCE, "signal_gap"),
]
COHORTS = {"sound": SOUND, "floors": NEAR_A_FLOOR, "faulty": FAULTY}
