"""The rules' search for a rewrite inside the distance band, with no more edits than that takes."""

import re
from functools import lru_cache
from random import Random

from fairdomain_hf.prompts import fragments
from fairdomain_hf.prompts.demographics import Demographics
from fairdomain_hf.prompts.plain_table import PLAIN_TABLE
from fairdomain_hf.prompts.settings import SRCPSettings
from fairdomain_hf.prompts.synonyms import Synonyms
from fairdomain_hf.prompts.text import Choice, Edit, apply_edits, jaccard_distance

_ABBREVIATION = re.compile(r"[A-Z]{2}")  # an encoder seldom knows what it stands for


class Rephraser:
    """A generator. Each edit costs some of the cosine, so it stops as soon as the rewrite is far enough."""

    def __init__(self, clinical: Synonyms, settings: SRCPSettings) -> None:
        self._clinical, self._plain, self._settings = clinical, Synonyms(table=PLAIN_TABLE), settings
        self._read = lru_cache(maxsize=1)(self._read_note)

    def __call__(self, prompt: str, seed: int) -> str:
        random, settings = Random(seed), self._settings
        patient, clinical, plain = self._read(prompt)
        edits = patient.redrawn(random)
        text = apply_edits(prompt, edits)
        distance = jaccard_distance(prompt, text)
        for more in self._in_turn(prompt, clinical, plain, random):
            further = fragments.join(apply_edits(prompt, edits + more))
            if distance < (reached := jaccard_distance(prompt, further)) <= settings.max_distance:
                edits, text, distance = edits + more, further, reached
                if distance >= settings.min_distance:
                    break
        return text

    def _read_note(self, prompt: str) -> tuple[Demographics, list[Choice], list[Choice]]:
        """Everyday words are left alone inside a clinical term."""
        terms = list(self._clinical.find(prompt))

        def is_free(edit: Edit) -> bool:
            return not any(term.start < edit.end and edit.start < term.end for term in terms)

        plain = [[list(filter(is_free, way)) for way in ways] for ways in self._plain.choices(prompt)]
        return Demographics(prompt), self._clinical.choices(prompt), [*plain, *fragments.completions(prompt)]

    def _in_turn(self, prompt: str, clinical: list[Choice], plain: list[Choice], random: Random) -> list[list[Edit]]:
        """One way for each choice, shuffled. Last come the terms that the rate passes over, then abbreviations."""
        drawn = [(random.random(), random.choice(ways)) for ways in plain]
        for edits in map(random.choice, clinical):
            is_passed_over = random.random() >= self._settings.synonym_rate
            abbreviates = any(_ABBREVIATION.search(f"{prompt[start:end]} {new}") for start, end, new in edits)
            drawn.append((random.random() + is_passed_over + abbreviates, edits))
        return [edits for _, edits in sorted(drawn)]
