"""`fairdomain predict` on an archive: in one process, in two, and killed halfway and repeated.

    python benchmarks/archive.py IMAGES --output benchmarks/results/archive.json

IMAGES is a folder of at least 5,000 pictures. Each process has one thread, and the times include start-up, so two cores
must be idle. The model is a segmenter with untrained weights, which cost what trained ones do.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import torch
from memory import peak_megabytes
from reports import keep

from fairdomain_hf.models import MODELS, FairProcessor

IMAGES, FEW, SIZE = 5000, 500, 224
TWO = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"]


def measure(images: Path, folder: Path) -> dict:
    torch.manual_seed(0)
    MODELS["fpn"].from_backbone("microsoft/resnet-18", image_size=SIZE, num_labels=2).save_pretrained(folder / "model")
    FairProcessor(SIZE).save_pretrained(folder / "model")
    files = pd.DataFrame({"file_name": sorted(images.resolve().iterdir())})
    for count in (FEW, IMAGES):
        files.head(count).to_csv(folder / f"{count}.csv", index=False)

    def command(name: str, count: int = IMAGES, *launch: str) -> list[str]:
        words = ["predict", folder / "model", folder / f"{count}.csv", "--device=cpu", "--output-dir", folder / name]
        return [sys.executable, *launch, "-m", "fairdomain_hf", *map(str, words)]

    def timed(words: list[str]) -> tuple[float, int]:
        start, peak = time.perf_counter(), peak_megabytes(words, folder)
        return round(time.perf_counter() - start, 1), peak

    (_, few_peak), (one, peak) = timed(command("few", FEW)), timed(command("one"))
    two, _ = timed(command("two", IMAGES, *TWO, "--rdzv-endpoint=127.0.0.1:0"))
    with suppress(subprocess.TimeoutExpired):  # which kills it
        subprocess.run(command("again"), timeout=one / 2)
    again, _ = timed(command("again"))
    tables = {(folder / name / "predictions.csv").read_bytes() for name in ("one", "two", "again")}
    return {
        "seconds": {"one process": one, "two processes": two, "repeated after a kill": again},
        "same_table": len(tables) == 1,
        "peak_anonymous_mb": {FEW: few_peak, IMAGES: peak},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        report = measure(args.images, Path(scratch))
    print(report)
    keep(report, args.output)
