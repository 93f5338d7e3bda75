"""Scoring volumes beside MONAI, mikan-rs and surface-distance: CPU time on simulated organs, agreement on real ones.

pip install mikan-rs surface-distance
export OMP_NUM_THREADS=1 RAYON_NUM_THREADS=1
python benchmarks/volumes.py --data FOLDER --output benchmarks/results/volumes.json

FOLDER holds hippocampus_3d/masks and spinal_cord_3d/masks. Without --data, only the times are measured.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from itertools import cycle, permutations, product
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import torch
from monai import metrics as monai
from reports import keep
from scipy import ndimage

from fairdomain_hf.scoring import score_masks
from fairdomain_hf.scoring.cases.mask_files import score_mask_files

SHAPE, SPACING = (160, 384, 384), (2.5, 0.8, 0.8)
ORIENTATIONS = [np.array([axes, signs]).T for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)]


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least of several runs, which leaves out imports. It sums over threads, so a second core gains nothing."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return round(min(times), 4)


def ellipsoid(centre: np.ndarray, radii: np.ndarray, ripple: float = 0.0) -> tuple[tuple[slice, ...], np.ndarray]:
    box = tuple(slice(int(at - 1.2 * radius), int(at + 1.2 * radius)) for at, radius in zip(centre, radii, strict=True))
    z, y, x = (
        ((axis - at) / radius).astype("f4") for axis, at, radius in zip(np.ogrid[box], centre, radii, strict=True)
    )
    return box, z**2 + y**2 + x**2 < 1 + ripple * np.sin(5 * z + 1) * np.sin(7 * y) * np.sin(6 * x)


def simulated(centres: list[tuple[int, ...]], radii: tuple[int, ...], shift: tuple[int, ...]) -> list[np.ndarray]:
    """Ellipsoids, and their prediction: shifted, with a rippled surface."""
    masks = [np.zeros(SHAPE, dtype=np.uint8), np.zeros(SHAPE, dtype=np.uint8)]
    for label, centre in enumerate(centres, 1):
        for mask, at, ripple in zip(masks, (centre, np.add(centre, shift)), (0, 0.08), strict=True):
            box, inside = ellipsoid(np.array(at), np.array(radii), ripple)
            mask[box][inside] = label
    return masks


def by_monai(reference: np.ndarray, prediction: np.ndarray, spacing: tuple[float, ...], nsd: bool = False) -> list:
    pair = [torch.from_numpy(np.ascontiguousarray(mask))[None, None] for mask in (prediction, reference)]
    scores = [monai.compute_dice(*pair), monai.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing)]
    scores += [monai.compute_surface_dice(*pair, [1.0], True, spacing=spacing)] if nsd else []
    return [float(score) for score in scores]


def by_mikan(reference: np.ndarray, prediction: np.ndarray) -> list:
    import mikan

    return mikan.ArrayEvaluator(reference, prediction, SPACING[::-1]).labels(1).metrics(["dice", "hd95"])


def by_surface_distance(reference: np.ndarray, prediction: np.ndarray) -> list:
    import surface_distance as theirs

    distances = theirs.compute_surface_distances(reference, prediction, SPACING)
    return [theirs.compute_dice_coefficient(reference, prediction), theirs.compute_robust_hausdorff(distances, 95)]


def by_us(reference: np.ndarray, prediction: np.ndarray) -> list:
    scores = score_masks(reference, prediction, ["background", "organ"], SPACING)
    return [scores["dice:organ"], scores["hd95:organ"]]


def race(masks: list[np.ndarray]) -> dict:
    flags = [mask.view(bool) for mask in masks]
    entrants = {
        "ours": lambda: by_us(*masks),
        "monai": lambda: by_monai(flags[0], flags[1], SPACING),
        "mikan-rs": lambda: by_mikan(*masks),
        "surface-distance": lambda: by_surface_distance(*flags),
    }
    results: dict[str, list] = {}
    seconds = {
        name: cpu_seconds(lambda name=name, work=work: results.update({name: work()}), 2)  # type: ignore[misc]
        for name, work in entrants.items()
    }
    return {
        "cpu_seconds": seconds,
        "dice_and_hd95": {name: [round(float(score), 4) for score in scores] for name, scores in results.items()},
        "fastest_peer_over_ours": round(
            min(each for name, each in seconds.items() if name != "ours") / seconds["ours"], 1
        ),
    }


def many_organs() -> dict:
    """From compressed NIfTI files, reading included."""
    centres = list(product(range(26, 140, 36), range(48, 340, 72), range(48, 340, 72)))
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 100):
            for name, mask in zip("rp", simulated(centres[:count], (13, 28, 28), (1, 2, 1)), strict=True):
                nibabel.Nifti1Image(mask.T, np.diag([*SPACING[::-1], 1])).to_filename(f"{folder}/{name}.nii.gz")
            table = pd.DataFrame({"mask_file_name": ["r.nii.gz"], "prediction_file_name": ["p.nii.gz"]})
            seconds[count] = cpu_seconds(lambda table=table: score_mask_files(table, Path(folder)), 2)  # type: ignore[misc]
    return {"cpu_seconds_by_organs": seconds, "ratio": round(seconds[100] / seconds[1], 1)}


def agreement(masks: Path) -> dict:
    """Each mask against a shifted and an eroded copy, the two stored in different orientations."""
    turns, differences = cycle(ORIENTATIONS[1:]), []
    with tempfile.TemporaryDirectory() as folder:
        for path in sorted(masks.glob("*.nii.gz")):
            file = nibabel.load(path)
            reference, spacing = np.asarray(file.dataobj).astype(np.uint8), tuple(map(float, file.header.get_zooms()))
            in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
            eroded = sum(label * ndimage.binary_erosion(reference == label, in_plane) for label in (1, 2))
            for prediction in (np.roll(reference, (2, -1, 1), (0, 1, 2)), eroded.astype(np.uint8)):
                for name, mask in (("r.nii", reference), ("p.nii", prediction)):
                    stored = nibabel.Nifti1Image(mask, file.affine, file.header).as_reoriented(next(turns))
                    stored.to_filename(f"{folder}/{name}")
                table = pd.DataFrame({"mask_file_name": ["r.nii"], "prediction_file_name": ["p.nii"]})
                ours = score_mask_files(table, Path(folder), "1=1,2=2").iloc[0]
                for label in (1, 2):
                    theirs = by_monai(reference == label, prediction == label, spacing, nsd=True)
                    differences.append(ours[[f"{metric}:{label}" for metric in ("dice", "hd95", "nsd")]] - theirs)
    largest = np.abs(np.array(differences, dtype=float)).max(axis=0).tolist()
    return {
        "comparisons": len(differences),
        "largest_difference": dict(zip(("dice", "hd95", "nsd"), largest, strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    centre = [(80, 192, 192)]
    report = {
        "liver-sized, 3 mm off": race(simulated(centre, (32, 90, 75), (1, 2, 1))),
        "liver-sized, 15 mm off": race(simulated(centre, (32, 90, 75), (4, 12, 8))),
        "liver-sized, 60 mm off": race(simulated(centre, (32, 90, 75), (16, 48, 32))),
        "kidney-sized, 3 mm off": race(simulated(centre, (20, 36, 30), (1, 2, 1))),
        "many organs": many_organs(),
    }
    if options.data:
        report |= {name: agreement(options.data / name / "masks") for name in ("hippocampus_3d", "spinal_cord_3d")}
    print(json.dumps(report, indent=2))
    keep(report, options.output)


if __name__ == "__main__":
    main()
