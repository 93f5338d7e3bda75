"""LoRA and peft's other adapters. They are a way to train: saved models have them merged."""

import copy
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from fairdomain_hf.errors import InputError

# The query and value projections, as each family and each release of transformers names them.
# A fused `qkv` has its keys adapted too.
PROJECTIONS = {"q_proj": "query", "query": "query", "v_proj": "value", "value": "value", "qkv": "qkv"}


def add_lora(model: Any, rank: int) -> None:
    """Freeze the encoder, and give its attention, or else its convolutions, adapters of scale 1 that start at zero."""
    from peft import LoraConfig  # slow to import, and prediction does not need it

    add_peft(model, LoraConfig(r=rank, lora_alpha=rank))
    model.lora_rank = rank


def add_peft(model: Any, peft_config: Any) -> None:
    """Freeze the encoder, and put in the adapters of a peft config. The head and FIA are still trained in full.

    Without `target_modules`, the layers are those of `add_lora`.
    """
    from peft import inject_adapter_in_model
    from peft.tuners.tuners_utils import BaseTunerLayer

    if has_lora(model):
        raise InputError("This model has peft adapters already. Leave the peft config and --lora out.")
    root, config = model.adapted_part, copy.deepcopy(peft_config)
    whole, config.modules_to_save = getattr(config, "modules_to_save", None) or [], None
    config.target_modules = _targets(root, model.encoder, getattr(config, "target_modules", None))
    tied = _tied_layers(root)
    head = [weights for weights in model.head_parameters() if weights.requires_grad]
    try:
        with _as_plain_convolutions(root):
            inject_adapter_in_model(config, root)
    except ValueError as error:
        raise InputError(f"peft cannot adapt this {model.display_name}: {error}") from None
    layers = [part for part in root.modules() if isinstance(part, BaseTunerLayer)]
    if any(layer.get_base_layer() in tied for layer in layers):
        raise InputError("An adapter cannot be merged into weights that two layers share. Leave those layers out.")
    if any(type(layer).merge is BaseTunerLayer.merge for layer in layers):
        raise InputError(f"The adapters of {type(config).__name__} cannot be merged into a model. Use LoRA.")
    for layer in layers:  # MobileNet reads these off its convolutions
        for name in {"stride", "kernel_size", "dilation"} & vars(layer.get_base_layer()).keys():
            vars(layer).setdefault(name, getattr(layer.get_base_layer(), name))
    for layer in (layer for layer in layers if _computes_otherwise(layer.get_base_layer())):
        if not hasattr(layer, "get_delta_weight") or any(getattr(layer, "use_dora", {}).values()):
            raise InputError(f"A {type(layer.get_base_layer()).__name__} cannot take these adapters. Use plain LoRA.")
        layer.forward = partial(_with_updated_weights, layer)
    for part in root.modules():  # else some of timm's attentions read the weights of `qkv`, and pass its adapter by
        if hasattr(part, "qkv_bias_separate"):
            part.qkv_bias_separate = True
    if hasattr(root, "save_pretrained"):  # the caller holds it, and its own way would write names that nothing loads
        root.save_pretrained = partial(_save_merged, root)
    adapted = set(root.parameters())
    for weights in set(model.encoder.parameters()) - adapted:
        weights.requires_grad_(False)
    for weights in head:
        weights.requires_grad_(True)
    for name, part in root.named_modules():
        if f".{name}".endswith(tuple(f".{suffix}" for suffix in whole)):
            part.requires_grad_(True)


def _computes_otherwise(layer: nn.Module) -> bool:
    """Whether it is a convolution that does more than convolve. BiT's standardise their weights, and pad."""
    return isinstance(layer, nn.Conv2d) and type(layer).forward is not nn.Conv2d.forward


@contextmanager
def _as_plain_convolutions(root: nn.Module) -> Iterator[None]:
    """peft builds an adapter from its layer's own class, and these classes take other arguments."""
    classes = {layer: type(layer) for layer in root.modules() if _computes_otherwise(layer)}
    for layer in classes:
        layer.__class__ = nn.Conv2d
    try:
        yield
    finally:
        for layer, own in classes.items():
            layer.__class__ = own


def _with_updated_weights(layer: Any, inputs: Tensor) -> Tensor:
    """What the layer will compute once it is merged. peft would add a plain convolution's output to its own."""
    base = layer.get_base_layer()
    if layer.merged or layer.disable_adapters:
        return base(inputs)
    weight = base.weight + sum(layer.get_delta_weight(adapter) for adapter in layer.active_adapters)
    return functional_call(base, {"weight": weight}, (inputs,))


def _targets(root: nn.Module, encoder: nn.Module, wanted: Any) -> Any:
    if isinstance(wanted, str):
        return wanted
    inside = set(encoder.modules()) - _tied_layers(root)
    layers = {name: part for name, part in root.named_modules() if part in inside}
    endings = {name.rpartition(".")[2] for name, part in layers.items() if isinstance(part, nn.Linear)}
    attention = endings & PROJECTIONS.keys()
    if wanted:
        return {*wanted, *(name for name in attention if PROJECTIONS[name] in map(PROJECTIONS.get, wanted))}
    convolutions = {name for name, part in layers.items() if isinstance(part, nn.Conv2d) and part.groups == 1}
    if not (attention or convolutions):
        raise InputError("LoRA adapts attention or convolutions, and this encoder has neither. Leave it out.")
    return attention or convolutions


def _tied_layers(root: nn.Module) -> set[nn.Module]:
    layers = [part for parent in root.modules() for part in parent._modules.values() if part is not None]
    uses = Counter(weights for layer in layers for weights in layer.parameters(recurse=False))
    return {layer for layer in layers if any(uses[weights] > 1 for weights in layer.parameters(recurse=False))}


def is_adapted(layer: nn.Module) -> bool:
    """Whether it is one of peft's layers. Asking peft would import it."""
    return hasattr(layer, "get_base_layer") and hasattr(layer, "merge")


def has_lora(model: nn.Module) -> bool:
    """Whether it holds adapters of any kind."""
    return any(map(is_adapted, model.modules()))


def merged(model: Any, weights: dict[str, Tensor] | None = None) -> Any:
    """A copy of the model that predicts the same without adapters. `weights` take the place of its own."""
    model = _merged_copy(model, weights)
    model.encoder.requires_grad_(True)
    model.lora_rank = None
    return model


def _save_merged(network: nn.Module, *args: Any, state_dict: dict[str, Tensor] | None = None, **kwargs: Any) -> Any:
    return _merged_copy(network, state_dict).save_pretrained(*args, **kwargs)


def _merged_copy(module: nn.Module, weights: dict[str, Tensor] | None) -> Any:
    module = copy.deepcopy(module)
    if weights is not None:
        module.load_state_dict(weights)
    _merge_inside(module)
    return module


def _merge_inside(parent: nn.Module) -> None:
    for mark in ("peft_config", "_hf_peft_config_loaded", "save_pretrained"):
        vars(parent).pop(mark, None)
    part: Any
    for name, part in list(parent.named_children()):
        if hasattr(part, "unload_and_optionally_merge_module"):
            part = part.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
        elif is_adapted(part):
            part.merge()
            part = part.get_base_layer()
        setattr(parent, name, part)
        _merge_inside(part)
