"""What the HTML pages share: their templates' environment, and the geometry of the plots that they draw as SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairdomain_hf.errors import listed
from fairdomain_hf.reports import wording


def render(template: str, **context: object) -> str:
    return _templates().get_template(template).render(context)


@cache
def _templates() -> Environment:
    loader = PackageLoader("fairdomain_hf.reports", "")
    found = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    found.globals.update(say=wording, listed=listed)
    return found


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
