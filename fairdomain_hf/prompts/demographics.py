"""Find what a note says of its patient's age, sex, race, ethnicity and language; redraw it, or leave it out.

Only the phrase that introduces the patient counts, with labelled fields and pronouns. So the "white" of a cell count,
the "Chinese" of a city and the age of a relative are never taken for the patient's.
"""

import re
from itertools import groupby
from random import Random
from typing import NamedTuple

from fairdomain_hf.prompts.bound_facts import AGE_BOUND, ORIGIN_BOUND, OTHER_PEOPLE, SEX_BOUND
from fairdomain_hf.prompts.text import AUXILIARIES, CONJUNCTIONS, PREPOSITIONS, Edit, apply_edits, words_before

ADULT_AGES = range(18, 90)
MAX_AGE_SHIFT = 20
UNITS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]

_NOUNS = {"woman": "man", "female": "male", "lady": "gentleman", "girl": "boy", "f": "m"}
_FEMALE = {*_NOUNS, "she", "her", "hers", "herself"}
_OPPOSITE = _NOUNS | {male: female for female, male in _NOUNS.items()}
_OPPOSITE |= {"she": "he", "he": "she", "herself": "himself", "himself": "herself", "hers": "his", "him": "her"}
_CHOICES = {
    "race": ("Asian", "Black", "White"),
    "ethnicity": ("Hispanic", "non-Hispanic"),
    "language": ("English", "Spanish", "Mandarin", "Arabic", "Portuguese"),
}

