"""The meaning guard: a heuristic check that a rewrite states the same facts as its prompt.

A sentence encoder hardly notices "left" turned into "right", so the facts are read from the words themselves.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts import guard_terms as terms
from fairdomain_hf.prompts.bound_facts import SEX_BOUND
from fairdomain_hf.prompts.demographics import ADULT_AGES, Demographics
from fairdomain_hf.prompts.synonyms import Synonyms
from fairdomain_hf.prompts.text import AUXILIARIES, CONJUNCTIONS, PREPOSITIONS, tokens
from fairdomain_hf.tables.rows import read_table

_KINDS = {
    "negation": terms.NEGATIONS,
    "side": terms.SIDES,
    "position": terms.POSITIONS,
    "severity": terms.DEGREES,
    "structure": terms.STRUCTURES,
    "finding": terms.FINDINGS,
    "person": terms.PEOPLE,
    "measurement": terms.NUMBER_WORDS,
}
_THINGS = ("finding", "structure")
_COPULAS = {"is", "are", "was", "were", "be", "been"}
_TOKEN = re.compile(
    r"(?:[<>\u2264\u2265]=? ?)?(?:(?<![\w)])[-+\u2212])?(?:\d+|(?<![\w.])\.\d+)(?:[.,]\d+)*|[^\W\d]+|[.,;:!?%+]"
)
_FULL_STOPS = {".", ";", "!", "?", "but", "however", "except", "although", "whereas", "while"}
_PAUSES = {",", ":", "and", "with"}
_FUNCTION_WORDS = {*f"{PREPOSITIONS}|{CONJUNCTIONS}|{AUXILIARIES}|a|an|the|any|there|this".split("|"), *_PAUSES}


class Word(NamedTuple):
    kind: str  # empty for a word that is not watched
    text: str


class MeaningGuard:
    def __init__(self, synonyms: Synonyms, findings: Sequence[str] = ()) -> None:
        self._synonyms = synonyms
        spellings = {tuple(tokens(form)) for finding in findings for form in (finding, synonyms.in_one_form(finding))}
        self._own_findings = {f" {' '.join(words)} " for words in spellings if words}
        self._read = lru_cache(maxsize=4)(self._read_note)  # one prompt is compared with many rewrites

    def objection(self, prompt: str, rewrite: str) -> str:
        """What the rewrite changes, or nothing if it keeps the prompt's meaning."""
        (patient, facts), (new_patient, new_facts) = self._read(prompt), self._read(rewrite)
        for kind, stated in facts.items():
            if differences := (stated - new_facts[kind]) + (new_facts[kind] - stated):
                return f"changes {kind}: {', '.join(sorted(differences)[:4])}"
        return _demographic_objection(patient, new_patient)

    def _read_note(self, note: str) -> tuple[Demographics, dict[str, Counter[str]]]:
        patient = Demographics(note)
        text = self._synonyms.in_one_form(patient.neutral()).lower()
        sentences = list(_split(_words(re.sub(r"n['\u2019]t\b", " not", text)), _FULL_STOPS))
        words = [word for sentence in sentences for word in sentence]
        clauses = [clause for sentence in sentences for clause in _split(sentence, _PAUSES)]
        spaced = f" {' '.join(tokens(text))} "

        def named(kind: str) -> set[str]:
            return {word.text for word in words if word.kind == kind}

        def qualified(kind: str) -> Counter[str]:
            return Counter(fact for clause in clauses for fact in _qualified(clause, kind))

        own = {finding.strip() for finding in self._own_findings if finding in spaced}
        numbers = [word.text for word in words if word.kind == "measurement"]
        # With two sides or two numbers in a note, the same words can be dealt out in another way.
        several = {kind for kind in ("side", "position", "measurement") if len(named(kind)) > 1}
        return patient, {
            "a structure": Counter(named("structure")),
            "a finding": Counter(named("finding") | own),
            "a negation": Counter(term for sentence in sentences for term in _negated(sentence, own)),
            "a side": qualified("side"),
            "a position": qualified("position"),
            "a measurement": Counter(numbers),
            "a severity": qualified("severity"),
            "a person or origin": Counter(word.text for word in words if word.kind == "person"),
            "a sex-bound fact": Counter(set(SEX_BOUND.findall(text))),
            "the order of measurements": Counter([" ".join(numbers)]),
            "what belongs together": Counter(
                " ".join(sorted({word.text for word in clause if word.kind not in ("", "negation")}))
                for clause in clauses
                if any(word.kind in several for word in clause)
            ),
        }


