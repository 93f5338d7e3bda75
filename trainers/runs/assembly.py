"""The model and the processor that a recipe describes, made from the rows that its method may see."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub.dataclasses import type_validator
from torch import nn
from transformers import PreTrainedConfig

from fairdomain_hf import data as loading
from fairdomain_hf.data.options import loader_keywords
from fairdomain_hf.data.selecting import groups_by_file
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import window_scaling
from fairdomain_hf.inference.labels import other_masks
from fairdomain_hf.models import (
    ARCHITECTURES,
    CLASSIFICATION,
    SEGMENTATION,
    TASKS,
    FairModel,
    FairProcessor,
    Task,
    VolumeProcessor,
    present,
    task_of,
)
from fairdomain_hf.models.foreign.base import ForeignModel
from fairdomain_hf.models.foreign.wrapped import WrappedModel
from fairdomain_hf.models.parts.class_layers import unnamed
from fairdomain_hf.models.parts.encoders import normalisation_of
from fairdomain_hf.models.parts.fia import UNKNOWN
from fairdomain_hf.models.parts.lora import add_lora
from fairdomain_hf.settings import flag_of
from fairdomain_hf.tables.labels import label_classes, label_name
from fairdomain_hf.tasks import MULTI_LABEL, class_key
from fairdomain_hf.trainers.engine.inputs import (
    groups_to_read,
    highest_class,
    with_parts,
)
from fairdomain_hf.trainers.engine.patches import pool_of
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.runs.prompting import set_up_text
from fairdomain_hf.trainers.runs.recipe import Recipe
from fairdomain_hf.trainers.runs.roles import Roles
from fairdomain_hf.trainers.runs.voxel_plan import planned_rule

DEFAULT_LORA_RANK = 8


@dataclass
class Start:
    """What a run starts from: an architecture, or else a trained model with its processor."""

    task: Task
    model_class: type[FairModel]
    model: Any = None
    processor: Any = None

    @property
    def fixed_classes(self) -> list[str] | None:
        """A wrapped classifier's head cannot be replaced, so a plain dataset's numbers are those of its logits."""
        is_fixed = isinstance(self.model, WrappedModel) and self.task.label_column == "label"
        return self.model.config.logit_names if is_fixed else None


def is_architecture(model: Any) -> bool:
    return isinstance(model, str) and model in ARCHITECTURES


def task_of_recipe(recipe: Recipe) -> Task:
    """The model's task. Where that leaves a choice, the method's, and then the data's."""
    tasks = METHODS[recipe.method].tasks
    if recipe.model is None:
        own = None if {SEGMENTATION, CLASSIFICATION} <= set(tasks) else TASKS[tasks[0]]
    else:
        own = ARCHITECTURES[recipe.model].task if is_architecture(recipe.model) else task_of(recipe.model)
    if own and (own == SEGMENTATION or own not in tasks):
        return own
    return TASKS[loading.task_of(recipe.data, task=own and CLASSIFICATION.name, **loader_keywords(recipe))]


def starting_point(recipe: Recipe, processor: Any) -> Start:
    """Also writes into the recipe the default model, and what a trained one already reads."""
    if not (recipe.model is None or is_architecture(recipe.model)):
        for name in ("backbone", "model_config", "text_encoder"):
            if getattr(recipe, name):
                raise InputError(f"{flag_of(name)} describes a new model, one of: {', '.join(ARCHITECTURES)}.")
        if isinstance(recipe.model, str) and "/" not in recipe.model and not Path(recipe.model).exists():
            raise InputError(f"--model {recipe.model} is no folder or Hub id, and none of: {', '.join(ARCHITECTURES)}.")
    task = task_of_recipe(recipe)
    if recipe.model is None:
        recipe.model = task.default_model
    if task.reads_patches:
        if not METHODS[recipe.method].takes_patches:
            raise InputError(f"--method {recipe.method} is for 2-D networks. A 3-D one is trained by erm or robust.")
        unfit = ["image_mean", "image_std", "pad", "grey_scaling", "fia", "dafn_attributes", "lora", "lora_rank"]
        unfit += ["image_size", "backbone"] if is_architecture(recipe.model) else ["window"]
        for name in (name for name in unfit if getattr(recipe, name)):
            flag = flag_of(name.removesuffix("_attributes"))
            raise InputError(f"{flag} does not apply to this 3-D network. Leave it out.")
    if is_architecture(recipe.model):
        return Start(task, ARCHITECTURES[recipe.model])
    # The caller's own object stays as it is, so that the same call finds the same run.
    model, processor = present(
        copy.deepcopy(recipe.model), processor, training=True, task=task, image_size=recipe.image_size
    )
    recipe.fia = recipe.fia or list(model.config.fia_groups) or None
    if model.config.dafn_groups:
        recipe.dafn = recipe.dafn or list(model.config.dafn_groups)
    return Start(task, type(model), model, processor)


