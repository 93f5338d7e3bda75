"""Low-rank adaptation of a transformer encoder, through peft. It is a way to train: saved models have it merged."""

import copy
from typing import Any

from torch import nn

from fairdomain_hf.errors import InputError

# The query and value projections, as each family names them. A fused `qkv` has its keys adapted too.
PROJECTIONS = ("q_proj", "v_proj", "query", "value", "qkv")


def add_lora(model: Any, rank: int) -> None:
    """Freeze the model's backbone, and give its attention adapters of scale 1 that start at zero."""
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and prediction does not need it

    backbone = getattr(model.encoder, "backbone", model.encoder)
    found = {name.rpartition(".")[2] for name, part in backbone.named_modules() if isinstance(part, nn.Linear)}
    if not (targets := sorted(found & set(PROJECTIONS))):
        raise InputError("--lora adapts a transformer's attention, and this encoder has none. Leave it out.")
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), backbone)


def has_lora(model: nn.Module) -> bool:
    return any(hasattr(part, "lora_A") for part in model.modules())


def merged(model: Any) -> Any:
    """A copy of the model that predicts the same without adapters."""
    model = copy.deepcopy(model)
    for name, part in list(model.named_modules()):
        if hasattr(part, "lora_A"):
            part.merge()
            model.set_submodule(name, part.get_base_layer())
    return model
