"""CPU time and memory of the audit, beside fairlearn and MONAI in the same run. All data is simulated.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/audit_speed.py
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from reports import keep

import fairdomain_hf
from fairdomain_hf.scoring import score_masks

CLASSES = ["background", "rim", "cup"]
# VmHWM starts afresh in a new program, whereas getrusage would report this one's peak as well.
MEASURED_COMMAND = """
import json, re, sys, time, fairdomain_hf.cli
assert fairdomain_hf.cli.main(sys.argv[1:]) == 0
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
print(json.dumps({"cpu_seconds": round(time.process_time(), 1), "peak_mb": peak, "torch": "torch" in sys.modules}))
"""


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def predictions(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    label = (rng.random(n) < 0.3).astype(int)
    score = 1 / (1 + np.exp(1 - rng.normal(size=n) - 1.19 * label))
    race = rng.choice(["asian", "black", "white"], n, p=[0.09, 0.15, 0.76])
    return pd.DataFrame({"patient_id": np.arange(n), "race": race, "label": label, "score": score})


def disc(shift: int) -> np.ndarray:
    distance = np.hypot(*(np.mgrid[:512, :512] - 256 - shift))
    return (distance < 150).astype(np.uint8) + (distance < 70)


def against_fairlearn() -> dict:
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import roc_auc_score

    frame = predictions(2000)
    ours = cpu_seconds(lambda: fairdomain_hf.audit(frame, ["race"], resamples=200).to_dict(), repeats=5)
    inputs = {"y_true": frame["label"], "y_pred": frame["score"], "sensitive_features": frame["race"]}
    theirs = cpu_seconds(lambda: MetricFrame(metrics=roc_auc_score, n_boot=200, ci_quantiles=[0.025, 0.975], **inputs))
    return {"ours_seconds": round(ours, 3), "fairlearn_seconds": round(theirs, 1), "ratio": round(theirs / ours, 1)}


def against_monai() -> dict:
    import torch
    from monai.metrics import compute_dice, compute_iou
    from monai.networks.utils import one_hot

    reference, prediction = disc(0), disc(6)

    def encoded() -> list:
        return [one_hot(torch.from_numpy(mask)[None, None], len(CLASSES)) for mask in (prediction, reference)]

    def monai(pair: list) -> object:
        return compute_dice(*pair, include_background=False), compute_iou(*pair, include_background=False)

    monai(ready := encoded())
    ours = cpu_seconds(lambda: score_masks(reference, prediction, CLASSES, distances=False), repeats=1000)
    theirs, from_one_hot = cpu_seconds(lambda: monai(encoded()), 100), cpu_seconds(lambda: monai(ready), 100)
    return {
        "ours_ms": round(1000 * ours, 3),
        "monai_ms": round(1000 * theirs, 2),
        "ratio": round(theirs / ours, 1),
        "ratio_if_monai_is_given_one_hot_masks": round(from_one_hot / ours, 1),
    }


def command(frame: pd.DataFrame, folder: Path, attributes: str = "race") -> dict:
    """The whole `fairdomain audit`, from start-up to the saved report."""
    frame.to_csv(folder / "table.csv", index=False)
    arguments = ["audit", folder / "table.csv", "--attributes", attributes, "--output-dir", folder / "audit"]
    done = subprocess.run([sys.executable, "-c", MEASURED_COMMAND, *arguments], check=True, capture_output=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    results = {"audit_2000_cases": against_fairlearn(), "dice_and_iou_512_px": against_monai()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results["command_200000_cases"] = command(predictions(200_000), folder)
        for shift in (0, 6):
            Image.fromarray(disc(shift)).save(folder / f"{shift}.png")
        masks = predictions(300)[["patient_id", "race"]].assign(mask_file_name="0.png", prediction_file_name="6.png")
        results["command_300_mask_pairs"] = command(masks, folder)
    print(json.dumps(results, indent=1))
    keep(results, Path(__file__).parent / "results" / "audit_speed.json")


if __name__ == "__main__":
    main()
