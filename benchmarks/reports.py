"""How the benchmarks keep their figures."""

import json
import platform
from pathlib import Path
from typing import Any

from fairdomain_hf.files import write_file


def device_name(args: Any) -> str:
    """Where a trainer with these arguments ran, and in which precision."""
    import torch

    name = torch.cuda.get_device_name() if args.device.type == "cuda" else f"{platform.machine()} CPU"
    return f"{name}, {args.mixed_precision.replace('no', 'float32')}"


def keep(report: dict, path: Path | None) -> None:
    if path:
        write_file(path, json.dumps(report, indent=2) + "\n")
