"""Each prompt's candidates, kept in the owner-only cache so that they are generated once."""

import json
import tempfile
from dataclasses import asdict, fields
from pathlib import Path

from fairdomain_hf.data.cache import cache_folder, stamp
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
        self._folder.mkdir(mode=0o700, exist_ok=True)

    def get(self, prompt: str) -> Progress | None:
        try:
            saved = json.loads(self._file(prompt).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return Progress([Candidate(**record) for record in saved["tried"]], saved["attempts"])

    def put(self, prompt: str, progress: Progress) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
            json.dump(asdict(progress), file)
        Path(file.name).replace(self._file(prompt))

    def _file(self, prompt: str) -> Path:
        return self._folder / f"{digest(prompt)[:32]}.json"
