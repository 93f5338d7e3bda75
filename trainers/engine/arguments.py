"""What can be known of `TrainingArguments` without importing it, and with it torch."""

import ast
import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.settings import flag_of, typed

UNSUPPORTED = {
    "deepspeed": "a method's teachers and statistics need whole weights in each process",
    "fsdp": "a method's teachers and statistics need whole weights in each process",
    "auto_find_batch_size": "a run's batches must follow from its recipe. Set --per-device-train-batch-size",
    "save_only_model": "a run could not resume from such checkpoints. Use --save-strategy no",
    "enable_jit_checkpoint": "it saves in the middle of a step, and ends the run as if finished. Lower --save-steps",
    "neftune_noise_alpha": "it adds noise to a language model's embeddings",
}
SCHEDULES_BY_METRIC = ("reduce_lr_on_plateau", "greedy")
POSITIVE = ("max_steps", "num_train_epochs", "per_device_train_batch_size", "per_device_eval_batch_size")


@cache
def argument_kinds() -> dict[str, Any]:
    """The type of each field, read from the source of the installed transformers. It is None if no flag can give it."""
    package: Any = find_spec("transformers")
    module = ast.parse(Path(package.origin).with_name("training_args.py").read_bytes())
    (found,) = (node for node in module.body if isinstance(node, ast.ClassDef) and node.name == "TrainingArguments")
    kinds = {}
    for node in found.body:
        if isinstance(node, ast.AnnAssign):
            words = re.findall(r"\w+", ast.unparse(node.annotation))
            named = (kind for kind in (dict, list, str, bool, int, float) if kind.__name__ in words)
            kinds[ast.unparse(node.target)] = next(named, None)
    return kinds | {"debug": str}


def typed_argument(name: str, value: Any) -> Any:
    kind = argument_kinds()[name]
    names_a_file = kind is dict and isinstance(value, str) and not value.startswith("{")
    return value if names_a_file or (kind is str and isinstance(value, bool)) else typed(name, kind, value)


def refuse_unsupported(arguments: Mapping[str, Any]) -> None:
    for name, reason in UNSUPPORTED.items():
        if arguments.get(name):
            raise InputError(f"{flag_of(name)} is not supported: {reason}.")


def check_run_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse what a run cannot do, of the arguments that were given for it."""
    refuse_unsupported(arguments)
    if arguments.get("resume_from_checkpoint"):
        raise InputError(
            "--resume-from-checkpoint is not supported: the same command resumes by itself. To start from a trained "
            "model, use --model."
        )
    if not arguments.get("output_dir"):
        raise InputError("Name the run's folder with --output-dir.")
    for name in (*POSITIVE, "gradient_accumulation_steps"):
        if arguments.get(name, 1) <= 0:
            raise InputError(f"{flag_of(name)} is {arguments[name]}. It must be above 0.")
    for name in ("seed", "data_seed", "learning_rate", "weight_decay", "warmup_steps", "max_grad_norm"):
        if not 0 <= arguments.get(name, 0) < 2**32:
            raise InputError(f"{flag_of(name)} is {arguments[name]}. It must be at least 0, and below 2**32.")
