"""Draw docs/images/report.png: the first screen of an audit of a lesion segmenter on a new scanner. It needs chromium.

python benchmarks/audit_picture.py RUN/audit/cases.csv HAM10000/metadata.csv

RUN is an `erm` run on HAM10000 with `--source vidir_molemax --target vidir_modern`. The picture shows no patient.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import fairdomain_hf
from fairdomain_hf.reports import save_audit

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "report.png"
CREDIT = "Images and masks: HAM10000 (Tschandl et al., 2018 and 2020; CC BY-NC 4.0). Each lesion counts as a patient."


def main(cases: str, metadata: str) -> None:
    scores = pd.read_csv(cases).filter(regex="^(patient_id|dice|reference_pixels|mask_height|mask_width)")
    scores.columns = [name.partition(":")[0] for name in scores.columns]  # the lesion is the only class
    patients = pd.read_csv(metadata).query("split == 'test'")[["patient_id", "domain", "age", "diagnosis"]]
    names = {"model_name": "A ResNet-18 skin lesion segmenter", "data_name": "HAM10000, test split", "notes": CREDIT}
    audit = fairdomain_hf.audit(scores.merge(patients), "age", source="vidir_molemax", **names)
    with tempfile.TemporaryDirectory() as folder:
        save_audit(audit, folder)
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--hide-scrollbars"]
        flags += ["--window-size=1160,885", f"--screenshot={PICTURE}"]
        subprocess.run(["chromium", *flags, f"--user-data-dir={folder}/profile", f"{folder}/report.html"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
