"""The ways in which records say that a value was not taken down, or was refused."""

import re

from fairdomain_hf.tables.cells import MISSING

_NOT = r"un|not? ?(yet |been )?|(cannot|can not|could not) be "
_TOLD = (
    r"known|recorded|reported|specified|stated|provided|disclosed|documented|collected|captured|asked|answered"
    r"|available|applicable|entered|obtainable|sure|on (file|record)"
)
_ALWAYS = (
    rf"({_NOT})({_TOLD})|declin(e[ds]?)|refus(e[ds]?|al)|redacted"
    r"|(unable ?|(prefers?|preferred|chose|chooses?|rather|do(es)?|did) ?not ?|(doesn|didn|don)t |not allowed )"
    r"((wish|want) )?(to ?)?(be )?(self )?"
    r"(obtain|answer|say|disclose|state|specify|provide|report|collect|determine|acquire|know|identify|describe)(e?d)?"
    r"|(unable|prefers? not) to respond|no (data|answer|information|info|entry|value|matching concept)|missing|blank"
    r"|unk|unkn|asku|nask|nat|tbd|undefined"
)
# These may be real values too: contrast is `not given`, an invasion `not identified`, and other diseases `none known`.
_OF_A_PERSON = (
    rf"({_NOT}|none |no \w+ )({_TOLD}|given|determined|obtained|listed|identified|indicated|assessed|evaluated|set)"
    r"|no response|did not respond|withheld|invalid|opt(ed)? out|inadequately described|none"
)
_SIGNS = {False: re.compile(rf"\b({_ALWAYS})\b"), True: re.compile(rf"\b({_ALWAYS}|{_OF_A_PERSON})\b")}
_FILLER = re.compile(
    r"\b(patient|pt|i|would|was|is|data|value|information|race|ethnic(ity)?|group|sex|gender|age|language|default|asked"
    r"|but|and|or|by|to( be)?( self)? \w+|the|this|question|answer|null|n ?a)\b"
)
_SYMBOLS = re.compile(r"[?.*\u2013\u2014-]+|n[./][adkr]|<na>|#(value|ref|null|num|div/0)!|#name\?|\\n")
_CODE = re.compile(r"^([a-z]|\d+) ?[-:=] |^9+ ")  # as in `Z - Not stated`


def is_unrecorded(name: str, of_a_person: bool = False) -> bool:
    """Whether a cell in lower case says only that there is no value. `asian - not specified` says more.

    Where the column is known to hold a trait `of_a_person`, such as race or age, more phrases can mean only that.
    """
    if name in MISSING or _SYMBOLS.fullmatch(name):
        return True
    words = " ".join(re.findall(r"[^\W_]+|[+<>]", re.sub("['\u2019]", "", _CODE.sub("", name))))
    rest, signs = _SIGNS[of_a_person].subn("|", words)
    return signs > 0 and not _FILLER.sub("", rest).strip("| ")
