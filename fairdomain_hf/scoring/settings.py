"""Everything besides the cases that decides an audit's numbers. It is saved in `audit.json`."""

import math
import re
from dataclasses import dataclass, field

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.equity import SCALINGS

DEFAULT_MARGIN = 0.05
DEFAULT_THRESHOLD = 0.5
MIN_RESAMPLES, MAX_RESAMPLES = 100, 20_000
_ERROR_WORDS = re.compile(r"(?<![a-z])(err|errors?|loss|mae|r?mse|distance|hd|hausdorff|as?sd|brier|time)(?![a-z])")


@dataclass(frozen=True)
class Settings:
    attributes: list[str] = field(default_factory=list)
    bins: dict[str, list[float]] = field(default_factory=dict)
    resamples: int = 1000
    seed: int = 0
    positive_label: str | None = None
    threshold: float | None = None
    margin: float = DEFAULT_MARGIN
    margins: dict[str, float] = field(default_factory=dict)
    scaling: str = "fairdomain"
    values: list[str] = field(default_factory=list)
    lower_is_better: list[str] = field(default_factory=list)
    higher_is_better: list[str] = field(default_factory=list)
    source: list[str] = field(default_factory=list)
    target: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not MIN_RESAMPLES <= self.resamples <= MAX_RESAMPLES:
            raise InputError(f"--resamples is {self.resamples}. Choose from {MIN_RESAMPLES} to {MAX_RESAMPLES}.")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}. It must be 0 or more.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"--threshold is {self.threshold}. It must be a finite number.")
        if not all(0 < margin < math.inf for margin in (self.margin, *self.margins.values())):
            raise InputError("--margin is the largest gap that you would accept, and must be above zero.")
        if self.scaling not in SCALINGS:
            raise InputError(f"There is no equity scaling {self.scaling!r}. Choose from: {', '.join(SCALINGS)}.")
        for column in self.lower_is_better + self.higher_is_better:
            if column not in self.values or (column in self.lower_is_better and column in self.higher_is_better):
                raise InputError(f"{column!r} must be among --values, with either lower or higher being better.")

    def margin_of(self, metric: str) -> float:
        return self.margins.get(metric, self.margin)

    def is_higher_better(self, column: str) -> bool:
        """As the user said, else yes unless the column's name speaks of an error."""
        if column in self.lower_is_better + self.higher_is_better:
            return column in self.higher_is_better
        return not _ERROR_WORDS.search(column)
