"""Make sentences of a note's verbless findings: "No pleural effusion." becomes "There is no pleural effusion."."""

import re
from collections.abc import Iterator

from fairdomain_hf.prompts import guard_terms as terms
from fairdomain_hf.prompts.text import AUXILIARIES, PREPOSITIONS, Choice, Edit

# Stands after an opening, until the word behind it has lost its capital.
_JOINT = "\0"
_SENTENCE = re.compile(r"(?:^|(?<=[.!]\s)|(?<=\n))\s*([A-Z](?:[^.!?\n]|\.(?=\d))*)(?:\.|$|(?=\n))")
_HEAD = re.compile(
    r"(?:opacit(?:y|ie)|opacification|consolidation|infiltrate|shadow(?:ing)?|effusion|pneumomediastinum|pneumonia|"
    r"collapse|nodule|mass(?:e)?|lesion|cavitation|cyst|calcification|scarring|fracture|hernia|thickening|thinning|"
    r"glaucoma|cataract|notch(?:ing)?|cupping|pallor|ha?emorrhage|exudate|fever|pyrexia|cough|wheeze|crackle|pain|"
    r"headache|nausea|vomiting|diarrho?ea|malaise|fatigue|lethargy|confusion|dizziness|rash|symptom|history|worsening|"
    rf"progression|improvement|increase|decrease|area|pattern|change|appearance|{terms.FINDING_ENDING.pattern})s?"
)
_MODIFIERS = {
    *(*terms.SIDES, *terms.POSITIONS, *terms.DEGREES, *terms.STRUCTURES, *terms.NUMBER_WORDS),
    *"""
    ground glass air space airspace alveolar interstitial reticular nodular wall coarse hazy faint confluent ill defined
    sided multi radiological interval hiatus optic visual respiratory day week past recent medical non grade covid
    """.split(),  # noqa: SIM905
} - {"may", "might", "could", "suspect", "suggests", "clear", "open", "increase", "decrease", "complete"}
_END_OF_SUBJECT = re.compile(
    rf"(?<!patchy)(?<!diffuse)(?<!small),|\(|\b(?:{PREPOSITIONS}|and|or|bilaterally|affecting|involving|more)\b(?!-)",
    re.IGNORECASE,
)
_PLACE_OR_NOTHING = re.compile(r"|,? (?:in|at|on|along|throughout|with|bilaterally)\b(?:(?! (?:and|or) ).)*")
_NO_FRAGMENT = re.compile(
    rf"[:;]|\b(?:{AUXILIARIES}|seen|shown|found|began|beg[iu]ns?|starts?|show|(?:suggest|indicate|persist|remain|"
    r"appear|represent|reflect|resolve|improve|worsen|continue|raise|favou?r|overlie|extend|need|require|seem|measure|"
    r"reveal|demonstrate|cause|show)s?|absent|present|negative|positive|unlikely|free|nil|none|not|if|"
    r"(?<!ill[- ])(?!increased|decreased|rounded|marked|advanced|enlarged|calcified|sided|red\b)\w+ed)\b"
    # An article that follows neither a preposition nor a participle follows a verb.
    rf"|\b(?!(?:{PREPOSITIONS}|and|or|\w+ing)\b)\w+ (?:the|an?|his|her)\b"
)
# What follows these may be a relative's illness, or a question.
_OTHER_HEADING = re.compile(
    r"\b(?:family|FHx?|differentials?|DDx|indications?|rule out|quer\w+|risks?|advi[sc]\w+)\b", re.I
)


def completions(text: str) -> Iterator[Choice]:
    """For each fragment, the ways to give it a verb. `join` must follow the edits."""
    for sentence in _SENTENCE.finditer(text):
        fragment, start = sentence[1].rstrip(), sentence.start(1)
        if _OTHER_HEADING.search(text, 0, start) or _NO_FRAGMENT.search(fragment.lower()):
            continue
        subject = _END_OF_SUBJECT.split(fragment, 1)[0].rstrip()
        words = re.findall(r"[^\W\d]+", subject.lower())
        if not words or not _HEAD.fullmatch(words[-1]) or not _MODIFIERS.issuperset(words[words[0] == "no" : -1]):
            continue
        verb, end = "are" if re.search(r"(?<![siu])s$", words[-1]) else "is", start + len(subject)
        opening = Edit(start, start, f"There {verb} {_JOINT}")
        ways = [[opening]]
        if _PLACE_OR_NOTHING.fullmatch(fragment, len(subject)) and words[-1] not in ("history", "appearances"):
            for word in ("present", "evident"):
                ways += [[Edit(end, end, f" {verb} {word}")], [opening, Edit(end, end, f" {word}")]]
        yield ways


def join(text: str) -> str:
    return re.sub(rf"{_JOINT}([A-Z](?=[a-z]))?", lambda joint: (joint[1] or "").lower(), text)
