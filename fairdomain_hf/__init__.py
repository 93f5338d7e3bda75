"""Measure and fix unfairness in medical image models across scanners.

Importing this package is light: torch, transformers and datasets load only when something needs them.
"""

import os
from importlib import import_module

import lazy_loader
from wrapt import register_post_import_hook

from fairdomain_hf.errors import InputError, exit_on_bad_input

__version__ = "0.1.0"

_PUBLIC_NAMES = {
    "data.loading": ["load_dataset"],
    "inference.evaluation.command": ["evaluate_model"],
    "inference.export": ["export_model"],
    "inference.prediction.command": ["predict"],
    "models": ["FairIdentityAttention", "wrap"],
    "scoring.audit.command": ["audit"],
    "scoring.calibrate.command": ["calibrate"],
    "scoring.cases.decision": ["DecisionRule"],
    "scoring.compare.command": ["compare"],
    "scoring.monitor.command": ["monitor"],
    "scoring.plan.command": ["plan"],
    "trainers.adapt.command": ["adapt"],
    "trainers.grid.command": ["benchmark"],
    "trainers.runs.run": ["train"],
}
__getattr__, _, _lazy_names = lazy_loader.attach(__name__, submod_attrs=_PUBLIC_NAMES)
__all__ = ["InputError", "exit_on_bad_input", *_lazy_names]

# Threads that spin while they wait take the cores from each other once another program is busy.
# It must be set before torch is loaded.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Each hook runs when its library is imported, or now if it already has been.
register_post_import_hook(lambda _: import_module(f"{__name__}.models"), "transformers")
register_post_import_hook(lambda _: import_module(f"{__name__}.metrics").place_modules(), "evaluate")
register_post_import_hook(lambda _: import_module(f"{__name__}.inference.pipelines"), "transformers.pipelines")
