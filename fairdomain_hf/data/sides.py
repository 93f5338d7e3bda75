"""Tell whether text speaks of left or right, in which case a flipped image would contradict it."""

import re
from collections.abc import Iterable

_SIDE_WORDS = re.compile(
    r"\b(left|right|(left|right)(most|wards?|sided|lung|eye|kidney)|lt|rt|[lr][uml]l|[lr][ul]z|sinist\w+|dext(er|ra))\b",
    re.IGNORECASE,
)
# Only as capitals: eyes (OD, OS, LE, RE), and heart chambers.
_SIDE_CAPITALS = re.compile(r"\b(OD|OS|LE|RE|[LR][VA])\b")
_SIDE_LETTER = re.compile(r"(?<![/'\u2019])\b[lr]\b(?![/'\u2019])", re.IGNORECASE)


def names_a_side(texts: Iterable[str]) -> bool:
    """Whether any class name or prompt names a side: `left lung`, `lung_R`, `RightKidney`, `RLL opacity`, `OD`."""
    for text in filter(None, texts):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", text)
        if _SIDE_WORDS.search(words) or _SIDE_CAPITALS.search(words) or _SIDE_LETTER.search(words):
            return True
    return False
