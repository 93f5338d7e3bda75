"""`unet3d` on hippocampus MRI: its Dice and CPU time, and what `adapt` wins back after a simulated change of scanner.

export OMP_NUM_THREADS=1
python benchmarks/training_3d.py --data FOLDER --runs SCRATCH --output benchmarks/results/training_3d.json

FOLDER holds the metadata.csv of hippocampus_3d. Parts that the output has already are not measured again.
"""

import argparse
import json
import time
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from reports import device_name, keep
from scipy import ndimage

from fairdomain_hf import adapt, evaluate_model, train

GAMMA, THICKNESS, LABELS = 0.4, 4, 10


def dice(cases: pd.DataFrame) -> list[float]:
    return cases.filter(like="dice:").mean().round(4).tolist()


def trained(data: Path, runs: Path, seed: int) -> dict:
    began, folder = time.process_time(), runs / f"seed-{seed}"
    run = train(data=data, model="unet3d", seed=seed, output_dir=folder, audit_split="validation", disable_tqdm=True)
    return {
        "cpu_seconds": round(time.process_time() - began),
        "steps": run.trainer.args.max_steps,
        "device": device_name(run.trainer.args),
        "validation": dice(run.audit.cases),
    }


def tested(model: Path, data: Path) -> list[float]:
    return dice(evaluate_model(model, data, model.with_name(f"{model.name}-on-{data.name}")).audit.cases)


def other_scanner(data: Path, folder: Path) -> pd.DataFrame:
    """The volumes that were not trained on, with another contrast, and blurred as by thick slices.

    The validation volumes and the first test volume are the labelled ones. The other test volumes are the test.
    """
    table = pd.read_csv(data / "metadata.csv").query("split != 'train'")
    table = table.sort_values("split", ascending=False, kind="stable", ignore_index=True)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name in table["file_name"]:
        file = nibabel.load(data / name)
        values = file.get_fdata()
        values = ((values - values.min()) / np.ptp(values)) ** GAMMA
        thick = ndimage.uniform_filter1d(values, THICKNESS, axis=2)[..., THICKNESS // 2 :: THICKNESS]
        nearest = np.minimum(np.arange(values.shape[2]) // THICKNESS, thick.shape[2] - 1)
        nibabel.Nifti1Image(thick[..., nearest].astype(np.float32), file.affine).to_filename(folder / name)
    table["mask_file_name"] = [data.resolve() / name for name in table["mask_file_name"]]
    table = table.assign(domain="simulated", split=np.where(table.index < LABELS, "train", "test"))
    table.to_csv(folder / "metadata.csv", index=False)
    return table


def adapted(data: Path, runs: Path) -> dict:
    model, table = runs / "seed-0", other_scanner(data, runs / "changed")
    as_they_were = table.assign(file_name=[data.resolve() / name for name in table["file_name"]])
    as_they_were.to_csv(runs / "unchanged.csv", index=False)
    began = time.process_time()
    result = adapt(model, runs / "changed", runs / "adapted")
    return {
        "cpu_seconds": round(time.process_time() - began),
        "decision": result.decision,
        "chosen": result.record["chosen"],
        "before_the_change": tested(model, runs / "unchanged.csv"),
        "after_the_change": tested(model, runs / "changed"),
        "adapted": tested(runs / "adapted", runs / "changed"),
    }


def shuffled(data: Path, runs: Path) -> dict:
    """Each labelled volume gets the next one's mask, stretched to its own size."""
    table = other_scanner(data, folder := runs / "shuffled").head(LABELS)
    for name, mask in zip(table["file_name"], np.roll(table["mask_file_name"], 1), strict=True):
        image, values = nibabel.load(folder / name), nibabel.load(mask).get_fdata().astype(np.uint8)
        fitted = ndimage.zoom(values, np.divide(image.shape, values.shape), order=0, mode="nearest")
        nibabel.Nifti1Image(fitted, image.affine).to_filename(folder / Path(name).name)
    table = table.assign(mask_file_name=[Path(name).name for name in table["file_name"]])
    table.to_csv(folder / "metadata.csv", index=False)
    result = adapt(runs / "seed-0", folder, runs / "kept")
    return {"decision": result.decision, "reason": result.record["reason"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("--data", "--runs", "--output"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=["0", "1", "2", "test", "adapted", "shuffled"])
    options = parser.parse_args()
    data, runs = options.data, options.runs
    report = json.loads(options.output.read_text()) if options.output.exists() else {"seeds": {}}
    for part in options.parts:
        if part == "test":
            for seed, scores in report["seeds"].items():
                scores["test"] = scores.get("test") or tested(runs / f"seed-{seed}", data)
        elif part.isdigit() and part not in report["seeds"]:
            report["seeds"][part] = trained(data, runs, int(part))
        elif not part.isdigit() and part not in report:
            report[part] = {"adapted": adapted, "shuffled": shuffled}[part](data, runs)
        keep(report, options.output)


if __name__ == "__main__":
    main()
