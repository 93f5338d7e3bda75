"""How the benchmarks keep their figures."""

import json
from pathlib import Path

from fairdomain_hf.files import write_file


def keep(report: dict, path: Path | None) -> None:
    if path:
        write_file(path, json.dumps(report, indent=2) + "\n")
