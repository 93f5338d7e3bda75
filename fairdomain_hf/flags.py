"""Flags take `-` and `_` alike, in the command and in scripts."""

import re


def with_dashes(word: str) -> str:
    return re.sub(r"^--[\w-]+", lambda flag: flag.group().replace("_", "-"), word)
