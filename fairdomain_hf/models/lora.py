"""Low-rank adaptation of a transformer encoder, through peft. It is a way to train: saved models have it merged."""

import copy
from typing import Any

from torch import Tensor, nn

from fairdomain_hf.errors import InputError

# The query and value projections, as each family and each release of transformers names them.
# A fused `qkv` has its keys adapted too.
PROJECTIONS = {"q_proj": "query", "query": "query", "v_proj": "value", "value": "value", "qkv": "qkv"}


def add_lora(model: Any, rank: int) -> None:
    """Freeze the model's encoder, and give its attention adapters of scale 1 that start at zero."""
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and prediction does not need it

    backbone = getattr(model.encoder, "backbone", nn.Module())
    found = {name.rpartition(".")[2] for name, part in backbone.named_modules() if isinstance(part, nn.Linear)}
    if not (targets := sorted(found & PROJECTIONS.keys())):
        raise InputError("--lora adapts a transformer's attention, and this encoder has none. Leave it out.")
    model.encoder.requires_grad_(False)
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), backbone)


def has_lora(model: nn.Module) -> bool:
    return any(hasattr(part, "lora_A") for part in model.modules())


def merged(model: Any, weights: dict[str, Tensor] | None = None) -> Any:
    """A copy of the model that predicts the same without adapters. `weights` take the place of its own."""
    model = copy.deepcopy(model)
    if weights is not None:
        model.load_state_dict(weights)
    for name, part in list(model.named_modules()):
        if hasattr(part, "lora_A"):
            part.merge()
            model.set_submodule(name, part.get_base_layer())
        vars(part).pop("peft_config", None)
    model.encoder.requires_grad_(True)
    return model
