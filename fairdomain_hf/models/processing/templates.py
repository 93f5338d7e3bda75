"""The prompt of an image that has no text. It may name the patient's attributes, and nothing from their mask."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fairdomain_hf.tables.cells import MISSING, name_of

FIELD = re.compile(r"\{\s*([^{}]+?)\s*\}")


def default_template(classes: Sequence[str]) -> str:
    """It names every class that the model has, whether or not an image shows it."""
    *others, last = (f"the {re.sub(r'[_{}]', ' ', name)}" for name in classes[1:])
    return f"Segment {', '.join(others)}{' and ' if others else ''}{last} in this medical image."


def template_fields(template: str) -> list[str]:
    return [name.lower() for name in FIELD.findall(template)]


def filled(template: str, values: Mapping[str, Any]) -> str:
    """`{age}` and the like become the patient's values, or `unknown`. The keys of `values` are in lower case."""
    return FIELD.sub(lambda field: _as_recorded(values.get(field[1].lower())), template)


def _as_recorded(value: Any) -> str:
    """Words such as `declined` are no group, but they stay: a stored model was trained on prompts that hold them."""
    name = name_of(value)
    return "unknown" if name in MISSING or re.fullmatch(r"-1([.,]0+)?", name) else name
