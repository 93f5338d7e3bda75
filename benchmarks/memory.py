"""Peak memory of training and evaluating, on a small and a large simulated cohort.

    python benchmarks/memory.py --output benchmarks/results/memory.json

Each job is a `fairdomain` command in a process of its own. Its anonymous memory, which leaves out mapped files, is
read from /proc every few milliseconds, so this needs Linux. The first job also draws the images and caches them.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from reports import keep

IMAGE_SIZE, IMAGES_PER_PATIENT = 64, 2
TRAINING = ["--max-steps", "20", "--rounds", "1", "--save-steps", "15", "--fia", "race", "--use-cpu"]


def jobs(folder: Path) -> dict[str, list[str]]:
    """CBST keeps a pseudo-label for each target pixel, and CDTrans features for each image of both domains."""
    return {
        "train cbst": ["train", "--method", "cbst", *TRAINING],
        "train cdtrans": ["train", "--model", "cdtrans", "--method", "cdtrans", *TRAINING],
        "evaluate the segmenter": ["evaluate", str(folder / "train cbst"), "--split", "all"],
        "evaluate the classifier": ["evaluate", str(folder / "train cdtrans"), "--split", "all"],
    }


def peak_megabytes(command: list[str], folder: Path) -> int:
    environment, log, peak = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")}, folder / "log", 0
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(found[1]))
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit(log.read_text()[-2000:])
    return round(peak * 1024 / 1e6)


def measure(cases: int) -> dict[str, int]:
    data = f"simulated:patients={cases // IMAGES_PER_PATIENT},size={IMAGE_SIZE}"
    with tempfile.TemporaryDirectory() as scratch:
        folder, command = Path(scratch), [sys.executable, "-m", "fairdomain_hf"]
        return {
            name: peak_megabytes([*command, *words, "--data", data, "--output-dir", str(folder / name)], folder)
            for name, words in jobs(folder).items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, nargs=2, default=[1000, 10000])
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    few, many = map(measure, arguments.cases)
    report = {
        "data": f"simulated, {IMAGE_SIZE} px",
        "versions": {name: version(name) for name in ("torch", "transformers", "datasets")},
        "cases": arguments.cases,
        "results": {
            name: {"peak_anonymous_mb": [few[name], many[name]], "growth": round(many[name] / few[name] - 1, 3)}
            for name in few
        },
    }
    print(json.dumps(report, indent=2))
    keep(report, arguments.output)


if __name__ == "__main__":
    main()