def make_processor(recipe: Recipe, roles: Roles, start: Start) -> FairProcessor:
    """The trainer adds the groups that the model reads."""
    if start.task.reads_patches:
        set_up_text(processor := start.processor or _volume_processor(recipe, roles), recipe, roles, False)
        return processor
    if start.processor is None:
        size = recipe.image_size or _default_image_size(roles, start.task)
        processor = FairProcessor(
            image_size=size, grey_scaling=roles.facts.grey_scaling, **normalisation_of(recipe.backbone)
        )
    else:
        processor = start.processor
        _refuse_other_spellings(roles, processor)
    changes: dict[str, Any] = {"pad": recipe.pad}
    if recipe.window or recipe.grey_scaling:
        changes["grey_scaling"] = roles.facts.grey_scaling
    for name in ("image_mean", "image_std"):
        changes[name] = None if (value := getattr(recipe, name)) is None else [value] * 3
    processor = processor.replace(**{name: value for name, value in changes.items() if value is not None})
    set_up_text(processor, recipe, roles, start.model_class.prompted)
    recipe.image_size, recipe.pad = processor.image_size, processor.pad
    return processor


def _volume_processor(recipe: Recipe, roles: Roles) -> FairProcessor:
    _check_model_settings(settings := recipe.model_settings(), recipe.model)
    rule = planned_rule(roles.source, settings.get("voxel_rule", {}), window_scaling(recipe.window))
    recipe.model_config = settings | {"voxel_rule": {name: rule[name] for name in rule if name != "channels"}}
    return VolumeProcessor(rule)


def _refuse_other_spellings(roles: Roles, processor: FairProcessor) -> None:
    seen = roles.seen()
    ids = processor.attribute_ids_of_rows(seen.to_dict("records"))
    for (name, known), column in zip(processor.attribute_groups.items(), ids.T, strict=True):
        if (column == UNKNOWN).all():
            found = ", ".join(sorted(set(groups_by_file(seen, name, processor.bins).dropna()))) or "none"
            raise InputError(
                f"The model knows {name} as {', '.join(known)}, but the data has {found}. "
                "Write the groups as the model knows them."
            )


