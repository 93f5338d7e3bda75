"""SRCP's settings. They are stored with a run, so none of them may hold a secret."""

from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from fairdomain_hf.errors import InputError
from fairdomain_hf.settings import Checked, setting

RULES = "rules"
KEY_VARIABLE = "FAIRDOMAIN_GENERATOR_KEY"


@dataclass
class SRCPSettings(Checked):
    """How prompts are rewritten. Each argument is a flag of `fairdomain prompts`, whose `--help` gives its meaning.

    Example:
        >>> SRCPSettings(counterfactual_count=2, min_distance=0.2).max_distance
        0.5
    """

    candidate_count: int = setting(5, "m: stop rewriting a prompt once this many rewrites pass", low=1, high=1000)
    counterfactual_count: int = setting(3, "k: how many of those rewrites are kept", low=1, high=1000)
    min_similarity: float = setting(0.9, "the least cosine between a prompt and its rewrite", low=-1, high=1)
    min_distance: float = setting(0.3, "the least Jaccard distance between their words", high=1)
    max_distance: float = setting(0.5, "the greatest Jaccard distance between their words", high=1)
    diversity_weight: float = setting(0.4, "the distance's share of a rewrite's score; the rest is the cosine", high=1)
    similarity_encoder: str = setting(
        "sentence-transformers/all-MiniLM-L6-v2", "the Hub id or folder of the sentence encoder behind the cosine"
    )
    generator: str = setting(
        RULES, "rules, a Hub instruction model or folder to run here, or the URL of a chat endpoint to send notes to"
    )
    generator_model: str | None = setting(None, f"the endpoint's model name; its key is read from {KEY_VARIABLE}")
    synonyms: str | None = setting(None, "a table of term and synonym, added to the built-in clinical synonyms")
    synonym_rate: float = setting(0.7, "the chance that a clinical term is among the rules' first edits", high=1)
    rephrase: bool = setting(
        True,
        "let the rules also change everyday words and complete fragments, until the band is reached",
        formerly=False,
    )
    findings: str | None = setting(None, "a table with a column `finding`: more terms that a rewrite must keep")
    meaning_guard: bool = setting(True, "reject rewrites that change a negation, side, finding or measurement")
    neutralise: bool = setting(True, "leave the patient's demographics out of the cosine")
    max_attempts: int = setting(50, "the most rewrites that are tried for one prompt", low=1, high=10_000)
    srcp_seed: int = setting(0, "the seed of the rewrites")
    reviewed: str | None = setting(None, "a reviewed file from `fairdomain prompts`; with it, nothing is generated")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_distance > self.max_distance:
            raise InputError(f"--min-distance {self.min_distance} is above --max-distance {self.max_distance}.")
        if self.counterfactual_count > self.candidate_count:
            raise InputError(
                f"--counterfactual-count {self.counterfactual_count} is above --candidate-count "
                f"{self.candidate_count}, the number that they are chosen from. Raise that too."
            )
        if self.uses_endpoint:
            _check_url(self.generator)
        elif self.generator_model:
            raise InputError("--generator-model names an endpoint's model. Give the endpoint's URL as --generator.")

    @property
    def uses_endpoint(self) -> bool:
        return self.generator.startswith(("http://", "https://"))


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"--generator is no valid URL ({error}).") from None
    if "@" in parts.netloc or parse_qs(parts.query, keep_blank_values=True).keys() - {"api-version"}:
        raise InputError(
            "--generator holds a password or a query, and would be stored with the run. Remove it from the URL, and "
            f"put the key in the environment variable {KEY_VARIABLE}."
        )
