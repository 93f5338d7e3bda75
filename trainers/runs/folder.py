"""A run's folder, and the `recipe.yaml` that says what it holds. Nothing here needs torch."""

from collections.abc import Mapping
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from fairdomain_hf import __version__
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_file
from fairdomain_hf.settings import flag_of
from fairdomain_hf.trainers.engine.arguments import check_run_arguments
from fairdomain_hf.trainers.runs.recipe import (
    FORMAT_VERSION,
    RECORD,
    Options,
    chosen_parts,
    precision_of,
    read_recipe,
    split_options,
    typed_options,
)

RECIPE_FILE = "recipe.yaml"
# Secrets, and what belongs to one launch and changes no result. Left out, a recipe can be shared and run anywhere.
NOT_RECORDED = (
    "hub_",
    "push_to_hub",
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
    "ids_within",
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
# No default ever switched these on, so a recipe that does not list what its user gave still shows that much.
_ALWAYS_GIVEN = ("method", "objective", "fia", "dafn", "backbone", "model_config", "lora", "lora_rank")


def resumable_options(options: Mapping[str, Any]) -> Options:
    """A run's checked keywords. If its folder holds a run, what that left to the defaults stays as it was."""
    given = typed_options(options)
    check_run_arguments(given)
    folder = Path(given["output_dir"]).expanduser()
    _refuse_foreign_folder(folder)
    if not (folder / RECIPE_FILE).exists():
        return split_options(given)
    stored = read_recipe(folder / RECIPE_FILE)
    record = stored.get(RECORD, {})
    own = {*NOT_COMPARED, *record.get("given", _ALWAYS_GIVEN)}
    if "num_train_epochs" in given:
        own.add("max_steps")
    kept = precision_of(record) | {name: value for name, value in stored.items() if name not in own} | given
    is_other_model = isinstance(given.get("model"), str) and given["model"] != stored.get("model")
    return split_options(given if is_other_model or chosen_parts(kept) != chosen_parts(stored) else kept)


def resolved_recipe(parts: list[Any], arguments: dict[str, Any], given: list[str], **record: Any) -> dict[str, Any]:
    """What `recipe.yaml` holds. `parts` are the run's settings classes, or None for one that it lacks."""
    settings = {
        entry.name: value
        for part in filter(None, parts)
        for entry in fields(part)
        if (value := getattr(part, entry.name)) is not None or "formerly" in entry.metadata
    }
    kept = {name: value for name, value in (settings | arguments).items() if not name.startswith(NOT_RECORDED)}
    versions = {"fairdomain-hf": __version__} | {name: version(name) for name in ("torch", "transformers", "datasets")}
    given = [name for name in kept if name in given]
    return kept | {RECORD: {"format_version": FORMAT_VERSION, **record, "given": given, "versions": versions}}


def _refuse_foreign_folder(folder: Path) -> None:
    if folder.is_file() or (
        folder.exists()
        and not (folder / RECIPE_FILE).exists()
        and any(not path.name.startswith(".") for path in folder.iterdir())
    ):
        raise InputError(f"{folder} exists and holds no run. Nothing was changed; choose another --output-dir.")


def differences(stored: Mapping[str, Any], resolved: Mapping[str, Any]) -> list[str]:
    """Why a stored recipe, as `read_recipe` gives it, is of another run than `resolved`. Empty if it is the same."""
    was, now = stored.get(RECORD, {}), resolved[RECORD]
    stored = (precision_of(was) if "bf16" in resolved else {}) | dict(stored)
    resolved = typed_options({name: value for name, value in resolved.items() if name not in NOT_COMPARED})
    found = [
        f"the {name.removesuffix('_fingerprint')} changed"
        for name in now
        if name.endswith("_fingerprint") and was.get(name) != now[name]
    ]
    found += [
        f"{flag_of(name)} was {_shown(stored.get(name))} and is now {_shown(resolved.get(name))}"
        for name in sorted((stored.keys() | resolved.keys()) - set(NOT_COMPARED))
        if stored.get(name) != resolved.get(name)
    ]
    if was.get("processes") != now["processes"]:
        found.append(f"it ran on {was.get('processes')} processes and now has {now['processes']}")
    return found


def _shown(value: Any) -> str:
    return "not set" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)


def refuse_other_run(folder: Path, resolved: dict[str, Any]) -> None:
    """A folder's run may be continued only with the same settings, on the same data."""
    if (path := folder / RECIPE_FILE).exists() and (found := differences(read_recipe(path), resolved)):
        raise InputError(
            f"{folder} holds another run: {'; '.join(found)}. Nothing was changed; choose another --output-dir."
        )


class _WithoutAliases(yaml.SafeDumper):
    """Two settings that hold the same list are each written out, so that a user can change one."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def write_recipe(folder: Path, resolved: dict[str, Any]) -> None:
    if not (path := folder / RECIPE_FILE).exists():
        write_file(path, yaml.dump(resolved, Dumper=_WithoutAliases, allow_unicode=True, sort_keys=False))
