"""A method's settings: a dataclass whose fields are also its flags."""

from dataclasses import dataclass, field, fields
from math import inf
from typing import Any

from fairdomain_hf.errors import InputError


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting(default: Any, meaning: str, *, low: float = 0, high: float = inf, choices: Any = None) -> Any:
    """A field of a settings class. A number must lie between `low` and `high`, and a word among the `choices`."""
    return field(default=default, metadata={"help": meaning, "limits": (low, high), "choices": choices})


@dataclass
class Checked:
    def __post_init__(self) -> None:
        for entry in fields(self):
            value, choices = getattr(self, entry.name), entry.metadata.get("choices")
            low, high = entry.metadata.get("limits", (-inf, inf))
            if choices and value is not None and value not in choices:
                raise InputError(f"{flag_of(entry.name)} is {value!r}. It takes one of: {', '.join(choices)}.")
            if isinstance(value, int | float) and not low <= value <= high:
                allowed = f"at least {low}" if high == inf else f"from {low} to {high}"
                raise InputError(f"{flag_of(entry.name)} is {value}. It must be {allowed}.")


@dataclass
class Settings(Checked):
    """What every method can be told. A default of None is chosen from the data and the run's length."""

    head_lr_factor: float | None = setting(None, "the head's rate over the encoder's: 10 if that is pretrained, else 1")
    dice_weight: float = setting(0.0, "the share of soft Dice in a segmenter's supervised loss", high=1)
    augment: bool = setting(True, "zoom, turn and shift the training images a little")
    flip: bool | None = setting(None, "mirror training images; on unless a class name names a side")
