"""Everything besides the cases that decides an audit's numbers. It is saved in `audit.json`."""

import math
from dataclasses import dataclass, field
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.directions import direction_of
from fairdomain_hf.scoring.equity import SCALINGS

DEFAULT_MARGIN = 0.05
DEFAULT_THRESHOLD = 0.5
MIN_RESAMPLES, MAX_RESAMPLES = 100, 20_000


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
    require: dict[str, float] = field(default_factory=dict)
    adjust_for: list[str] = field(default_factory=list)
    aim: dict[str, Any] | None = None  # the metric and value to which the thresholds were fitted
    thresholds: dict[str, float] = field(default_factory=dict)  # by class, in place of `threshold`
    blank_labels: str | None = None
    uncertain_labels: str | None = None

    def __post_init__(self) -> None:
        if not MIN_RESAMPLES <= self.resamples <= MAX_RESAMPLES:
            raise InputError(f"--resamples is {self.resamples}. Choose from {MIN_RESAMPLES} to {MAX_RESAMPLES}.")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}. It must be 0 or more.")
        if not all(0 < margin < math.inf for margin in (self.margin, *self.margins.values())):
            raise InputError("--margin is the largest gap that you would accept, and must be above zero.")
        if self.scaling not in SCALINGS:
            raise InputError(f"There is no equity scaling {self.scaling!r}. Choose from: {', '.join(SCALINGS)}.")
        stated = self.lower_is_better + self.higher_is_better
        for column in stated:
            if column not in self.values or (column in self.lower_is_better and column in self.higher_is_better):
                raise InputError(f"{column!r} must be among --values, with either lower or higher being better.")
        for column in self.values:
            if column not in stated and direction_of(column) == "unclear":
                raise InputError(
                    f"The name {column!r} can be read both ways. Say which is better, with --higher-is-better {column} "
                    f"or --lower-is-better {column}."
                )

    def margin_of(self, metric: str) -> float:
        return self.margins.get(metric, self.margin)

    def is_higher_better(self, column: str) -> bool:
        """As the user said, else yes unless the column's name speaks of an error."""
        if column in self.lower_is_better + self.higher_is_better:
            return column in self.higher_is_better
        return direction_of(column) != "lower"

    def is_guessed(self, column: str) -> bool:
        """Whether neither the user nor its name says which way a column of `values` is better."""
        stated = self.lower_is_better + self.higher_is_better
        return column in self.values and column not in stated and direction_of(column) is None
