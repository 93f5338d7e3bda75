"""Find the phrases of a note that have synonyms; replace them, or bring them to one form."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from string import capwords

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.synonym_table import ANYWHERE, TABLE, Context
from fairdomain_hf.prompts.text import Choice, Edit, apply_edits, words_before
from fairdomain_hf.tables.cells import locate
from fairdomain_hf.tables.rows import read_table

_WORD_START = re.compile(r"(?<![\w/'\u2019-])\w+")
_WORD_END = r"(?![\w/'\u2019-])"


@dataclass
class Group:
    """Phrases of one meaning. The first stands for them all."""

    context: Context
    phrases: list[str] = field(default_factory=list)
    never_written: set[str] = field(default_factory=set)
    never_replaced: set[str] = field(default_factory=set)

    @classmethod
    def parse(cls, line: str, context: Context) -> "Group":
        marked = [phrase.strip() for phrase in line.split("|")]
        return cls(
            context,
            [phrase.lstrip("<>") for phrase in marked],
            {phrase[1:] for phrase in marked if phrase[0] == "<"},
            {phrase[1:] for phrase in marked if phrase[0] == ">"},
        )


@dataclass
class Found:
    start: int
    end: int
    phrase: str
    group: Group


class Synonyms:
    def __init__(self, pairs: Sequence[tuple[str, str]] = (), table: Mapping[Context, str] = TABLE) -> None:
        groups = [Group.parse(line, context) for context, lines in table.items() for line in lines.strip().splitlines()]
        for pair in pairs:
            _join(groups, pair)
        self._by_first_word: dict[str, list[tuple[str, Group]]] = defaultdict(list)
        entries = [(phrase, group) for group in groups for phrase in group.phrases]
        for phrase, group in sorted(entries, key=lambda entry: -len(entry[0])):
            self._by_first_word[re.split(r"\W", phrase.lower())[0]].append((phrase, group))

    def find(self, text: str) -> Iterator[Found]:
        """From left to right, the longest phrase that stands in its context."""
        done = 0
        for word in _WORD_START.finditer(text):
            for phrase, group in self._by_first_word.get(word[0].lower(), ()):
                if (
                    word.start() >= done
                    and (match := _spelling(phrase).match(text, word.start()))
                    and group.context.next.match(text, match.end())
                    and group.context.follows(words_before(text, word.start()))
                    and group.context.topic.search(text)
                ):
                    done = match.end()
                    yield Found(word.start(), done, phrase, group)

    def in_one_form(self, text: str) -> str:
        return apply_edits(text, [Edit(found.start, found.end, found.group.phrases[0]) for found in self.find(text)])

    def replacements(self, text: str, rate: float, random: Random) -> list[Edit]:
        """Edits that replace each phrase with the chance `rate`, in the same way wherever it recurs."""
        return [edit for ways in self.choices(text) if random.random() < rate for edit in random.choice(ways)]

    def choices(self, text: str) -> list[Choice]:
        """For each phrase that may be replaced, its edits under each synonym."""
        places: dict[str, list[Found]] = defaultdict(list)
        for found in self.find(text):
            places[found.phrase].append(found)
        choices = []
        for phrase, recurring in places.items():
            group = recurring[0].group
            free = [found for found in recurring if found.group is group and not _is_definition(text, found)]
            others = [other for other in group.phrases if other not in {phrase, *group.never_written}]
            if others and phrase not in group.never_replaced:
                choices.append([[_edit(text, found, other) for found in free] for other in others])
        return choices


def read_synonyms(path: str) -> list[tuple[str, str]]:
    table = read_table(path)
    if not {"term", "synonym"} <= set(table):
        raise InputError(f"{path} needs the columns term and synonym, a pair to a row. It has: {', '.join(table)}.")
    pairs = []
    for row, *cells in table[["term", "synonym"]].itertuples():
        term, synonym = (" ".join(cell.split()) for cell in cells)
        if not all(re.fullmatch(r"\w[^|;]*", phrase) and ", " not in phrase for phrase in (term, synonym)):
            raise InputError(
                f"{locate(table, row)}: term and synonym must each be one phrase that starts with a letter or digit. "
                "Give each further synonym a row of its own."
            )
        pairs.append((term, synonym))
    return pairs


def _join(groups: list[Group], pair: tuple[str, str]) -> None:
    """Add a user's pair, merging the groups that already hold either phrase."""
    # Spreadsheets capitalise the first letter of a cell.
    phrases = [phrase[0].lower() + phrase[1:] if re.match(r"[A-Z][a-z]", phrase) else phrase for phrase in pair]
    wanted = {phrase.lower() for phrase in phrases}
    known = [group for group in groups if wanted & {phrase.lower() for phrase in group.phrases}]
    merged = Group(known[0].context if known else ANYWHERE)
    for group in known:
        groups.remove(group)
        merged.phrases += group.phrases
        merged.never_written |= {phrase for phrase in group.never_written if phrase.lower() not in wanted}
        merged.never_replaced |= {phrase for phrase in group.never_replaced if phrase.lower() not in wanted}
    present = {phrase.lower() for phrase in merged.phrases}
    merged.phrases += [phrase for phrase in phrases if phrase.lower() not in present]
    groups.append(merged)


def _is_definition(text: str, found: Found) -> bool:
    """Whether the phrase is either half of "C-reactive protein (CRP)"."""
    explained = re.compile(r" ?\([A-Z][\w-]*[A-Z]\)").match(text, found.end)
    return bool(explained) or (found.phrase.isupper() and text[found.start - 1 : found.end + 1] == f"({found.phrase})")


@cache
def _spelling(phrase: str) -> re.Pattern[str]:
    spelling = r"\s+".join(map(re.escape, phrase.split())) + _WORD_END
    return re.compile(spelling, 0 if phrase.isupper() else re.IGNORECASE)


def _edit(text: str, found: Found, new: str) -> Edit:
    return Edit(found.start, found.end, _in_case_of(text[found.start : found.end], found.phrase, new))


def _in_case_of(old: str, listed: str, new: str) -> str:
    if old.isupper() and not listed.isupper():
        return new.upper()
    if old.istitle() and listed.islower() and " " in old and new.islower():
        return capwords(new)
    return new[0].upper() + new[1:] if old[0].isupper() and listed[0].islower() else new
