"""SRCP: rewrites of a prompt that change its wording and the patient's demographics, and keep its findings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairdomain_hf.prompts.candidate import Candidate
from fairdomain_hf.prompts.settings import SRCPSettings

if TYPE_CHECKING:
    from fairdomain_hf.prompts.selection import candidates, counterfactuals, describe_yield

__all__ = ["Candidate", "SRCPSettings", "candidates", "counterfactuals", "describe_yield"]


def __getattr__(name: str) -> Any:  # so that reading the settings compiles no rule
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.selection"), name)
