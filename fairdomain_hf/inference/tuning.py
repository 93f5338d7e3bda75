"""Make a model quicker at predicting on a CPU. It stays in float32, and can no longer be trained or saved."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fairdomain_hf.models import FairModel
from fairdomain_hf.models.parts.layers import DilatedDepthwise
from fairdomain_hf.models.precision import use_channels_last

# Modules that run their children one after the other, in the order in which they hold them.
_CHAINS = ("Sequential", "ResNetConvLayer", "ResNetShortCut")


class ShiftedDepthwise(nn.Module):
    """A dilated 3 x 3 depthwise convolution as a sum of shifted maps, an image at a time to stay in the cache."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.taps = layer.weight.detach()[:, 0].permute(1, 2, 0).contiguous()
        self.bias, self.step = layer.bias, layer.dilation[0]

    def forward(self, features: Tensor) -> Tensor:
        images = features.permute(0, 2, 3, 1).contiguous()
        results, (rows, columns) = torch.empty_like(images), map(self._overlaps, images.shape[1:3])
        for image, result in zip(images, results, strict=True):
            result.copy_(self.bias)
            for (row, (to_row, from_row)), (column, (to_column, from_column)) in product(rows.items(), columns.items()):
                result[to_row, to_column].addcmul_(image[from_row, from_column], self.taps[row, column])
        return results.permute(0, 3, 1, 2)

    def _overlaps(self, length: int) -> dict[int, tuple[slice, slice]]:
        """For each tap along one side, where it writes and where it reads."""
        first, last = slice(0, max(length - self.step, 0)), slice(self.step, None)
        return {0: (last, first), 1: (slice(None), slice(None)), 2: (first, last)}


def tune(model: FairModel) -> None:
    """Fold each batch norm into the convolution before it, and let a ReLU after them work in place."""
    for chain in [part for part in model.eval().modules() if type(part).__name__ in _CHAINS]:
        names, layers = list(chain._modules), [*chain._modules.values(), None]
        for place in range(len(names) - 1):
            layer, norm, after = layers[place : place + 3]
            if isinstance(layer, nn.Conv2d) and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                folded = fuse_conv_bn_eval(layer, norm)
                shifts = type(layer) is DilatedDepthwise and layer.kernel_size == (3, 3)
                chain.add_module(names[place], ShiftedDepthwise(folded) if shifts else folded)
                chain.add_module(names[place + 1], nn.Identity())
                if isinstance(after, nn.ReLU):
                    chain.add_module(names[place + 2], nn.ReLU(inplace=True))
    use_channels_last(model.eval())
