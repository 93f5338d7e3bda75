"""SRCP's loop: ask for rewrites, filter them, and keep the best."""

import sys
from collections.abc import Iterator, Sequence

from tqdm.auto import tqdm

from fairdomain_hf.prompts.cache import CandidateCache
from fairdomain_hf.prompts.candidate import Candidate, Progress, ranked
from fairdomain_hf.prompts.demographics import Demographics
from fairdomain_hf.prompts.generators import Generator, generator_for
from fairdomain_hf.prompts.guard import MeaningGuard, read_findings
from fairdomain_hf.prompts.review import read_review
from fairdomain_hf.prompts.settings import SRCPSettings
from fairdomain_hf.prompts.similarity import Similarity
from fairdomain_hf.prompts.synonyms import Synonyms, read_synonyms
from fairdomain_hf.prompts.text import digest, jaccard_distance, tokens


def counterfactuals(
    prompts: Sequence[str], settings: SRCPSettings, generator: Generator | None = None
) -> list[list[str]]:
    """Up to `counterfactual_count` rewrites of each prompt, best first.

    `generator(prompt, seed)` replaces the one that the settings name. It returns one rewrite, and is not cached.
    """
    if settings.reviewed:
        chosen = read_review(settings.reviewed, prompts)
    else:
        found = candidates(prompts, settings, generator)
        chosen = [[candidate.text for candidate in ranked(tried, settings.diversity_weight)] for tried in found]
    return [rewrites[: settings.counterfactual_count] for rewrites in chosen]


def candidates(
    prompts: Sequence[str], settings: SRCPSettings, generator: Generator | None = None
) -> list[list[Candidate]]:
    """Every distinct rewrite that was tried for each prompt, accepted or not."""
    pairs = read_synonyms(settings.synonyms) if settings.synonyms else []
    findings = read_findings(settings.findings) if settings.findings else []
    cache = None if generator else CandidateCache(settings, pairs, findings)
    found = {
        prompt: (cache and cache.get(prompt)) or Progress([], list(range(settings.max_attempts)))
        for prompt in dict.fromkeys(prompt for prompt in prompts if prompt and prompt.strip())
    }
    if missing := [prompt for prompt, progress in found.items() if progress.attempts]:
        search = _Search(settings, Synonyms(pairs), findings, generator)
        if settings.uses_endpoint and not generator:
            print(f"Sending {len(missing)} prompts to {settings.generator}.", file=sys.stderr)
        for prompt in tqdm(missing, "Rewriting prompts", disable=None, leave=False):
            found[prompt] = search.run(prompt, found[prompt])
            if cache:
                cache.put(prompt, found[prompt])
        if empty := sum(len(progress.attempts) for progress in found.values()):
            print(f"{empty} replies were empty or cut off. The next call asks for them again.", file=sys.stderr)
    return [found[prompt].tried if prompt in found else [] for prompt in prompts]


def describe_yield(results: Sequence[Sequence[str]], settings: SRCPSettings) -> str:
    wanted = settings.counterfactual_count
    full, none = sum(len(rewrites) >= wanted for rewrites in results), sum(not rewrites for rewrites in results)
    return (
        f"SRCP: {full} of {len(results)} prompts ({full / max(len(results), 1):.0%}) have {wanted} "
        f"{'reviewed ' if settings.reviewed else ''}counterfactual{'s' if wanted > 1 else ''}, "
        f"{len(results) - full - none} have fewer, and {none} have none."
    )


class _Search:
    def __init__(
        self, settings: SRCPSettings, synonyms: Synonyms, findings: list[str], generator: Generator | None
    ) -> None:
        self.settings = settings
        self.guard = MeaningGuard(synonyms, findings)
        self.generate = generator or generator_for(settings, synonyms)

    def run(self, prompt: str, progress: Progress) -> Progress:
        """Gather as many candidates as are still wanted, embed them together, and repeat while attempts remain."""
        settings = self.settings
        similarity = Similarity(settings, self._for_encoder(prompt))
        tried, unanswered = list(progress.tried), list(progress.attempts)
        attempts = self._attempts(prompt, progress, unanswered)
        while wanted := settings.candidate_count - sum(not candidate.rejection for candidate in tried):
            batch = []
            for candidate in attempts:
                tried.append(candidate)
                batch += [] if candidate.rejection else [candidate]
                if len(batch) == wanted:
                    break
            if not batch:
                break
            cosines = similarity.of([self._for_encoder(candidate.text) for candidate in batch])
            for candidate, cosine in zip(batch, cosines, strict=True):
                candidate.similarity = cosine
                if cosine < settings.min_similarity:
                    candidate.rejection = f"similarity below {settings.min_similarity}"
        return Progress(tried, unanswered if wanted else [])

    def _attempts(self, prompt: str, progress: Progress, unanswered: list[int]) -> Iterator[Candidate]:
        """New rewrites, with the checks that need no encoder. Copies and duplicates use up an attempt."""
        seen = {(), *(tuple(tokens(text)) for text in [prompt, *(candidate.text for candidate in progress.tried)])}
        for attempt in progress.attempts:
            seed = int(digest(self.settings.srcp_seed, prompt, attempt), 16) % 2**31
            if text := self.generate(prompt, seed).strip():
                unanswered.remove(attempt)
            if (words := tuple(tokens(text))) not in seen:
                seen.add(words)
                distance = jaccard_distance(prompt, text)
                yield Candidate(text, distance, rejection=self._objection(prompt, text, distance))

    def _objection(self, prompt: str, rewrite: str, distance: float) -> str:
        if distance < self.settings.min_distance:
            return f"distance below {self.settings.min_distance}"
        if distance > self.settings.max_distance:
            return f"distance above {self.settings.max_distance}"
        return self.guard.objection(prompt, rewrite) if self.settings.meaning_guard else ""

    def _for_encoder(self, text: str) -> str:
        return Demographics(text).neutral() if self.settings.neutralise else text
