"""Start a command that needs torch."""

import gc
from typing import Any

import fairdomain_hf


def loaded(name: str) -> Any:
    """A public function of the package.

    Importing torch and transformers makes millions of objects that all stay. Looking through them for garbage would
    cost a fifth of the start, and as much again at the exit.
    """
    gc.disable()
    try:
        return getattr(fairdomain_hf, name)
    finally:
        gc.freeze()
        gc.enable()
