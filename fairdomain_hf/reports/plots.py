"""The geometry of the pages' plots. plots.html draws them as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# Okabe and Ito's colours, which colour-blind readers tell apart, each with its own dashes for a grey print.
PENS = [
    ("#0072b2", "none"),
    ("#d55e00", "7 3"),
    ("#009e73", "2 3"),
    ("#cc79a7", "9 3 2 3"),
    ("#e69f00", "4 4"),
    ("#1b2430", "12 4"),
]
SQUARE = 200  # the side of a curve's plot


@dataclass(frozen=True)
class Axis:
    """The span of some values. Every plot of a metric shares one, so that domains can be compared by eye."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float | None]) -> "Axis":
        known = [value for value in values if value is not None]
        low, high = min(known, default=0), max(known, default=1)
        room = max(0.08 * (high - low), 0.005 * abs(high), 1e-9 if high > low else 0.01)
        return cls(low - room, high + room)

    @property
    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [
            round(step * index, 12) for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]

    def at(self, value: float) -> str:
        return f"{100 * (value - self.low) / (self.high - self.low):.1f}%"


def on_square(points: Iterable[Sequence[float]]) -> list[tuple[int, int]]:
    """Points between 0 and 1, in the plot's own units."""
    return [(round(SQUARE * across), round(SQUARE * (1 - up))) for across, up in points]
