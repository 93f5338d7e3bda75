"""Audit a simulated segmenter that is worse for one group on its second scanner: the report in docs/images/report.png.

python benchmarks/audit_picture.py FOLDER
chromium --headless --hide-scrollbars --window-size=1160,950 --screenshot=docs/images/report.png FOLDER/report.html
"""

import sys

import numpy as np
import pandas as pd

import fairdomain_hf
from fairdomain_hf.reports import save_audit
from fairdomain_hf.scoring import score_masks


def disc(cup: float, rim: float, shift: float) -> np.ndarray:
    rows, columns = np.mgrid[-32:32, -32:32]
    distance = np.hypot(rows, columns - shift)
    return 2 * (distance < rim).astype(np.uint8) - (distance < cup)


def main(folder: str) -> None:
    rng, rows = np.random.default_rng(0), []
    for patient in range(400):
        race, sex = rng.choice(["asian", "black", "white"], p=[0.09, 0.15, 0.76]), rng.choice(["female", "male"])
        shape = np.array([rng.uniform(6, 13), rng.uniform(17, 24), 0])
        for domain, error in (("en-face", 0.8), ("slo", 1.9 if race == "black" else 1.1)):
            scores = score_masks(disc(*shape), disc(*rng.normal(shape, error)), ["background", "cup", "rim"])
            rows.append({"patient_id": patient, "domain": domain, "race": race, "sex": sex, **scores})
    note = "The masks and predictions are simulated, with a planted disparity."
    save_audit(fairdomain_hf.audit(pd.DataFrame(rows), "race,sex", source="en-face", notes=note), folder)


if __name__ == "__main__":
    main(sys.argv[1])
