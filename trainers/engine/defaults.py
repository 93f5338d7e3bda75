"""`TrainingArguments` that suit the data, the model and the run's length, wherever the user gave none."""

import math
import os
from typing import Any

from torch import nn
from transformers import TrainingArguments

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairModel
from fairdomain_hf.models.parts.lora import has_lora
from fairdomain_hf.models.precision import has_native_bf16
from fairdomain_hf.trainers.engine.arguments import SCHEDULES_BY_METRIC

LAUNCHER_PRECISION = "ACCELERATE_MIXED_PRECISION"  # set by `accelerate launch`
MIN_STEPS, MAX_STEPS, EPOCHS = 300, 40_000, 10
MIN_PATCH_STEPS, PATCH_EPOCHS = 1500, 50  # an epoch takes one patch from each volume


def make_arguments(options: dict[str, Any]) -> TrainingArguments:
    """Where nobody chose a precision it follows the device. So it is no part of a recipe, which must run anywhere."""
    options = options | {"output_dir": str(options["output_dir"])}
    try:
        args = TrainingArguments(**options)
        if "bf16" in options or args.fp16 or LAUNCHER_PRECISION in os.environ or not has_native_bf16(args.device):
            return args
        return TrainingArguments(**options | {"bf16": True, "use_cpu": args.device.type == "cpu"})
    except ValueError as error:
        raise InputError(str(error)) from None


def precision_note(args: TrainingArguments) -> list[str]:
    if args.mixed_precision != "no":
        return [f"Precision: {args.mixed_precision}, with weights, losses and statistics in float32."]
    if not has_native_bf16(args.device):
        return []
    cure = " For bf16, give `accelerate launch` its --mixed_precision bf16." if LAUNCHER_PRECISION in os.environ else ""
    return [f"Precision: float32.{cure}"]


def default_learning_rate(model: FairModel) -> float:
    if has_lora(model):
        return 1e-3
    if model.task.reads_patches and _is_convolutional(model):
        return 2e-3 if model.config.pretrained_backbone else 5e-3
    if not model.config.pretrained_backbone:
        return 2e-3 if _is_convolutional(model) else 5e-4
    return 2e-4 if _is_convolutional(model) else 6e-5


def _is_convolutional(model: FairModel) -> bool:
    """Encoders without layer norm are convolutional, and bear higher rates than transformers."""
    return not any(isinstance(module, nn.LayerNorm) for module in model.encoder.modules())


def complete_arguments(
    given: dict[str, Any], model: FairModel, image_size: int, images: int, batch_multiple: int, processes: int
) -> dict[str, Any]:
    """`given`, with our defaults for the rest. `images` counts the source's pictures or volumes."""
    given = dict(given)
    usual = batch_multiple * math.ceil(model.task.batch_size(image_size) / batch_multiple)
    batch_size = given.get("per_device_train_batch_size", usual)
    if batch_size % batch_multiple:
        raise InputError(
            f"Every batch holds an equal share of each environment, so --per-device-train-batch-size must be a "
            f"multiple of {batch_multiple}, not {batch_size}."
        )
    steps_per_epoch = images / (batch_size * processes * given.get("gradient_accumulation_steps", 1))
    epochs = given.pop("num_train_epochs", None)
    fewest, passes = (MIN_PATCH_STEPS, PATCH_EPOCHS) if model.task.reads_patches else (MIN_STEPS, EPOCHS)
    usual_steps = min(max(fewest, math.ceil(passes * steps_per_epoch)), MAX_STEPS)
    steps = given.get("max_steps", math.ceil(epochs * steps_per_epoch) if epochs else usual_steps)
    defaults = {
        "seed": 42,
        "max_steps": steps,
        "per_device_train_batch_size": batch_size,
        "per_device_eval_batch_size": batch_size,
        "learning_rate": default_learning_rate(model),
        "warmup_steps": steps // 20,
        "weight_decay": 0.01,
        "logging_steps": max(1, min(steps // 10, 100)),
        "save_steps": max(1, min(math.ceil(steps / 4), 1000)),
    }
    if given.get("load_best_model_at_end"):
        defaults["eval_strategy"] = "epoch" if given.get("save_strategy") == "epoch" else "steps"
        defaults["eval_steps"] = given.get("save_steps", defaults["save_steps"])
    if given.get("load_best_model_at_end") or given.get("lr_scheduler_type") in SCHEDULES_BY_METRIC:
        defaults["metric_for_best_model"] = "score"
    return defaults | given
