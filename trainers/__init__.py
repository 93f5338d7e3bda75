"""Every method's trainer and settings, `train` to run a recipe, and the parts for writing a method.

torch loads only when a name needs it.
"""

import lazy_loader

from fairdomain_hf.settings import setting
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES

_PARTS = {
    "engine.batches": ["Batch", "Sample"],
    "engine.phases": ["Losses", "Phase"],
    "runs.flags": ["read_flags"],
    "runs.run": ["Run", "train"],
    "runs.setup": ["Setup"],
}
__getattr__, _, _lazy_names = lazy_loader.attach(
    __name__, submod_attrs=METHODS.names_by_module() | OBJECTIVES.names_by_module() | _PARTS
)
__all__ = ["METHODS", "OBJECTIVES", "setting", *_lazy_names]


def __dir__() -> list[str]:
    return sorted(__all__)