def read_findings(path: str) -> list[str]:
    table = read_table(path)
    if "finding" not in table:
        raise InputError(f"{path} needs a column named finding, a term to a row. It has: {', '.join(table)}.")
    return [term.strip() for cell in table["finding"] for term in re.split(r"[,;\n]", cell) if term.strip()]


def _demographic_objection(old: Demographics, new: Demographics) -> str:
    if old.sex_is_bound and new.sexes not in ([], old.sexes):
        return "changes the sex, to which a fact or another person in the note is tied"
    if len(new.sexes) > max(len(old.sexes), 1):
        return "gives the patient both sexes"
    if new_ages := new.ages - old.ages:
        if old.age_is_bound:
            return "changes the age, to which a fact in the note is tied"
        if min(new_ages) < ADULT_AGES.start:
            return "turns the patient into a child"
    if old.origin_is_bound and new.origins - old.origins:
        return "changes the race, ethnicity or language, to which a fact in the note is tied"
    return ""


def _words(text: str) -> list[Word]:
    words: list[Word] = []
    previous = ""
    for token in _TOKEN.findall(text):
        unit = terms.UNITS.get(token) or terms.UNITS.get(token.removesuffix("s")) or ("+" if token == "+" else None)
        if unit and words and words[-1].kind == "measurement":
            words[-1] = Word("measurement", f"{words[-1].text} {unit}")
        elif token[-1].isdigit():
            words.append(Word("measurement", token.replace(" ", "")))
        elif (previous, token) != ("mm", "hg"):
            words.append(_classified(token))
        previous = token
    return words


def _classified(token: str) -> Word:
    for form in (token, token.removesuffix("s")) if len(token) > 3 else (token,):
        for kind, forms in _KINDS.items():
            if form in forms:
                return Word(kind, forms[form])
        if terms.FINDING_ENDING.fullmatch(form):
            return Word("finding", form)
    return Word("", token)


def _split(words: list[Word], marks: set[str]) -> Iterator[list[Word]]:
    part: list[Word] = []
    for word in words:
        if word.text in marks:
            yield part
            part = []
        else:
            part.append(word)
    yield part


def _negated(sentence: list[Word], own_findings: set[str]) -> Iterator[str]:
    """What each negation attaches to: the findings after it, else those before it, else the next word."""
    own_words = {word for finding in own_findings for word in finding.split()}

    def findings(words: list[Word]) -> list[str]:
        scope = takewhile(lambda word: word.kind != "negation", words)
        return [word.text for word in scope if word.kind == "finding" or word.text in own_words]

    for position, word in enumerate(sentence):
        if word.kind == "negation":
            after, before = sentence[position + 1 :], sentence[:position][::-1]
            content = [other.text for other in after + before if other.text not in _FUNCTION_WORDS]
            if word.text == "non":
                yield from content[:1]
            elif word.text in ("absent", "free", "excluded", "unlikely") or (before and before[0].text in _COPULAS):
                yield from (findings(before) if word.text != "no" else []) or findings(after) or content[:1] or ["it"]
            else:
                yield from findings(after) or content[:1] or ["it"]


def _qualified(clause: list[Word], kind: str) -> Iterator[str]:
    """Each side, position or severity, with the thing that it stands before or else the one that it follows."""
    for position, word in enumerate(clause):
        if word.kind == kind:
            phrase = takewhile(lambda other: other.text not in _FUNCTION_WORDS, clause[position + 1 :])
            things = [other.text for other in (*phrase, *clause[:position][::-1]) if other.kind in _THINGS]
            yield " ".join([word.text, *things[:1]])