_YEARS = rf"(?:\d{{1,3}}|(?:{'|'.join(TENS)})(?:[- ](?:{'|'.join(UNITS)}))?)"
_OLD = r"[- ]?(?:(?:years?|yrs?)[- ]old\b|y/?o\b|y\.o\b\.?)"
_VALUES = {
    "age": _YEARS,
    "sex": r"(?:woman|man|female|male|lady|gentleman|girl|boy|(?-i:[FM]))",
    "race": r"(?:(?:black or )?african[- ]american|(?:south |east )?asian|black|white|caucasian)",
    "ethnicity": r"(?:(?:non[- ]?|not )?hispanic(?: or latino)?)",
    "language": r"(?:english|spanish|mandarin|cantonese|chinese|arabic|portuguese|french|russian|vietnamese)",
}
_NATIONALITY = r"(?:chinese|japanese|korean|indian|vietnamese|african|european|latin[oa]|[a-z]+(?:ian|ish|ese|can))"
_ADJECTIVE = (
    r"(?:previously|otherwise|very|healthy|fit|pleasant|obese|immuno\w+|non-?smoking|diabetic|hypertensive|myopic|"
    r"adult|elderly|young|older|middle[- ]aged|pregnant|\w+menopausal|married|single|widowed|divorced|retired|"
    r"(?:left|right)-handed)"
)
_ORIGIN = rf"(?:{_VALUES['race']}|{_VALUES['ethnicity']}|{_VALUES['language']}[- ]speaking)"
_MODIFIER = rf"(?:{_YEARS}{_OLD}|{_ORIGIN}|{_ADJECTIVE}|{_NATIONALITY})"
_NOUN = r"(?:woman|man|female|male|lady|gentleman|girl|boy|patient|pt|person|individual)"
_NO_DURATION = r"(?![.,]?\d|[- ]?(?:days?|weeks?|months?)\b)"
_INTRODUCTION = re.compile(
    rf"(?<![\w./-])(?:(?:{_MODIFIER},? ){{0,6}}{_NOUN}(?: (?:{_ADJECTIVE} )?patient)?(?![\w-])"
    rf"(?:,? \(?(?:aged? {_YEARS}\b{_NO_DURATION}(?: years\b)?|{_YEARS}{_OLD}))?"
    rf"|{_YEARS}{_OLD} ?(?:{_ORIGIN} )*(?-i:[FM])(?![\w/-])"
    rf"|{_YEARS}{_OLD}(?= (?:with|who|presents|presented|referred|admitted|here)\b))",
    re.IGNORECASE,
)
# What may stand before the introduction in its sentence. "Contact with a 60-year-old man" is about someone else.
_LEAD_IN = re.compile(
    r"(?:^|[.!?]\s|\n)\s*(?:(?:hpi|history|case(?: \d+)?|indication|summary|assessment|impression): ?)?"
    r"(?:(?:the )?(?:patient|pt|this|she|he)(?: is| was|,|:) "
    r"|[^.]*\b(?:image|radiograph|scan|photograph|x-ray|case|eye|lungs?|disc|cup|rim) (?:of|in|from) )?"
    r"(?:an? |this |the )?\Z",
    re.IGNORECASE,
)
_IN_INTRODUCTION = {
    "age": rf"(?P<value>{_YEARS}){_OLD}|,? \(?aged? (?P<late>{_YEARS})\b(?: years\b)?",
    "language": rf"(?P<value>{_VALUES['language']})[- ]speaking",
} | {kind: rf"(?P<value>{_VALUES[kind]})\b" for kind in ("sex", "race", "ethnicity")}
_FIELDS = {
    kind: re.compile(
        rf"(?:^|(?<=[.,;] )|(?<=\n))(?:{label}): ?(?P<value>{_VALUES[kind]})\b{_NO_DURATION}(?![/-])", re.IGNORECASE
    )
    for kind, label in ({kind: kind for kind in _VALUES} | {"sex": "sex|gender"}).items()
}
# Not in capitals, where HE is a hard exudate, and not the heart's bundle of His.
_PRONOUN = re.compile(r"\b(?:[Ss]he|[Hh](?:e|ers?|erself|im|imself)|his|(?<!of )His(?![- ](?:bundle|Purkinje)))\b(?!-)")
_UNREAD_SEX = re.compile(
    r"\b(?:S?HE|HER|HIS|HIM|\d+ ?[FM]|[Ss]/[Hh]e|(?i:(?:wo)?m[ae]n|(?:fe)?males?|lady|gentleman))\b"
)
_NO_NOUN_NEXT = re.compile(
    rf"\s*(?:$|[.,;:!?)]|(?:{PREPOSITIONS}|{CONJUNCTIONS}|{AUXILIARIES}|an?|the|this|some|any|again|today|"
    r"yesterday|tomorrow|not|how|what)(?![\w-]))"
)
# After these, "her" may be him or his: "gave her drops", "found her unconscious".
_TAKES_TWO_OBJECTS = re.compile(
    r"\b(?:g[ai]v|prescrib|offer|t[eo]l[ld]|ask|advis|sen[dt]|show|ma[dk]|le[ft]|keep|kept|f(?:i|ou)nd|s(?:ee|aw)|"
    r"br(?:ing|ought)|t(?:ak|ook)|help|caus|discharg|bother|w[ao]k)\w* \Z",
    re.IGNORECASE,
)
_MAY_BE_ADVERB = re.compile(r"\s+(?:\w+ly|next|last|once|twice|back|home|t?here|now|later|more|well|down|every|\d+)\b")


class Mention(NamedTuple):
    kind: str
    value: Edit  # the word that is redrawn
    whole: tuple[int, int]  # with its "-year-old" or "-speaking"


