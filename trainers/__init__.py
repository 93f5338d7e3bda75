"""Every method's trainer and settings, `train` to run a recipe, and the parts for writing a method.

torch loads only when a name needs it.
"""

from importlib import import_module
from typing import Any

from fairdomain_hf.settings import setting
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES

_PARTS = {
    "Batch": "engine.batches",
    "Losses": "engine.phases",
    "Phase": "engine.phases",
    "Run": "runs.run",
    "Sample": "engine.batches",
    "Setup": "runs.setup",
    "adapt": "runs.adapt.command",
    "read_flags": "runs.flags",
    "train": "runs.run",
}
_HOMES = METHODS.homes() | OBJECTIVES.homes() | {name: f"{__name__}.{home}" for name, home in _PARTS.items()}
__all__ = ["METHODS", "OBJECTIVES", "setting", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
