"""Use a trained model. Each command's module is imported when it is asked for, so that `--help` needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairdomain_hf.inference.evaluation.command import evaluate_model
    from fairdomain_hf.inference.export import export_model
    from fairdomain_hf.inference.prediction.command import predict

_HOMES = {"evaluate_model": "evaluation.command", "export_model": "export", "predict": "prediction.command"}
__all__ = ["evaluate_model", "export_model", "predict"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
