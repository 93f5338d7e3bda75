"""The model and the processor that a recipe describes, made from the rows that its method may see."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub.dataclasses import type_validator
from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig
from transformers.image_processing_base import ImageProcessingMixin

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import MODELS, SEGMENTATION, FairModel, FairProcessor
from fairdomain_hf.models.hub.stored import model_place
from fairdomain_hf.models.lora import add_lora
from fairdomain_hf.settings import flag_of
from fairdomain_hf.tables.cells import label_classes
from fairdomain_hf.tables.groups import Bins, parse_names
from fairdomain_hf.trainers.engine.batches import Pool
from fairdomain_hf.trainers.runs.prompting import set_up_text
from fairdomain_hf.trainers.runs.recipe import Recipe
from fairdomain_hf.trainers.runs.roles import Roles

DEFAULT_LORA_RANK = 8


def model_class_of(recipe: Recipe) -> type[FairModel]:
    """The architecture that `--model` names, or that of the trained model that it points to."""
    if recipe.model in MODELS:
        return MODELS[recipe.model]
    for name in ("backbone", "model_config", "text_encoder"):
        if getattr(recipe, name):
            raise InputError(f"{flag_of(name)} describes a new model, one of: {', '.join(MODELS)}.")
    if "/" in recipe.model or Path(recipe.model).exists():
        try:
            config = AutoConfig.from_pretrained(model_place(recipe.model), trust_remote_code=False)
        except InputError:
            raise
        except (OSError, ValueError):
            config = None
        for model_class in MODELS.values():
            if type(config) is model_class.config_class:
                return model_class
    raise InputError(
        f"--model {recipe.model} is no trained fairdomain-hf model, and none of: {', '.join(MODELS)}. "
        "A pretrained encoder goes after --backbone."
    )


def make_processor(recipe: Recipe, roles: Roles, model_class: type[FairModel], bins: Bins) -> FairProcessor:
    """Also writes into the recipe what a trained model already reads."""
    if recipe.model in MODELS:
        settings = {"image_size": _default_image_size(roles, model_class.task), **_normalisation_of(recipe.backbone)}
    else:
        trained = FairProcessor.from_pretrained(model_place(recipe.model))
        settings = trained.to_dict() | {"tokenizer": trained.tokenizer}
        _keep_trained_attributes(recipe, roles, trained)
    if recipe.image_size:
        settings["image_size"] = recipe.image_size
    for name in ("image_mean", "image_std"):
        if (value := getattr(recipe, name)) is not None:
            settings[name] = [value] * 3
    known, bins = settings.get("attribute_groups", {}), {**bins, **settings.get("bins", {})}
    read = parse_names(recipe.fia) + recipe.dafn_attributes
    settings |= {"attribute_groups": {name: known.get(name) or roles.groups(name, bins) for name in read}, "bins": bins}
    processor = FairProcessor(**settings)
    set_up_text(processor, recipe, roles, model_class.prompted)
    return processor


def _keep_trained_attributes(recipe: Recipe, roles: Roles, processor: FairProcessor) -> None:
    config = AutoConfig.from_pretrained(model_place(recipe.model))
    for part, trained in (("fia", ",".join(config.fia_groups)), ("dafn", ",".join(config.dafn_groups))):
        if trained and getattr(recipe, part) not in (None, trained):
            raise InputError(f"{recipe.model} already reads {trained} through {part.upper()}. Say --{part} {trained}.")
        setattr(recipe, part, trained or getattr(recipe, part))
    for name, known in processor.attribute_groups.items():
        if set(known).isdisjoint(found := roles.groups(name, processor.bins)):
            raise InputError(
                f"{recipe.model} knows {name} as {', '.join(known)}, but the data has {', '.join(found)}. "
                "Write the groups as the model knows them."
            )


def _default_image_size(roles: Roles, task: str) -> int:
    """The source images' usual size, to a multiple of 32, and no more than the papers use."""
    some = roles.source.select_columns("image").select(range(0, len(roles.source), len(roles.source) // 16 + 1))
    side = np.median([max(row["image"].size) for row in some])
    return int(np.clip(32 * round(side / 32), 64, 512 if task == SEGMENTATION else 224))


def _normalisation_of(backbone: str | None) -> dict[str, Any]:
    try:
        saved = ImageProcessingMixin.get_image_processor_dict(backbone)[0] if backbone else {}
    except OSError:
        return {}  # many folders hold only weights, and nearly all of those expect ImageNet's statistics
    return {name: np.broadcast_to(saved[name], 3).tolist() for name in ("image_mean", "image_std") if saved.get(name)}


def source_classes(roles: Roles, source: Pool, task: str) -> list[str]:
    """The classes to predict. Unless the user or the layout named them, they are those of the source's labels."""
    facts = roles.facts
    if task != SEGMENTATION:
        found = [facts.label_classes[index] for index in np.unique(source.frame["label"])]
        classes = label_classes(found, facts.positive_label) if len(found) > 1 else found
    elif facts.classes_declared:
        classes = facts.mask_classes
    else:
        classes = facts.mask_classes[: 1 + max(int(mask.max()) for mask in source.masks())]
    if len(classes) < 2:
        raise InputError(f"The source's training labels are all {classes[0]!r}, so there is nothing to learn.")
    return classes


def make_model(recipe: Recipe, processor: FairProcessor, classes: list[str], defaults: dict[str, Any]) -> FairModel:
    """`defaults` are the method's wishes for the config."""
    model = (_new_model if recipe.model in MODELS else _trained_model)(recipe, processor, classes, defaults)
    if recipe.lora is None and (recipe.lora_rank or (model.default_lora_rank and model.config.pretrained_backbone)):
        recipe.lora = True
    if recipe.lora:
        if not model.config.pretrained_backbone:
            raise InputError("--lora freezes the encoder, so it needs a pretrained one. Name it with --backbone.")
        recipe.lora_rank = recipe.lora_rank or model.default_lora_rank or DEFAULT_LORA_RANK
        add_lora(model, recipe.lora_rank)
        for part in _untrained_encoder_parts(recipe, model):
            part.requires_grad_(True)
    else:
        recipe.lora_rank = None
    return model


def _untrained_encoder_parts(recipe: Recipe, model: FairModel) -> list[nn.Module]:
    """What no checkpoint filled when a CNN was put before a ViT that was trained on pixels. LoRA must not freeze it."""
    cnn = getattr(model.encoder, "cnn", None)
    if cnn is None or recipe.model not in MODELS:
        return []
    if PreTrainedConfig.get_config_dict(recipe.backbone)[0]["model_type"] == "vit-hybrid":
        return []
    projection = model.encoder.backbone.embeddings.patch_embeddings
    return [projection] if recipe.model_settings().get("cnn") else [projection, cnn]


def _groups_of(attributes: list[str], processor: FairProcessor) -> dict[str, list[str]]:
    return {name: processor.attribute_groups[name] for name in attributes}


def _check_model_settings(settings: dict[str, Any], model: str) -> None:
    """A config takes whatever it is given, so that "false" in quotes would switch a part on."""
    config_class = MODELS[model].config_class
    adjustable, kinds = config_class.adjustable(), {entry.name: entry.type for entry in fields(config_class)}
    for name, value in settings.items():
        if name not in adjustable:
            raise InputError(f"--model-config: {model} has no {name!r}. It has: {', '.join(adjustable)}.")
        kind = kinds.get(name, str | None)  # what is no field names a checkpoint
        found = f"--model-config: {name} is {json.dumps(value)}."
        if kind is float:  # each is a chance or a weight
            if type(value) not in (int, float) or not 0 <= value <= 1:
                raise InputError(f"{found} It takes a number from 0 to 1.")
            continue
        try:
            type_validator(name, value, kind)
        except TypeError:
            wanted = kind.__name__ if isinstance(kind, type) else str(kind).replace("collections.abc.Sequence", "list")
            raise InputError(f"{found} It takes {wanted.removesuffix(' | None')}, written as JSON.") from None


def _new_model(recipe: Recipe, processor: FairProcessor, classes: list[str], defaults: dict[str, Any]) -> FairModel:
    model_class = MODELS[recipe.model]
    settings = defaults | recipe.model_settings()
    _check_model_settings(settings, recipe.model)
    if model_class.prompted:
        settings |= {"text_encoder": recipe.text_encoder, "text_length": processor.text_length}
    return model_class.from_backbone(
        recipe.backbone,
        image_size=processor.image_size,
        id2label=dict(enumerate(classes)),
        label2id={name: index for index, name in enumerate(classes)},
        fia_groups=_groups_of(parse_names(recipe.fia), processor),
        dafn_groups=_groups_of(recipe.dafn_attributes, processor),
        **settings,
    )


def _trained_model(recipe: Recipe, processor: FairProcessor, classes: list[str], defaults: dict[str, Any]) -> FairModel:
    model = AutoModel.from_pretrained(model_place(recipe.model))
    if model.config.class_names != classes:
        raise InputError(
            f"{recipe.model} predicts {', '.join(model.config.class_names)}, but the data has {', '.join(classes)}. "
            "Name the data's classes alike, with --mask-values or --positive-label."
        )
    if "head_count" in defaults:
        model = model.with_heads(defaults["head_count"])
    for name, value in defaults.items():
        if getattr(model.config, name, None) != value:
            raise InputError(
                f"--method {recipe.method} needs a model with {name} = {value}, which {recipe.model} is not."
            )
    model.config.pretrained_backbone = True
    if recipe.fia and not model.config.fia_groups:
        model = model.with_fia(_groups_of(parse_names(recipe.fia), processor))
    if recipe.dafn_attributes and not model.config.dafn_groups:
        model = model.with_dafn(_groups_of(recipe.dafn_attributes, processor))
    return model
