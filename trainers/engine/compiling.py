"""`torch.compile` for the networks within a step. The step's own Python differs from batch to batch, and stays so."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import TorchDynamoPlugin
from torch import nn
from transformers import TrainingArguments

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairModel
from fairdomain_hf.models.parts.dafn import DAFN

PASSES = ("forward", "features", "streams")
GRAPHED = {"reduce-overhead", "max-autotune", "cudagraphs"}


def compile_options(args: TrainingArguments) -> dict[str, Any]:
    """The keywords of `torch.compile`, from the arguments or from `accelerate launch`. Without `backend`, it is off."""
    options = TorchDynamoPlugin(backend=args.torch_compile_backend, mode=args.torch_compile_mode).to_kwargs()
    if (
        "backend" in options
        and args.gradient_accumulation_steps > 1
        and GRAPHED & {options["backend"], options.get("mode")}
    ):
        raise InputError(
            "CUDA graphs reuse the memory of a batch's gradients, so they cannot accumulate gradients. Use "
            "--torch-compile-mode default or max-autotune-no-cudagraphs."
        )
    return options


class CompiledPasses:
    """Compiled versions of each pass that methods ask of a network, for every network in `module`, teachers too."""

    def __init__(self, module: nn.Module, **options: Any) -> None:
        networks = [part for part in module.modules() if isinstance(part, FairModel)]
        self.on_gpu = networks[0].device.type == "cuda"
        self.passes: list[tuple[nn.Module, str, Any]] = [
            (network, name, torch.compile(getattr(network, name), **options))
            for network in networks
            for name in PASSES
            if hasattr(network, name)
        ]
        # A graph would keep DAFN's statistics for its backward pass, and they are updated before that.
        self.passes += [
            (part, "forward", torch.compiler.disable(part.forward))
            for part in module.modules()
            if isinstance(part, DAFN)
        ]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside this the networks are plain, so that scoring compiles nothing and a copy is a true one."""
        if self.on_gpu:
            torch.compiler.cudagraph_mark_step_begin()  # a CUDA graph may reuse the last phase's outputs, and no others
        for part, name, replacement in self.passes:
            setattr(part, name, replacement)
        try:
            yield
        finally:
            for part, name, _ in self.passes:
                delattr(part, name)
