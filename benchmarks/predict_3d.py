"""A simulated CT of 512 x 512 x 200 voxels from file to file, beside MONAI's pipeline: memory, time and agreement.

export OMP_NUM_THREADS=1
python benchmarks/predict_3d.py --output benchmarks/results/predict_3d.json

Each pipeline runs in a process of its own. The network is one layer that sorts voxels by their value, so that nearly
all of the memory is the pipeline's. Its CPU time, and that of imports, is left out. MONAI needs about 8 GB.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import torch
from reports import keep
from scipy import ndimage

SHAPE, STEPS = (512, 512, 200), (-0.8, -0.8, 2.5)
PATCH, SPACING = (96, 96, 96), (1.5, 1.5, 2.0)


class Network(torch.nn.Module):
    """Each class is a level from 0 to 1, and the nearest wins."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layer, self.seconds, levels = torch.nn.Conv3d(1, classes, 1), 0.0, torch.linspace(0, 1, classes)
        self.layer.load_state_dict({"weight": 200 * levels.view(-1, 1, 1, 1, 1), "bias": -100 * levels**2})

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        began = time.process_time()
        logits = self.layer(patches)
        self.seconds += time.process_time() - began
        return logits


def simulate(path: Path) -> None:
    """Blotches all over, so that no part of the volume is all background."""
    values = np.random.default_rng(0).normal(40, 150, (16, 16, 12)).astype(np.float32)
    for axis, side in enumerate(SHAPE):
        weights = ndimage.zoom(np.eye(values.shape[axis], dtype=np.float32), (side / values.shape[axis], 1), order=1)
        values = np.tensordot(weights, values, (1, axis)).transpose(np.insert([1, 2], axis, 0))
    nibabel.Nifti1Image(values.astype(np.int16), np.diag([*STEPS, 1])).to_filename(path)


def ours(network: Network, scan: Path, mask: Path) -> float:
    from fairdomain_hf import predict, wrap

    names = ["background", *(f"organ {number}" for number in range(1, network.layer.out_channels))]
    model = wrap(network, "segmentation", names, PATCH, spacing=SPACING, intensity="window:40,400")
    network.seconds, began = 0.0, time.process_time()
    table = predict(model, scan, folder := mask.with_suffix(".out")).table
    (folder / table["prediction_file_name"][0]).rename(mask)
    return began


def by_monai(network: Network, scan: Path, mask: Path, nearest: bool = False) -> float:
    """It resamples in float32, which takes less memory than its default. `nearest` takes back labels, not logits."""
    from monai import transforms
    from monai.data import MetaTensor
    from monai.inferers import sliding_window_inference

    began = time.process_time()
    forward = transforms.Compose(
        [
            transforms.LoadImaged("image", ensure_channel_first=True),
            transforms.Orientationd("image", "RAS", labels=None),
            transforms.Spacingd("image", SPACING, dtype=np.float32),
            transforms.ScaleIntensityRanged("image", -160, 240, 0, 1, clip=True),
        ]
    )
    case, decide = forward({"image": scan}), transforms.AsDiscrete(argmax=True)
    with torch.no_grad():
        answer = MetaTensor(sliding_window_inference(case["image"].as_tensor()[None], PATCH, 1, network)[0])
    answer = decide(answer) if nearest else answer
    answer = transforms.Invertd("answer", forward, "image", nearest_interp=nearest)(case | {"answer": answer})["answer"]
    labels = (answer if nearest else decide(answer))[0].numpy().astype(np.uint8)
    nibabel.Nifti1Image(labels, answer.affine.numpy()).to_filename(mask)
    return began


PIPELINES = {"ours": ours, "monai": by_monai, "monai-nearest": lambda *given: by_monai(*given, nearest=True)}


def run_here(name: str, classes: str, scan: str, mask: str) -> None:
    network = Network(int(classes))
    began = PIPELINES[name](network, Path(scan), Path(mask))
    seconds, kilobytes = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"cpu_seconds": round(seconds - network.seconds, 1), "peak_gb": round(kilobytes * 1024e-9, 2)}))


def run_apart(name: str, classes: int, scan: Path) -> tuple[dict, Path]:
    mask = scan.with_name(f"{name}-{classes}.nii.gz")
    command = [sys.executable, __file__, "--run", name, str(classes), str(scan), str(mask)]
    figures = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    print(name, classes, figures, flush=True)
    return figures, mask


def agreement(*masks: Path) -> float:
    """The share of the voxels that either calls foreground in which they are equal."""
    one, other = (np.asarray(nibabel.load(mask).dataobj) for mask in masks)
    return round(1 - np.count_nonzero(one != other) / np.count_nonzero(one | other), 6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run_here(*options.run)
    with tempfile.TemporaryDirectory() as folder:
        simulate(scan := Path(folder) / "scan.nii.gz")
        runs = {name: run_apart(name, 14, scan) for name in PIPELINES}
        report = {
            name: figures | {"equal_to_monai": agreement(mask, runs["monai"][1])}
            for name, (figures, mask) in runs.items()
        }
        report["ours-100-classes"] = run_apart("ours", 100, scan)[0]
    print(json.dumps(report, indent=2))
    return keep(report, options.output)


if __name__ == "__main__":
    main()
