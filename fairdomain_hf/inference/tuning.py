"""Make a model quicker at predicting on a CPU. It stays in float32, and can no longer be trained or saved."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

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


def tune(model: nn.Module) -> None:
    """Fold each batch norm into the convolution before it, and pack that with its ReLU, as torch's compiler would."""
    for chain in [part for part in model.eval().modules() if type(part).__name__ in _CHAINS]:
        names, layers = list(chain._modules), [*chain._modules.values(), None]
        for place in range(len(names) - 1):
            layer, norm, after = layers[place : place + 3]
            if isinstance(layer, nn.Conv2d) and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                _replace(chain, names[place:], fuse_conv_bn_eval(layer, norm), isinstance(after, nn.ReLU))
    model.eval()


def _replace(chain: nn.Module, names: Sequence[str], folded: nn.Conv2d, ends_in_relu: bool) -> None:
    is_plain = type(folded) is nn.Conv2d and folded.padding_mode == "zeros" and not isinstance(folded.padding, str)
    packs = is_plain and torch.backends.mkldnn.is_available()
    chain.add_module(names[0], PackedConvolution(folded, ends_in_relu) if packs else folded)
    for name in names[1 : 2 + (packs and ends_in_relu)]:
        chain.add_module(name, nn.Identity())
