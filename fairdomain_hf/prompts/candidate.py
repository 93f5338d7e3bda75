"""A rewrite with its scores, and the ranking of those that passed."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Candidate:
    text: str
    distance: float
    similarity: float | None = None  # measured only if the cheaper checks pass
    rejection: str = ""

    def score(self, diversity_weight: float) -> float | None:
        if self.similarity is None:
            return None
        return diversity_weight * self.distance + (1 - diversity_weight) * self.similarity


@dataclass
class Progress:
    """A prompt's rewrites so far, and the numbers of the attempts that are still to be made."""

    tried: list[Candidate]
    attempts: list[int]


def ranked(candidates: Iterable[Candidate], diversity_weight: float) -> list[Candidate]:
    """The accepted candidates, best first."""
    accepted = [candidate for candidate in candidates if not candidate.rejection]
    return sorted(accepted, key=lambda candidate: (-round(candidate.score(diversity_weight) or 0, 4), candidate.text))
