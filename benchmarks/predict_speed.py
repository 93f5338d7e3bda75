"""Time `fairdomain predict`, start-up included, beside an earlier checkout, and see that the masks are the same.

    git worktree add ../baseline 020f23f
    python benchmarks/predict_speed.py ../baseline --output benchmarks/results/predict_speed.json

The models have a pretrained encoder and an untrained head, which costs what a trained one does.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from reports import keep

ROOT = Path(__file__).parents[1]
MAKE_MODEL = """
import sys, torch
from fairdomain_hf.models import MODELS, FairProcessor
name, backbone, size, folder = sys.argv[1], sys.argv[2] or None, int(sys.argv[3]), sys.argv[4]
torch.manual_seed(0)
model = MODELS[name].from_backbone(backbone, image_size=size, num_labels=2).eval()
with torch.no_grad():  # so that it draws about half of an image
    logits = model(torch.nn.functional.interpolate(torch.randn(2, 3, 12, 12), size, mode="bicubic")).logits
    model.head.classifier.bias -= logits.mean((0, 2, 3))
model.save_pretrained(folder)
FairProcessor(size).save_pretrained(folder)
"""


def timed(checkout: Path, *words: object) -> dict[str, float]:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command, environment = [sys.executable, *map(str, words)], os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run(command, env=environment, cwd=checkout, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"cpu_seconds": round(seconds, 1), "wall_seconds": round(time.perf_counter() - start, 1)}


def write_images(folder: Path, count: int, size: tuple[int, int]) -> None:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(count):
        blotches = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8))
        blotches.resize(size, Image.Resampling.BILINEAR).save(folder / f"{number}.jpg", quality=90)


def differing_pixels(one: Path, other: Path) -> dict[str, int]:
    differing = total = 0
    for file in (one / "masks").iterdir():
        first, second = (np.asarray(Image.open(folder / "masks" / file.name)) for folder in (one, other))
        differing, total = differing + int(np.count_nonzero(first != second)), total + first.size
    return {"differing_pixels": differing, "pixels": total}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout of the earlier commit")
    parser.add_argument("--images", type=int, default=1000, help="of 400 x 300 pixels")
    parser.add_argument("--large-images", type=int, default=20, help="of 4000 x 3000 pixels")
    parser.add_argument("--image-size", type=int, default=128, help="the models'")
    parser.add_argument("--backbone", default="microsoft/resnet-18", help="empty for the small one that needs none")
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    report: dict = {name: getattr(args, name) for name in ("images", "large_images", "image_size", "backbone")}
    report["threads"] = os.environ.get("OMP_NUM_THREADS", os.cpu_count())
    with tempfile.TemporaryDirectory() as scratch:
        folder, baseline = Path(scratch), args.baseline.resolve()
        for checkout, name in ((baseline, "daformer"), (ROOT, "fpn")):
            timed(checkout, "-c", MAKE_MODEL, name, args.backbone, args.image_size, folder / name)
        runs = {"before": (baseline, "daformer"), "stored model": (ROOT, "daformer"), "default model": (ROOT, "fpn")}
        for kind, count, size in (("small", args.images, (400, 300)), ("large", args.large_images, (4000, 3000))):
            if not count:
                continue
            write_images(folder / kind, count, size)
            found = report[kind] = {}
            for name, (checkout, model) in runs.items():
                words = ["predict", folder / model, folder / kind, "--output-dir", folder / f"{kind} {name}"]
                found[name] = timed(checkout, "-m", "fairdomain_hf", *words)
                found[name]["speedup"] = round(found["before"]["cpu_seconds"] / found[name]["cpu_seconds"], 2)
            found["stored model"] |= differing_pixels(folder / f"{kind} before", folder / f"{kind} stored model")
            print(kind, found, flush=True)
    keep(report, args.output)


if __name__ == "__main__":
    main()
