"""Time and peak memory of loading a FairSeg-sized release, the first time and the second.

    python benchmarks/loading.py --files 1000 10000 --output benchmarks/results/loading.json

The files are simulated, uncompressed, and of FairSeg's size and types (4.8 MB each). To spare the disk, a few distinct
files are hard-linked under all the names, so reading them costs no disk time: the figures are those of the CPU.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
from reports import keep

from fairdomain_hf.data import load_dataset
from fairdomain_hf.data.simulator import Cohort

HEIGHT, WIDTH = 664, 798
DISTINCT_FILES = 10  # in each split


def write_release(folder: Path, files: int) -> None:
    cohort = Cohort(size=WIDTH)
    training = files * 4 // 5
    for split, numbers in (("Training", range(training)), ("Test", range(training, files))):
        (folder / split).mkdir(parents=True)
        paths = [folder / split / f"data_{number + 1:05d}.npz" for number in numbers]
        for position, path in enumerate(paths):
            if position >= DISTINCT_FILES:
                os.link(paths[position % DISTINCT_FILES], path)
                continue
            image, mask = cohort.draw(numbers[position], "slo")
            people = {"age": 60.5, "gender": 0, "race": position % 3, "ethnicity": 0, "language": 0, "maritalstatus": 0}
            np.savez(path, slo_fundus=image[:HEIGHT], disc_cup_mask=-mask[:HEIGHT].astype(np.int64), **people)


def measure_here(folder: str) -> dict[str, float]:
    start = time.process_time()
    rows = sum(load_dataset(folder).num_rows.values())
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"rows": rows, "cpu_seconds": round(seconds, 2), "peak_memory_mb": round(peak / 1e6)}


def measure_in_new_process(folder: Path, cache: Path) -> dict[str, float]:
    command = [sys.executable, __file__, "--load", str(folder)]
    environment = os.environ | {"HF_DATASETS_CACHE": str(cache), "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def measure(files: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        release, cache = Path(scratch, "Dataset"), Path(scratch, "cache")
        write_release(release, files)
        first, second = (measure_in_new_process(release, cache) for _ in range(2))
        cache_bytes = sum(path.stat().st_size for path in cache.rglob("*.arrow"))
    return {"files": files, "first_load": first, "second_load": second, "cache_mb": round(cache_bytes / 1e6)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--output", type=Path)
    parser.add_argument("--load", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.load:
        print(json.dumps(measure_here(arguments.load)))
        return
    report = {
        "data": f"simulated, {HEIGHT} x {WIDTH}, {2 * DISTINCT_FILES} distinct uncompressed files hard-linked",
        "machine": {"system": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()},
        "versions": {"python": platform.python_version(), "datasets": datasets.__version__, "numpy": np.__version__},
        "results": [measure(files) for files in arguments.files],
    }
    print(json.dumps(report, indent=2))
    keep(report, arguments.output)


if __name__ == "__main__":
    main()
