"""How the benchmarks keep their figures."""

import json
from pathlib import Path


def keep(report: dict, path: Path | None) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(report, indent=2) + "\n")
