"""Layers that several architectures are built from."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIMD_FLOATS = 8


class DilatedDepthwise(nn.Conv2d):
    """A padded, dilated depthwise convolution. A CPU has fast kernels only for undilated ones, so it runs as those.

    The pixels that share a remainder by the dilation only ever meet each other, and so form an image of their own.
    """

    def forward(self, features: Tensor) -> Tensor:
        if features.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(features)
        step, (count, channels, height, width) = self.dilation[0], features.shape
        rows, columns = -(-height // step), -(-width // step)
        padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 0, columns * step - width, 0, rows * step - height))
        apart = padded.reshape(count, rows, step, columns, step, channels).permute(0, 2, 4, 1, 3, 5)
        images = apart.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
        mixed = F.conv2d(images, self.weight, self.bias, padding=self.kernel_size[0] // 2, groups=channels)
        together = mixed.permute(0, 2, 3, 1).reshape(apart.shape).permute(0, 3, 1, 4, 2, 5).reshape(padded.shape)
        return together[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def conv_block(inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    layer = DilatedDepthwise if dilation > 1 and groups == inputs == outputs else nn.Conv2d
    return nn.Sequential(
        layer(inputs, outputs, kernel, padding=padding, dilation=dilation, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def keep_narrow_shortcuts_channels_first(network: nn.Module) -> None:
    """On AVX2, oneDNN writes out of bounds in the backward pass of such a convolution if its input is channels-last."""
    for part in network.modules():
        if (
            isinstance(part, nn.Conv2d)
            and part.in_channels < SIMD_FLOATS
            and max(part.kernel_size) == 1 < max(part.stride)
        ):
            part.register_forward_pre_hook(_channels_first)


def _channels_first(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()
