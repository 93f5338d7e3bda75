"""Words, the distance between two texts, and edits that keep capitals and articles right."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")
_SENTENCE_START = re.compile(r"(?:^|[.!?]\s|\n)[\s\"'(]*\Z")
_ARTICLE = re.compile(r"(?<![\w/-])(an?|A[nN]?)(\s+)\Z")
_VOWEL_SOUND = re.compile(
    r"(?!(?i:uni|us[eu]|eu|one\b))(?i:[aeiou]|hour|x-)"
    r"|[FHLMNRSX](?:[A-Z]{1,3}|-\w+)\b"  # read letter by letter
    r"|8|1[18]\b"
)

# Words that end a noun phrase, or that cannot start a verb's object.
PREPOSITIONS = (
    "about|above|across|after|against|along|around|as|at|before|below|between|by|despite|due|during|for|from|in|into|"
    "of|off|on|out|over|since|through|throughout|to|under|until|up|upon|via|with|within|without"
)
CONJUNCTIONS = "and|or|nor|but|because|if|so|than|that|though|although|when|whereas|whether|which|while|who"
AUXILIARIES = "is|are|was|were|be|been|being|has|have|had|do|does|did|can|could|may|might|should|will|would"


class Edit(NamedTuple):
    start: int
    end: int
    text: str


Choice = list[list[Edit]]  # the ways to reword one thing


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def tokens(text: str) -> list[str]:
    """Runs of letters in lower case, and numbers with their decimals."""
    return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


def jaccard_distance(first: str, second: str) -> float:
    ours, theirs = set(tokens(first)), set(tokens(second))
    return len(ours ^ theirs) / max(len(ours | theirs), 1)


def words_before(text: str, position: int) -> str:
    """Enough of what precedes a position to judge its context. The start of the text is never faked."""
    return text[:position] if position <= 120 else "~" + text[position - 120 : position]


def starts_sentence(text: str, position: int) -> bool:
    return bool(_SENTENCE_START.search(words_before(text, position)))


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Make the edits, and fit the capital letter and the `a` or `an` before each. Of two that overlap, one is made."""
    result, done, in_capitals = "", 0, text.isupper()
    for start, end, new in sorted(edits):
        if start < done or new == text[start:end]:
            continue
        result += text[done:start]
        if starts_sentence(text, start) and not text[start].islower():
            new = new[:1].upper() + new[1:]
        article = _ARTICLE.search(result, max(len(result) - 8, 0))
        # A capital A inside a sentence is a name, as in "influenza A".
        if new and article and (article[1].islower() or in_capitals or starts_sentence(result, article.start())):
            result = result[: article.start() + 1] + ("n" if _VOWEL_SOUND.match(new) else "") + article[2]
        result, done = result + new, end
    return (result.upper() if in_capitals else result) + text[done:]
