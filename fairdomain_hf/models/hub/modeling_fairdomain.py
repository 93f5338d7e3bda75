"""Lets `trust_remote_code=True` load a fairdomain-hf model. It only hands over the installed package's classes."""

from typing import Any

try:
    from fairdomain_hf import models
except ModuleNotFoundError as error:
    if error.name != "fairdomain_hf":
        raise
    raise ImportError("This model needs the Python package fairdomain-hf. Install it, then load again.") from None


def __getattr__(name: str) -> Any:
    return getattr(models, name)
