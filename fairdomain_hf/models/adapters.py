"""A run's adapter: all of the model but its frozen pretrained weights, in peft's file format."""

import copy
import math
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import MODEL_MAPPING, AutoConfig

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import json_text, read_stored
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.foreign.base import ForeignConfig, ForeignModel
from fairdomain_hf.models.loading import model_of
from fairdomain_hf.models.parts.lora import PROJECTIONS, add_lora, add_peft, is_adapted, merged
from fairdomain_hf.tasks import task_named

FORMAT_VERSION = 1
WEIGHTS_FILE, BASES_FILE = "adapter_model.safetensors", "bases.json"
PEFT_PREFIX = "base_model.model."
NETWORK = "network."  # left out of the file, so that peft loads it into a stock model
PRETRAINED = ("encoder.", "text_encoder.", NETWORK)
LORA_KEY = re.compile(r"(.*)\.(\w+)\.(lora_[AB])\.weight")


def save_adapter(model: FairModel, folder: Path, bases: dict[str, str | None]) -> None:
    """`bases` gives each pretrained part's Hub id, or None if it came from a folder."""
    holder: Any = next(part for part in model.modules() if "peft_config" in vars(part))
    adapter, config = next(iter(holder.peft_config.items()))
    frozen = {name for name in _pretrained_weights(model) if not model.get_parameter(name).requires_grad}
    weights = {
        PEFT_PREFIX + _stored_name(name, adapter): tensor.detach().clone().contiguous()
        for name, tensor in model.state_dict().items()
        if name not in frozen and ".original_module." not in name
    }
    save_file(weights, folder / WEIGHTS_FILE, {"format": "pt"})
    config = copy.deepcopy(config)
    config.target_modules = {name.removeprefix(NETWORK) for name, part in model.named_modules() if is_adapted(part)}
    config.inference_mode, config.base_model_name_or_path, config.modules_to_save = True, None, None
    config.save_pretrained(str(folder))
    model.save_config(folder)
    norms = _norms(model, {name for name in frozen if ".original_module." not in name})
    record = {"format_version": FORMAT_VERSION, "bases": bases, "norms": norms, "own_targets": not model.lora_rank}
    (folder / BASES_FILE).write_text(json_text(record))


def load_adapter(folder: str | Path, **bases: Any) -> FairModel:
    """The trained model, from a run's `adapter/` and the pretrained weights that the run began with.

    Those from the Hub are found by themselves. Name any that came from a folder as the run did: `backbone`,
    `text_encoder`, `cnn` or `model`. `model` may also be an object.
    """
    from peft import PeftConfig  # slow to import

    folder = Path(folder)
    if not (folder / BASES_FILE).is_file():
        raise InputError(f"{folder} is no whole adapter. Name the `adapter` folder of a --lora run.")
    record = read_stored(folder / BASES_FILE, FORMAT_VERSION)
    try:
        origins, expected = record["bases"] or {"model": None}, record["norms"]
        saved, peft_config = load_file(folder / WEIGHTS_FILE), PeftConfig.from_pretrained(str(folder))
    except (OSError, KeyError, ValueError, SafetensorError):
        raise InputError(f"{folder} is no whole adapter. Name the `adapter` folder of a --lora run.") from None
    if stray := sorted(bases.keys() - origins.keys()):
        raise InputError(f"This adapter has no {stray[0]}. It began from: {', '.join(origins)}.")
    named = origins | {part: str(name) if isinstance(name, Path) else name for part, name in bases.items()}
    if unnamed := [part for part, name in named.items() if name is None]:
        raise InputError(f"This adapter's {unnamed[0]} came from a folder. Name it, as {unnamed[0]}=FOLDER.")
    model = _untrained(AutoConfig.from_pretrained(folder, trust_remote_code=False), named)
    if record.get("own_targets"):
        root = next(name for name, part in model.named_modules() if part is model.adapted_part)
        peft_config.target_modules = {name.removeprefix(f"{root}.") for name in peft_config.target_modules}
        add_peft(model, peft_config)
    else:  # by rule, since releases of transformers name the layers differently
        add_lora(model, peft_config.r)
    weights = _by_own_names(model, saved)
    frozen = _pretrained_weights(model) - weights.keys()
    found = _norms(model, frozen)
    # Not to the last bit: a SAM's position tables are resized, which differs a little from one processor to another.
    if len(found) != len(expected) or not all(
        math.isclose(*pair, rel_tol=1e-5) for pair in zip(found, expected, strict=True)
    ):
        raise InputError(f"{folder} was trained on other weights than those of this {' and '.join(named)}.")
    own = model.state_dict()
    model.load_state_dict({name: own[name] for name in frozen} | weights)
    return merged(model).eval()


def _pretrained_weights(model: FairModel) -> set[str]:
    return {name for name, _ in model.named_parameters() if name.startswith(PRETRAINED)}


def _norms(model: FairModel, names: set[str]) -> list[float]:
    """What tells these weights from another checkpoint's, whatever a release of transformers calls them."""
    return sorted(model.get_parameter(name).detach().cpu().double().norm().item() for name in names)


def _untrained(config: Any, bases: dict[str, Any]) -> FairModel:
    model_class = MODEL_MAPPING[type(config)]
    if "model" not in bases:
        loaded = ("backbone_config", "pretrained_backbone", "text_encoder_config", "_name_or_path")
        settings = {name: value for name, value in config.to_dict().items() if name not in loaded}
        return model_class.from_backbone(**bases, **settings)
    if isinstance(config, ForeignConfig):
        start = model_of(copy.deepcopy(bases["model"]), training=True, task=config.task_name)
        assert isinstance(start, ForeignModel)
        return model_class(config, start.with_logits(config.logit_names, task_named(config.task_name)).network)
    start = model_of(bases["model"])
    model = model_class(config)
    own = model.state_dict()
    fitting = {
        name: tensor for name, tensor in start.state_dict().items() if name in own and tensor.shape == own[name].shape
    }
    model.load_state_dict(own | fitting)
    return model


def _by_own_names(model: FairModel, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    own = {_lasting_name(_stored_name(name)): name for name in model.state_dict()}
    names = (name.removeprefix(PEFT_PREFIX) for name in saved)
    return {own.get(_lasting_name(name), name): tensor for name, tensor in zip(names, saved.values(), strict=True)}


def _stored_name(name: str, adapter: str = "default") -> str:
    return ".".join(part for part in name.removeprefix(NETWORK).split(".") if part not in (adapter, "modules_to_save"))


def _lasting_name(name: str) -> str:
    """The same for `attention.attention.query` and `attention.q_proj`, as two releases of transformers call it."""
    if not (key := LORA_KEY.fullmatch(name)):
        return name
    return f"{key[1].replace('attention.attention', 'attention')}.{PROJECTIONS.get(key[2], key[2])}.{key[3]}"
