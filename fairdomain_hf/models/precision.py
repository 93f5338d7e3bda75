"""What makes a network fast on a device: its precision, its layout in memory, and the allocator."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of malloc.h
KEPT_BYTES, NEVER = 2**30, -1


def has_native_bf16(device: torch.device) -> bool:
    """Other processors, and GPUs before Ampere, only emulate it: more slowly than they compute in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN's default rounds float32 to three digits, so a prediction would change with the device and the batch."""
    backends: Any = torch.backends
    convolution, product = backends.cudnn.conv, backends.cuda.matmul
    before = convolution.fp32_precision, product.fp32_precision
    convolution.fp32_precision = product.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolution.fp32_precision, product.fp32_precision = before


def keep_freed_memory(device: torch.device) -> None:
    """glibc hands every large tensor back to the system, which must then zero its pages anew in every step."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        for option, value in ((M_TRIM_THRESHOLD, NEVER), (M_MMAP_THRESHOLD, KEPT_BYTES)):
            ctypes.CDLL(None).mallopt(option, value)


def use_channels_last(module: nn.Module) -> None:
    """Convolutions on channels-last images would otherwise copy their weights in every pass."""
    for part in module.modules():
        if isinstance(part, nn.Conv2d) and max(part.kernel_size) > 1:
            part.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
