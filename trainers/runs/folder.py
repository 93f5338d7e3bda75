"""A run's folder, and the `recipe.yaml` that says what it holds."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from fairdomain_hf import __version__
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_whole
from fairdomain_hf.settings import flag_of
from fairdomain_hf.trainers.runs.recipe import FORMAT_VERSION, RECORD, check_format, read_recipe_file

RECIPE_FILE = "recipe.yaml"
# Secrets, and what belongs to one launch and changes no result. Left out, a recipe can be shared and run anywhere.
NOT_RECORDED = (
    "hub_",
    "output_dir",
    "disable_tqdm",
    "report_to",
    "run_name",
    "log_",
    "logging_",
    "use_cpu",
    "local_rank",
)
# These may differ when a run resumes. The data is known by its fingerprint, wherever it lies.
NOT_COMPARED = (
    "data",
    "audit_split",
    "prompts",
    "split_lists",
    "save_total_limit",
    "save_steps",
    "save_strategy",
    "gradient_checkpointing",
    "activation_checkpointing",
    "enable_jit_checkpoint",
    "torch_compile",
    "torch_compile_backend",
    "torch_compile_mode",
    RECORD,
)


def resolved_recipe(parts: list[Any], arguments: dict[str, Any], **record: Any) -> dict[str, Any]:
    """What `recipe.yaml` holds. `parts` are the run's settings classes, or None for one that it lacks."""
    settings = {name: value for part in parts if part for name, value in asdict(part).items()} | arguments
    kept = {name: getattr(value, "value", value) for name, value in settings.items() if value is not None}
    versions = {"fairdomain-hf": __version__} | {name: version(name) for name in ("torch", "transformers", "datasets")}
    return {name: value for name, value in kept.items() if not name.startswith(NOT_RECORDED)} | {
        RECORD: {"format_version": FORMAT_VERSION, **record, "versions": versions}
    }


def refuse_foreign_folder(folder: Path) -> None:
    """A folder must be new, empty or a run's."""
    if folder.is_file() or (
        folder.exists()
        and not (folder / RECIPE_FILE).exists()
        and any(not path.name.startswith(".") for path in folder.iterdir())
    ):
        raise InputError(f"{folder} exists and holds no run. Nothing was changed; choose another --output-dir.")


def refuse_other_run(folder: Path, recipe: dict[str, Any]) -> None:
    """A folder's run may be continued only with the same settings, on the same data."""
    if not (path := folder / RECIPE_FILE).exists():
        return
    saved = read_recipe_file(path)
    check_format(saved, path)
    differences = [
        f"{flag_of(name)} was {saved.get(name, 'not set')} and is now {recipe.get(name, 'not set')}"
        for name in sorted((saved.keys() | recipe.keys()) - set(NOT_COMPARED))
        if saved.get(name) != recipe.get(name)
    ]
    was, now = saved.get(RECORD, {}), recipe[RECORD]
    for name in now:
        if name.endswith("_fingerprint") and was.get(name) != now[name]:
            differences.insert(0, f"the {name.removesuffix('_fingerprint')} changed")
    if was.get("processes") != now["processes"]:
        differences.append(f"it ran on {was.get('processes')} processes and now has {now['processes']}")
    if differences:
        raise InputError(
            f"{folder} holds another run: {'; '.join(differences)}. Nothing was changed; choose another --output-dir."
        )


def write_recipe(folder: Path, recipe: dict[str, Any]) -> None:
    if not (path := folder / RECIPE_FILE).exists():
        write_whole(path, yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True))
