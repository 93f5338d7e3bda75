"""The layers that give a logit to each class, and how they change when the classes do."""

from collections.abc import Iterable, Sequence

import torch
from torch import nn

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.parts.lora import has_lora


def unnamed(classes: Sequence[str]) -> bool:
    """Whether these are the names that transformers makes up."""
    return list(classes) == [f"LABEL_{index}" for index in range(len(classes))]


def class_layer(head: nn.Module, logits: int) -> nn.Linear | nn.Conv2d | None:
    """The last layer of that width. One that is called a classifier goes first, wherever it was made."""
    layers = {name: part for name, part in head.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)}
    fitting = [name for name, layer in layers.items() if len(layer.weight) == logits]
    return layers[([name for name in fitting if "classifier" in name] or fitting)[-1]] if fitting else None


@torch.no_grad()
def refit(heads: Iterable[nn.Module], logits: int, old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Give each head's last layer a row for each `new` class, and return those whose row is untrained."""
    rows = {name.casefold(): index for index, name in enumerate(old)}
    kept = {index: rows[name.casefold()] for index, name in enumerate(new) if name.casefold() in rows}
    for head in heads:
        if has_lora(head):
            raise InputError(
                f"The head has peft layers for {len(old)} classes. Give it the data's classes before peft."
            )
        layer = class_layer(head, logits)
        if layer is None:
            continue
        trained = dict(layer.named_parameters())
        for name, weights in trained.items():
            setattr(layer, name, nn.Parameter(weights.new_empty(len(new), *weights.shape[1:])))
        setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(new))
        layer.reset_parameters()
        for name, weights in trained.items():
            # A lone logit is that of the second class, against a zero for the first.
            table = weights if len(weights) == len(old) else torch.cat([torch.zeros_like(weights), weights])
            for index, row in kept.items():
                getattr(layer, name)[index] = table[row]
    return [name for index, name in enumerate(new) if index not in kept]