def _default_image_size(roles: Roles, task: Task) -> int:
    """The source images' usual size, to a multiple of 32, and no more than the papers use."""
    some = roles.source.select_columns("image").select(range(0, len(roles.source), len(roles.source) // 16 + 1))
    side = np.median([max(row["image"].size) for row in some])
    return int(np.clip(32 * round(side / 32), 64, task.largest_image_size))


def source_classes(roles: Roles, processor: FairProcessor, start: Start) -> list[str]:
    """The classes to predict. Unless the user or the layout named them, they are those of the source's labels."""
    fixed = start.fixed_classes or []
    is_same = fixed and set(map(label_name, fixed)) == set(map(label_name, roles.facts.label_classes))
    if is_same and not start.task.needs_positive(fixed):
        return fixed
    classes = _CLASSES_FOUND[start.task](roles, processor, start)
    if len(classes) < start.task.fewest_classes:
        raise InputError(f"The source's training labels are all {classes[0]!r}, so there is nothing to learn.")
    return classes


def _structures_found(roles: Roles, processor: FairProcessor, start: Start) -> list[str]:
    facts = roles.facts
    count = None if facts.classes_declared else 1 + highest_class(pool_of(roles.source, processor))
    own = start.model.config.class_names if isinstance(start.model, ForeignModel) else []
    if len(own) == count and not unnamed(own):  # the masks' bare numbers are the classes of the user's model
        if count > 2 and class_key(facts.mask_classes[count - 1]) != str(count - 1):
            raise other_masks(facts.mask_classes, own)
        roles.facts = facts = replace(facts, mask_classes=[*own, *facts.mask_classes[count:]])
    return facts.mask_classes[:count]


def _labels_found(roles: Roles, *_: Any) -> list[str]:
    names = roles.facts.label_classes
    found = [names[index] for index in sorted(set(roles.source["label"]))]
    if len(found) < 2:
        return found
    scored = {label for rows in (roles.audited, roles.validation) if rows is not None for label in rows["label"]}
    classes = label_classes(found, roles.facts.positive_label)
    if unlearned := sorted({names[label] for label in scored - {None}} - set(classes)):
        raise InputError(
            f"The label {unlearned[0]!r} is to be scored, but no source training image has it. "
            "Check its spelling, or move some of its patients to the training split."
        )
    return classes


_CLASSES_FOUND: dict[Task, Callable[..., list[str]]] = {
    SEGMENTATION: _structures_found,
    CLASSIFICATION: _labels_found,
    MULTI_LABEL: lambda roles, *_: roles.facts.label_classes,
}


def make_model(recipe: Recipe, roles: Roles, start: Start, processor: FairProcessor, classes: list[str]) -> FairModel:
    seen, wishes = roles.seen(), METHODS[recipe.method].model_defaults

    def groups_of(attribute: str) -> list[str]:
        return groups_to_read(seen, attribute, recipe.cuts() | processor.bins, recipe.pool_rare_groups)

    if start.model is None:
        read = {"fia_groups": recipe.fia or [], "dafn_groups": recipe.dafn_attributes}
        groups = {part: {name: groups_of(name) for name in names} for part, names in read.items()}
        model = _new_model(recipe, processor, classes, wishes, problem_type=start.task.problem_type, **groups)
    else:
        model = _with_classes(start, classes)
        if recipe.fia_full_attention and not model.config.fia_groups:
            model.config.fia_key_grid = None
        if (recipe.fia or recipe.dafn_attributes) and not model.config.attribute_groups:
            model.config.group_terms = recipe.group_terms
        model = with_parts(model, wishes, recipe.fia or [], recipe.dafn_attributes, groups_of)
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
    if cnn is None or not is_architecture(recipe.model):
        return []
    if PreTrainedConfig.get_config_dict(recipe.backbone)[0]["model_type"] == "vit-hybrid":
        return []
    projection = model.encoder.backbone.embeddings.patch_embeddings
    return [projection] if recipe.model_settings().get("cnn") else [projection, cnn]


def _check_model_settings(settings: dict[str, Any], model: str) -> None:
    """A config takes whatever it is given, so that "false" in quotes would switch a part on."""
    config_class = ARCHITECTURES[model].config_class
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


def _new_model(
    recipe: Recipe, processor: FairProcessor, classes: list[str], wishes: dict[str, Any], **derived: Any
) -> FairModel:
    model_class = ARCHITECTURES[recipe.model]
    settings = wishes | recipe.model_settings()
    for name in (name for name in wishes if settings[name] != wishes[name]):
        raise InputError(f"--method {recipe.method} needs {name} = {wishes[name]}. Leave it out of --model-config.")
    _check_model_settings(settings, recipe.model)
    if recipe.fia_full_attention:
        settings.setdefault("fia_key_grid", None)
    settings["group_terms"] = recipe.group_terms
    if processor.voxel_rule:
        settings["voxel_rule"] = processor.geometry()
    if model_class.prompted:
        settings |= {"text_encoder": recipe.text_encoder, "text_length": processor.text_length}
    return model_class.from_backbone(
        recipe.backbone,
        image_size=processor.image_size,
        id2label=dict(enumerate(classes)),
        label2id={name: index for index, name in enumerate(classes)},
        **derived,
        **settings,
    )


def _with_classes(start: Start, classes: list[str]) -> FairModel:
    """A stock model gets a head for the data's classes. One that was trained here is there to go on with its own."""
    model, own = start.model, start.model.config.class_names
    if start.model_class in ARCHITECTURES.values():
        if (own, model.task) != (classes, start.task):
            raise InputError(
                f"The model predicts {', '.join(own)}, but the data has {', '.join(classes)}. "
                "Name the data's classes alike, with --mask-values or --positive-label."
            )
        model.config.pretrained_backbone = True
    return model.with_classes(classes, start.task)
