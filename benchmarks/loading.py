"""Time and peak memory of loading a dataset, beside those of another checkout.

    git worktree add ../baseline 020f23f
    python benchmarks/loading.py --baseline ../baseline --output benchmarks/results/loading.json

The files are simulated. To spare the disk, a few distinct ones are hard-linked under all the names, so reading them
costs no disk time. Each load has a process and an empty cache of its own, and imports are not counted.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from reports import keep

from fairdomain_hf.data.simulator import Cohort

DISTINCT_FILES = 5
LOAD = """
import json, resource, sys, time
from fairdomain_hf.data import describe, load_dataset

def timed():
    cpu, wall = time.process_time(), time.perf_counter()
    fingerprint = describe(load_dataset(sys.argv[1])).fingerprint
    return round(time.process_time() - cpu, 3), round(time.perf_counter() - wall, 3), fingerprint

(cpu, wall, fingerprint), (again, _, _) = timed(), timed()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
figures = {"cpu_seconds": cpu, "wall_seconds": wall, "second_cpu_seconds": again, "peak_memory_mb": round(peak / 1e6)}
print(json.dumps(figures | {"fingerprint": fingerprint}))
"""


def write_files(paths: list[Path], write: Callable[[int, Path], object]) -> None:
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        write(number, path) if number < DISTINCT_FILES else os.link(paths[number % DISTINCT_FILES], path)


def write_table(folder: Path, files: int, side: int, suffix: str, convert: Callable = np.asarray) -> None:
    cohort, tiles = Cohort(size=min(side, 1024)), (max(side // 1024, 1),) * 2
    drawn = [[np.tile(part, tiles) for part in cohort.draw(number, "slo")] for number in range(DISTINCT_FILES)]
    images, masks = [f"images/{n}{suffix}" for n in range(files)], [f"masks/{n}.png" for n in range(files)]
    write_files([folder / name for name in images], lambda n, path: Image.fromarray(convert(drawn[n][0])).save(path))
    write_files([folder / name for name in masks], lambda n, path: Image.fromarray(drawn[n][1]).save(path))
    table = pd.DataFrame({"file_name": images, "mask_file_name": masks})
    table.assign(patient_id=table.index // 2, split="train", age=60).to_csv(folder / "metadata.csv", index=False)


def write_release(folder: Path, files: int) -> None:
    def write(number: int, path: Path) -> None:
        image, mask = Cohort(size=798).draw(number, "slo")
        people = {"age": 60.5, "gender": 0, "race": number % 3, "ethnicity": 0, "language": 0, "maritalstatus": 0}
        np.savez(path, slo_fundus=image[:664], disc_cup_mask=-mask[:664].astype(np.int64), **people)

    write_files([folder / "Training" / f"data_{number + 1:05d}.npz" for number in range(files)], write)


def in_colour(image: np.ndarray) -> np.ndarray:
    return np.dstack([image, image // 2, image // 4])


SETS = {
    "128 x 128 PNG": (2000, lambda folder, files: write_table(folder, files, 128, ".png")),
    "512 x 512 colour JPEG": (200, lambda folder, files: write_table(folder, files, 512, ".jpg", in_colour)),
    "512 x 512 16-bit TIFF": (
        200,
        lambda folder, files: write_table(folder, files, 512, ".tif", lambda image: image * np.uint16(16)),
    ),
    "664 x 798 FairSeg npz": (200, write_release),
    "2048 x 2048 PNG": (30, lambda folder, files: write_table(folder, files, 2048, ".png")),
}


def load(folder: Path, checkout: Path) -> dict:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"HF_DATASETS_CACHE": cache, "PYTHONPATH": str(checkout.resolve())}
        done = subprocess.run(
            [sys.executable, "-c", LOAD, folder], env=environment, cwd=cache, check=True, capture_output=True
        )
        size = sum(path.stat().st_size for path in Path(cache).rglob("*.arrow"))
    return json.loads(done.stdout) | {"cache_mb": round(size / 1e6)}


def measure(name: str, scale: float, baseline: Path) -> dict:
    usual, write = SETS[name]
    with tempfile.TemporaryDirectory() as scratch:
        write(folder := Path(scratch, "Dataset"), files := round(usual * scale))
        before, now = (load(folder, checkout) for checkout in (baseline, Path(__file__).parents[1]))
    same_rows = before.pop("fingerprint") == now.pop("fingerprint")
    ratio = round(before["cpu_seconds"] / now["cpu_seconds"], 2)
    print(
        f"{files} of {name}: {before['cpu_seconds']} -> {now['cpu_seconds']} CPU s, {ratio} times as fast", flush=True
    )
    return {"data": name, "files": files, "baseline": before, "now": now, "speed_up": ratio, "same_rows": same_rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, required=True, help="a checkout to compare with")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of files")
    parser.add_argument("--only", default="", help="run the sets whose names hold this")
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    report = {
        "data": f"simulated images with masks, {DISTINCT_FILES} distinct files hard-linked",
        "machine": {"system": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()},
        "versions": {"python": platform.python_version(), "numpy": np.__version__, "pillow": Image.__version__},
        "results": [measure(name, arguments.scale, arguments.baseline) for name in SETS if arguments.only in name],
    }
    keep(report, arguments.output)


if __name__ == "__main__":
    main()
