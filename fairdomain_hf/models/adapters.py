"""A LoRA run's adapter: all of the model but its frozen pretrained weights, in peft's file format."""

import json
import math
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import MODEL_MAPPING, AutoConfig, AutoModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.hub.stored import model_place
from fairdomain_hf.models.lora import PROJECTIONS, add_lora, merged

FORMAT_VERSION = 1
WEIGHTS_FILE, PEFT_FILE, BASES_FILE = "adapter_model.safetensors", "adapter_config.json", "bases.json"
PEFT_PREFIX = "base_model.model."
PRETRAINED = ("encoder.", "text_encoder.")
LORA_KEY = re.compile(r"(.*)\.(\w+)\.(lora_[AB])\.(?:default\.)?weight")


def save_adapter(model: FairModel, folder: Path, bases: dict[str, str | None]) -> None:
    """`bases` gives each pretrained part's Hub id, or None if it came from a folder."""
    from peft import LoraConfig  # slow to import

    frozen = {name for name in _pretrained_weights(model) if not model.get_parameter(name).requires_grad}
    weights = {
        PEFT_PREFIX + LORA_KEY.sub(r"\1.\2.\3.weight", name): tensor.contiguous()
        for name, tensor in model.state_dict().items()
        if name not in frozen
    }
    save_file(weights, folder / WEIGHTS_FILE, {"format": "pt"})
    rank = model.encoder.backbone.peft_config["default"].r
    targets = rf"encoder\.backbone\..*\.({'|'.join(PROJECTIONS)})"
    LoraConfig(r=rank, lora_alpha=rank, target_modules=targets, inference_mode=True).save_pretrained(str(folder))
    model.save_config(folder)
    record = {"format_version": FORMAT_VERSION, "bases": bases, "norms": _norms(model, frozen)}
    (folder / BASES_FILE).write_text(json.dumps(record))


def load_adapter(folder: str | Path, **bases: str | Path) -> FairModel:
    """The trained model, from a run's `adapter/` and the pretrained weights that the run began with.

    Those from the Hub are found by themselves. Name any that came from a folder as the run did: `backbone`,
    `text_encoder`, `cnn` or `model`.
    """
    folder = Path(folder)
    try:
        record = json.loads((folder / BASES_FILE).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format {record['format_version']}, and this fairdomain-hf reads up to format "
                f"{FORMAT_VERSION}. Upgrade fairdomain-hf."
            )
        rank, saved = json.loads((folder / PEFT_FILE).read_bytes())["r"], load_file(folder / WEIGHTS_FILE)
    except (OSError, KeyError, json.JSONDecodeError, SafetensorError):
        raise InputError(f"{folder} is no whole adapter. Name the `adapter` folder of a --lora run.") from None
    if stray := sorted(bases.keys() - record["bases"].keys()):
        raise InputError(f"This adapter has no {stray[0]}. It began from: {', '.join(record['bases'])}.")
    named = record["bases"] | {part: str(name) for part, name in bases.items()}
    if unnamed := [part for part, name in named.items() if name is None]:
        raise InputError(f"This adapter's {unnamed[0]} came from a folder. Name it, as {unnamed[0]}=FOLDER.")
    model = _untrained(AutoConfig.from_pretrained(folder, trust_remote_code=False), named)
    add_lora(model, rank)
    weights = _by_own_names(model, saved)
    frozen = _pretrained_weights(model) - weights.keys()
    found, expected = _norms(model, frozen), record["norms"]
    # Not to the last bit: a SAM's position tables are resized, which differs a little from one processor to another.
    if len(found) != len(expected) or not all(
        math.isclose(*pair, rel_tol=1e-5) for pair in zip(found, expected, strict=True)
    ):
        raise InputError(f"{folder} was trained on other weights than those of {' and '.join(named.values())}.")
    own = model.state_dict()
    model.load_state_dict({name: own[name] for name in frozen} | weights)
    return merged(model).eval()


def _pretrained_weights(model: FairModel) -> set[str]:
    return {name for name, _ in model.named_parameters() if name.startswith(PRETRAINED)}


def _norms(model: FairModel, names: set[str]) -> list[float]:
    """What tells these weights from another checkpoint's, whatever a release of transformers calls them."""
    return sorted(model.get_parameter(name).detach().cpu().double().norm().item() for name in names)


def _untrained(config: Any, bases: dict[str, str]) -> FairModel:
    model_class = MODEL_MAPPING[type(config)]
    if "model" not in bases:
        loaded = ("backbone_config", "pretrained_backbone", "text_encoder_config", "_name_or_path")
        settings = {name: value for name, value in config.to_dict().items() if name not in loaded}
        return model_class.from_backbone(**bases, **settings)
    start = AutoModel.from_pretrained(model_place(bases["model"]), trust_remote_code=False)
    model = model_class(config)
    own = model.state_dict()
    fitting = {
        name: tensor for name, tensor in start.state_dict().items() if name in own and tensor.shape == own[name].shape
    }
    model.load_state_dict(own | fitting)
    return model


def _by_own_names(model: FairModel, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    own = {_lasting_name(name): name for name in model.state_dict()}
    names = (name.removeprefix(PEFT_PREFIX) for name in saved)
    return {own.get(_lasting_name(name), name): tensor for name, tensor in zip(names, saved.values(), strict=True)}


def _lasting_name(name: str) -> str:
    """The same for `attention.attention.query` and `attention.q_proj`, as two releases of transformers call it."""
    if not (key := LORA_KEY.fullmatch(name)):
        return name
    return f"{key[1].replace('attention.attention', 'attention')}.{PROJECTIONS.get(key[2])}.{key[3]}"
