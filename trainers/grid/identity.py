"""The names of a cell's folders, which follow from all that decides what they hold, and the finding of stored cells."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

from fairdomain_hf.data.cache import stamp
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_yaml
from fairdomain_hf.models import ARCHITECTURES
from fairdomain_hf.tasks import Task
from fairdomain_hf.trainers.grid.definition import Options
from fairdomain_hf.trainers.grid.revisions import REVISIONS, digest, is_ours, revision_of
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES
from fairdomain_hf.trainers.runs.folder import NOT_COMPARED, RECIPE_FILE, differences
from fairdomain_hf.trainers.runs.recipe import RECORD, Recipe, chosen_parts, read_recipe

# Settings that may name a folder of weights. The data and the counterfactual prompts have fingerprints of their own.
_WEIGHTS = ("model", "backbone", "text_encoder")
_REWRITING_FILES = ("similarity_encoder", "generator", "synonyms", "findings", "reviewed")
# An audit's name always holds these. Any later setting counts where a grid gives it, so that adding one orphans none.
_OF_EVERY_AUDIT = (
    *("prompt_column", "withhold", "mask_values", "columns", "positive_label", "validation_share", "race_coding"),
    *("candidate_count", "counterfactual_count", "min_similarity", "min_distance", "max_distance", "diversity_weight"),
    *("generator_model", "synonym_rate", "meaning_guard", "neutralise", "max_attempts", "srcp_seed", *_REWRITING_FILES),
    *("split", "domains", "source", "target", "attributes", "bins", "label_map", "protocols", "resamples", "seed"),
)
# These were defaults in an earlier release, and are no longer, or not for every model.
_FORMER_DEFAULTS = {
    "model": "daformer",
    "environments": "appearance",
    "restyle_source": True,
    "min_crop_area": 0.2,
    "teacher_statistics": "batch",
    "restyle": 1.0,
    "target_colours": 0.5,
    "hold_statistics": True,
}


def run_name(recipe: Mapping[str, Any]) -> str:
    """From a resolved recipe, as far as it decides the weights."""
    identity = {name: value for name, value in recipe.items() if name not in (*NOT_COMPARED, "attributes")}
    identity |= {name: recipe.get(name) for name in _also_deciding(recipe)}
    local = [name for name in _WEIGHTS if (value := identity.get(name)) and value not in ARCHITECTURES]
    identity["contents"] = {name: _content_digest(Path(identity[name])) for name in local}
    identity |= {name: value for name, value in recipe[RECORD].items() if name.endswith("_fingerprint")}
    parts = (METHODS[recipe["method"]], OBJECTIVES.get(recipe.get("objective", "")))
    identity["code"] = [word for part in parts if part for word in revision_of(part)]
    return f"{recipe['method']}-seed{recipe['seed']}-{digest(identity)}"


def _also_deciding(recipe: Mapping[str, Any]) -> Iterator[str]:
    """Most methods only audit the `attributes`. What they train on is resolved under names of its own."""
    if recipe.get("load_best_model_at_end"):  # only a step that was saved can be kept
        yield "save_steps"
    may_read_groups = recipe["method"] == "robust" or not is_ours(METHODS[recipe["method"]])
    chooses_by_group = recipe.get("metric_for_best_model", "score").removeprefix("eval_") not in ("score", "loss")
    if chooses_by_group or (may_read_groups and "given" in recipe[RECORD]):  # no method could, in format 1
        yield "attributes"


def adaptation_name(start: Path, settings: Any, task: Task) -> str:
    """The defaults belong to the revision, so that a new setting orphans no cell."""
    usual = asdict(type(settings)())
    ignored = (*NOT_COMPARED, "use_cpu", "format_2_greys", "patients_in_paths", "dicom_headers")
    own = {name: value for name, value in asdict(settings).items() if name not in ignored and value != usual[name]}
    if own.get("mask_axes") == "xyz":  # which earlier releases assumed
        del own["mask_axes"]
    revision = REVISIONS["adapt"] + ([] if task.logit_axes else REVISIONS["adapt of a classifier"])
    return f"adapt-seed{settings.seed}-{digest([start.name, own, revision])}"


def audit_name(settings: Any, given: Collection[str], data_fingerprint: str) -> str:
    names = {*_OF_EVERY_AUDIT, *given} - {*NOT_COMPARED, "device", "batch_size"}
    identity = {name: _spelled(value) for name, value in asdict(settings).items() if name in names}
    contents = {name: _content_digest(Path(identity[name])) for name in _REWRITING_FILES if identity[name]}
    return f"audit-{digest(identity | {'contents': contents, 'data': data_fingerprint})}"


def _spelled(value: Any) -> Any:
    """As the names of stored audits have it."""
    if isinstance(value, dict):
        joint = ";" if any(isinstance(item, list) for item in value.values()) else ","
        return joint.join(f"{key}={_spelled(item)}" for key, item in value.items())
    return ",".join(str(item).removesuffix(".0") for item in value) if isinstance(value, list) else value


def _content_digest(path: Path) -> list[str]:
    """Of a file, or of the files directly in a model's folder. A Hub id has none."""
    folder = path / "model" if (path / "model").is_dir() else path
    files = sorted(folder.iterdir()) if folder.is_dir() else [path]
    return [_file_digest(file, stamp([file])) for file in files if file.is_file() and not file.name.startswith(".")]


@cache
def _file_digest(file: Path, _state: str) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


class StoredRuns:
    """The runs in a folder of cells. One is recognised by its recipe, however its release spelled that."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._recipes = folder, {}
        for path in sorted(folder.glob(f"*/{RECIPE_FILE}")):
            with suppress(InputError):  # of a method that is not loaded now, or of a later release
                if RECORD in (recipe := read_recipe(path)):
                    self._recipes[path.parent] = recipe
        self.seeds = {recipe["seed"] for recipe in self._recipes.values()}

    def find(self, resolved: Options) -> Path | None:
        for folder, stored in self._recipes.items():
            if (stored["method"], stored["seed"]) == (resolved["method"], resolved["seed"]):
                deciding = all(stored.get(name) == resolved.get(name) for name in _also_deciding(stored))
                same = deciding and not differences(stored | {"attributes": None}, resolved | {"attributes": None})
                # Its name holds what its recipe does not: the code, and the content of the starting weights.
                if same and run_name(read_yaml(folder / RECIPE_FILE)) == folder.name:
                    return folder
        return None

    def former_settings(self, options: Options) -> list[Options]:
        """For the runs that an earlier release may have begun from `options`, the defaults that it had."""
        found = []
        for stored in self._recipes.values():
            today = {
                entry.name: entry.default for part in (Recipe, *chosen_parts(stored).values()) for entry in fields(part)
            }
            former = {name: value for name, value in stored[RECORD]["formerly"].items() if value != today[name]}
            if former:
                unasked = {name: stored[name] for name in stored.keys() - stored[RECORD].get("given", ())}
                former |= {name: value for name, value in _FORMER_DEFAULTS.items() if unasked.get(name) == value}
                if len(stored["source"]) > 1:  # then the default was, and is, their domains
                    former.pop("environments", None)
            former = {name: value for name, value in former.items() if name not in options}
            if former and former not in found and stored["method"] == options.get("method", Recipe.method):
                found.append(former)
        return found


def of_every_method(settings: Options) -> Options:
    names = {entry.name for entry in fields(Recipe)} - {"environments"}
    return {name: value for name, value in settings.items() if name in names}
