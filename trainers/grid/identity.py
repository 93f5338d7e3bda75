"""The names of a cell's folders. They follow from all that decides what the folders hold, and from nothing else."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.methods.registry import method_named
from fairdomain_hf.trainers.objectives import Objective
from fairdomain_hf.trainers.runs.folder import NOT_COMPARED
from fairdomain_hf.trainers.runs.recipe import RECORD, objective_named

# Settings that may name a folder of weights. The data and the counterfactual prompts have fingerprints of their own.
_WEIGHTS = ("model", "backbone", "text_encoder")
_REWRITING_FILES = ("similarity_encoder", "generator", "synonyms", "findings", "reviewed")


def run_identity(resolved: Mapping[str, Any]) -> dict[str, Any]:
    """A resolved recipe as far as it decides the weights.

    `attributes` only says what to audit: whatever training takes from it is resolved under a name of its own.
    """
    identity = {name: value for name, value in resolved.items() if name not in (*NOT_COMPARED, "attributes")}
    if resolved.get("load_best_model_at_end"):  # only a step that was saved can be kept
        identity["save_steps"] = resolved["save_steps"]
    local = [name for name in _WEIGHTS if (value := identity.get(name)) and value not in MODELS]
    identity["contents"] = {name: _content_digest(Path(identity[name])) for name in local}
    identity |= {name: value for name, value in resolved[RECORD].items() if name.endswith("_fingerprint")}
    parts: tuple[Any, ...] = (method_named(resolved["method"]), objective_named(resolved.get("objective")))
    return identity | {"code": [digest for part in parts if part for digest in _code_digests(part)]}


def run_name(identity: Mapping[str, Any], seed: int) -> str:
    return f"{identity['method']}-seed{seed}-{_digest({**identity, 'seed': seed})}"


def audit_name(settings: Mapping[str, Any], data_fingerprint: str) -> str:
    identity = {name: value for name, value in settings.items() if name not in (*NOT_COMPARED, "device", "batch_size")}
    contents = {name: _content_digest(Path(identity[name])) for name in _REWRITING_FILES if identity[name]}
    return f"audit-{_digest(identity | {'contents': contents, 'data': data_fingerprint})}"


def _digest(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _content_digest(path: Path) -> list[str]:
    """Of a file, or of the files directly in a model's folder. A Hub id has none."""
    folder = path / "model" if (path / "model").is_dir() else path
    digests = []
    for file in sorted(folder.iterdir()) if folder.is_dir() else [path]:
        if file.is_file() and not file.name.startswith("."):
            with file.open("rb") as opened:
                digests.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return digests


@cache  # an edit while the grid runs does not change the code that is loaded
def _code_digests(part: type) -> list[str]:
    """Of the files that define a method or an objective, so that its author's edits are trained and not looked up."""
    digests = []
    for kind in part.__mro__:
        if kind in (FairTrainer, Objective):
            break
        try:
            source = Path(inspect.getfile(kind)).read_text("utf-8")
        except (OSError, TypeError):  # typed in a notebook or at the prompt
            source = "".join(_without_file(value) for value in vars(kind).values() if inspect.isfunction(value))
        digests.append(_digest({"source": source}))
    return digests


def _without_file(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        code = function.__code__
        return repr((code.co_code, code.co_names, [each for each in code.co_consts if not inspect.iscode(each)]))
