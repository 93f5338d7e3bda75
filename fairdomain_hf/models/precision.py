"""Whether a device gains from bfloat16."""

import torch


def has_native_bf16(device: torch.device) -> bool:
    """Other processors, and GPUs before Ampere, only emulate it: more slowly than they compute in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # oneDNN's own answer alone would count emulation, but only it heeds ONEDNN_MAX_CPU_ISA.
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())
