"""Make a model quicker at predicting on a CPU. It stays in float32, and can no longer be trained or saved."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fairdomain_hf.models import FairModel

# Modules that run their children one after the other, in the order in which they hold them.
_CHAINS = ("Sequential", "ResNetConvLayer", "ResNetShortCut")


class PackedConvolution(nn.Module):
    """A convolution whose weights are laid out for oneDNN once, and not in every call. It may end in a ReLU."""

    def __init__(self, layer: nn.Conv2d, ends_in_relu: bool) -> None:
        super().__init__()
        self.geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(layer.weight.detach(), *self.geometry, None)
        self.weight, self.bias, self.ending = layer.weight, layer.bias, "relu" if ends_in_relu else "none"

    def forward(self, features: Tensor) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        return convolve(features, self.packed, self.bias, *self.geometry, self.ending, [], "")


def tune(model: FairModel) -> None:
    """Fold each batch norm into the convolution before it, and pack that with its ReLU, as torch's compiler would."""
    for chain in [part for part in model.eval().modules() if type(part).__name__ in _CHAINS]:
        names, layers = list(chain._modules), [*chain._modules.values(), None]
        for place in range(len(names) - 1):
            layer, norm, after = layers[place : place + 3]
            if isinstance(layer, nn.Conv2d) and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                folded = fuse_conv_bn_eval(layer, norm)
                ends_in_relu = _packs(folded) and isinstance(after, nn.ReLU)
                chain.add_module(names[place], PackedConvolution(folded, ends_in_relu) if _packs(folded) else folded)
                for name in names[place + 1 : place + 2 + ends_in_relu]:
                    chain.add_module(name, nn.Identity())
    for name, layer in list(model.head.named_modules()):
        if name and _packs(layer):
            model.head.set_submodule(name, PackedConvolution(layer, ends_in_relu=False))
    model.eval()


def _packs(layer: Any) -> bool:
    is_plain = type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return is_plain and torch.backends.mkldnn.is_available()