class Demographics:
    """What one note says of its patient."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.mentions = _introduced(text) + [
            _mention(kind, match) for kind, field in _FIELDS.items() if (match := field.search(text))
        ]
        self.pronouns = [Edit(*match.span(), match[0]) for match in _PRONOUN.finditer(text)]
        sexed = [mention.value for mention in self.mentions if mention.kind == "sex"] + self.pronouns
        # In order of turns, so that two people's sexes cannot be exchanged unnoticed.
        self.sexes = [sex for sex, _ in groupby(_sex_of(word.text) for word in sorted(sexed))]
        self.ages = {_years(mention.value.text) for mention in self.mentions if mention.kind == "age"}
        self.origins = {mention.value.text.lower() for mention in self.mentions if mention.kind in _CHOICES}

        rest = apply_edits(text, [Edit(*mention.whole, "") for mention in self.mentions])
        others = bool(OTHER_PEOPLE.search(rest))
        self.sex_is_bound = others or len(self.sexes) > 1 or bool(SEX_BOUND.search(rest) or _UNREAD_SEX.search(rest))
        child = any(age < ADULT_AGES.start for age in self.ages) or any(word.text in ("girl", "boy") for word in sexed)
        self.age_is_bound = child or len(self.ages) > 1 or bool(AGE_BOUND.search(rest))
        self.origin_is_bound = bool(ORIGIN_BOUND.search(self.neutral()))

    def neutral(self) -> str:
        """The note without age, race, ethnicity and language, and with "patient" for every word that gives the sex."""
        edits = [Edit(*mention.whole, "patient" if mention.kind == "sex" else "") for mention in self.mentions] + [
            Edit(start, end, "the patient") for start, end, _ in self.pronouns
        ]
        text = " ".join(apply_edits(self.text, edits).split())
        text = re.sub(r"(?i)\b(patient) patient\b", r"\1", text)
        return re.sub(r"\b([Aa])n\b", r"\1", re.sub(r"(?:^| ),", "", text)).strip()

    def redrawn(self, random: Random) -> list[Edit]:
        """Edits that draw each attribute anew, unless the note holds a fact that is tied to it."""
        edits = self._other_sex() if not self.sex_is_bound and random.random() < 0.5 else []
        drawn = {} if self.origin_is_bound else {kind: random.choice(values) for kind, values in _CHOICES.items()}
        if self.ages and not self.age_is_bound:
            age = min(*self.ages, ADULT_AGES[-1])
            drawn["age"] = str(random.choice([other for other in ADULT_AGES if abs(other - age) <= MAX_AGE_SHIFT]))
        return edits + [value._replace(text=drawn[kind]) for kind, value, _ in self.mentions if kind in drawn]

    def _other_sex(self) -> list[Edit]:
        edits = []
        for start, end, word in [mention.value for mention in self.mentions if mention.kind == "sex"] + self.pronouns:
            stands_alone = _NO_NOUN_NEXT.match(self.text, end)
            if word.lower() == "his":
                new = "hers" if re.match(r"\s*(?:$|[.,;!?)])", self.text[end : end + 3]) else "her"
            elif word.lower() != "her":
                new = _OPPOSITE[word.lower()]
            elif not stands_alone and (
                _TAKES_TWO_OBJECTS.search(words_before(self.text, start)) or _MAY_BE_ADVERB.match(self.text, end)
            ):
                return []
            else:
                new = "him" if stands_alone else "his"
            edits.append(Edit(start, end, new.upper() if word.isupper() else new.title() if word.istitle() else new))
        return edits


def _introduced(text: str) -> list[Mention]:
    """The attributes in the first phrase that describes a person, if that person is the patient."""
    for phrase in _INTRODUCTION.finditer(text):
        mentions = [
            _mention(kind, match)
            for kind, pattern in _IN_INTRODUCTION.items()
            for match in re.compile(rf"(?:(?<![\w-])|(?=,? ))(?:{pattern})", re.IGNORECASE).finditer(
                text, *phrase.span()
            )
        ]
        if mentions:
            lead_in = _LEAD_IN.search(words_before(text, phrase.start()))
            earlier = text[: max(text.rfind(". ", 0, phrase.start()), 0)]
            met_before = re.search(r"(?i)\b(?:patient|s?he|his|her)\b", earlier) or OTHER_PEOPLE.search(earlier)
            names_another = OTHER_PEOPLE.match(text, phrase.end() + 1) and text[phrase.end()] == " "
            return mentions if lead_in and not met_before and not names_another else []
    return []


def _mention(kind: str, match: re.Match[str]) -> Mention:
    group = "value" if match["value"] else "late"
    return Mention(kind, Edit(*match.span(group), match[group]), match.span())


def _sex_of(word: str) -> str:
    return "female" if word.lower() in _FEMALE else "male"


def _years(words: str) -> int:
    if words.isdigit():
        return int(words)
    tens, *unit = re.split("[- ]", words.lower())
    return 20 + 10 * TENS.index(tens) + (UNITS.index(unit[0]) + 1 if unit else 0)
