"""Make a model quicker at predicting on a CPU. It stays in float32, and can no longer be trained or saved."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fairdomain_hf.models import FairModel
from fairdomain_hf.models.parts.layers import DilatedDepthwise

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


class ShiftedDepthwise(nn.Module):
    """A dilated 3 x 3 depthwise convolution as a sum of shifted maps, an image at a time to stay in the cache."""

    def __init__(self, layer: nn.Conv2d, ends_in_relu: bool) -> None:
        super().__init__()
        self.taps = layer.weight.detach()[:, 0].permute(1, 2, 0).contiguous()
        self.bias, self.step, self.ends_in_relu = layer.bias, layer.dilation[0], ends_in_relu

    def forward(self, features: Tensor) -> Tensor:
        images = features.permute(0, 2, 3, 1).contiguous()
        results, (rows, columns) = torch.empty_like(images), map(self._overlaps, images.shape[1:3])
        for image, result in zip(images, results, strict=True):
            result.copy_(self.bias)
            for (row, (to_row, from_row)), (column, (to_column, from_column)) in product(rows.items(), columns.items()):
                result[to_row, to_column].addcmul_(image[from_row, from_column], self.taps[row, column])
            if self.ends_in_relu:
                result.relu_()
        return results.permute(0, 3, 1, 2)

    def _overlaps(self, length: int) -> dict[int, tuple[slice, slice]]:
        """For each tap along one side, where it writes and where it reads."""
        first, last = slice(0, max(length - self.step, 0)), slice(self.step, None)
        return {0: (last, first), 1: (slice(None), slice(None)), 2: (first, last)}


def tune(model: FairModel) -> None:
    """Fold each batch norm into the convolution before it, and pack that with its ReLU, as torch's compiler would."""
    for chain in [part for part in model.eval().modules() if type(part).__name__ in _CHAINS]:
        names, layers = list(chain._modules), [*chain._modules.values(), None]
        for place in range(len(names) - 1):
            layer, norm, after = layers[place : place + 3]
            if isinstance(layer, nn.Conv2d) and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                folded = fuse_conv_bn_eval(layer, norm)
                shifts = type(layer) is DilatedDepthwise and layer.kernel_size == (3, 3)
                quicker = ShiftedDepthwise if shifts else PackedConvolution if _packs(layer) else None
                ends_in_relu = quicker is not None and isinstance(after, nn.ReLU)
                chain.add_module(names[place], quicker(folded, ends_in_relu) if quicker else folded)
                for name in names[place + 1 : place + 2 + ends_in_relu]:
                    chain.add_module(name, nn.Identity())
    for name, layer in list(model.head.named_modules()):
        if name and _packs(layer):
            model.head.set_submodule(name, PackedConvolution(layer, ends_in_relu=False))
    model.eval()


def _packs(layer: Any) -> bool:
    is_plain = type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return is_plain and torch.backends.mkldnn.is_available()
