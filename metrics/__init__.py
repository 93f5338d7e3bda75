"""The `evaluate` modules. Each folder here is one, with its card. This file stays light."""

import contextlib
import hashlib
from pathlib import Path

from fairdomain_hf.files import write_file

MODULES = ("equity_scaled", "group_disparity")


def place_modules() -> None:
    """Copy the modules into `evaluate`'s cache, where `evaluate.load` finds a bare name from any folder."""
    from evaluate.loading import init_dynamic_modules

    # With a read-only cache only the bare names are lost; `evaluate` itself must go on working.
    with contextlib.suppress(OSError):
        cache = Path(init_dynamic_modules()) / "metrics"
        for name in MODULES:
            script = (Path(__file__).parent / name / f"{name}.py").read_bytes()
            placed = cache / f"evaluate-metric--{name}" / hashlib.sha256(script).hexdigest() / f"{name}.py"
            if not placed.exists():
                write_file(placed, script)
            placed.touch()  # of several installed versions, `evaluate` takes the newest copy
