"""Measure and fix unfairness in medical image models across scanners.

Importing this package is light: torch, transformers and datasets load only when something needs them.
"""

import os
from importlib import import_module
from typing import Any

from wrapt import register_post_import_hook

from fairdomain_hf.errors import InputError, exit_on_bad_input

__version__ = "0.1.0"

_PUBLIC_NAMES = {
    "adapt": "trainers",
    "audit": "scoring",
    "benchmark": "trainers.grid",
    "compare": "scoring",
    "evaluate_model": "inference",
    "export_model": "inference",
    "load_dataset": "data",
    "plan": "scoring",
    "predict": "inference",
    "train": "trainers",
    "wrap": "models",
    "FairIdentityAttention": "models",
}
__all__ = ["InputError", "exit_on_bad_input", *_PUBLIC_NAMES]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC_NAMES[name]}"), name)


# Threads that spin while they wait take the cores from each other once another program is busy.
# It must be set before torch is loaded.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Each hook runs when its library is imported, or now if it already has been.
register_post_import_hook(lambda _: import_module(f"{__name__}.models"), "transformers")
register_post_import_hook(lambda _: import_module(f"{__name__}.metrics").place_modules(), "evaluate")
register_post_import_hook(lambda _: import_module(f"{__name__}.inference.pipelines"), "transformers.pipelines")
