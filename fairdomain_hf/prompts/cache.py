"""Each prompt's candidates, kept in the owner-only cache so that they are generated once."""

import json
from dataclasses import asdict, fields
from pathlib import Path

from fairdomain_hf.data.cache import CURE, cache_folder, stamp
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import failure_explained, read_json, write_file
from fairdomain_hf.prompts.candidate import Candidate, Progress
from fairdomain_hf.prompts.settings import RULES, SRCPSettings
from fairdomain_hf.prompts.text import digest

# These choose among the candidates, or name files whose contents are in the key.
_NOT_IN_KEY = ("counterfactual_count", "diversity_weight", "reviewed", "synonyms", "findings")


class CandidateCache:
    def __init__(self, settings: SRCPSettings, *tables: object) -> None:
        # A method's settings add fields of their own, which change no rewrite.
        names = [entry.name for entry in fields(SRCPSettings) if entry.name not in _NOT_IN_KEY]
        chosen = {name: getattr(settings, name) for name in names}
        # A release that mends a rule must not serve what the faulty rule wrote.
        code = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
        models = [name for name in (settings.similarity_encoder, settings.generator) if name != RULES]
        weights = stamp(file for name in models for file in sorted(Path(name).rglob("*")))
        self._folder = cache_folder() / f"prompts-{digest(chosen, tables, code, weights)[:32]}"
        with failure_explained(self._folder, CURE):
            self._folder.mkdir(mode=0o700, exist_ok=True)

    def get(self, prompt: str) -> Progress | None:
        try:
            saved = read_json(self._file(prompt))
        except InputError:
            return None
        return Progress([Candidate(**record) for record in saved["tried"]], saved["attempts"])

    def put(self, prompt: str, progress: Progress) -> None:
        write_file(self._file(prompt), json.dumps(asdict(progress)), private=True)

    def _file(self, prompt: str) -> Path:
        return self._folder / f"{digest(prompt)[:32]}.json"
