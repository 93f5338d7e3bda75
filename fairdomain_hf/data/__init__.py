"""Any supported dataset as the same rows, in a `datasets.DatasetDict`. Each name is imported when it is first used."""

from importlib import import_module
from typing import Any

_HOMES = {
    "DatasetFacts": "facts",
    "as_rows": "loading",
    "describe": "facts",
    "load_dataset": "loading",
    "names_a_side": "sides",
    "task_of": "loading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
