"""Layers that several architectures are built from."""

from torch import Tensor, nn

SIMD_FLOATS = 8


def conv_block(inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, groups=groups, bias=False),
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
