"""A simulated archive of DICOM files, for the guide to accepting a model. It needs screening.py beside it.

python pacs.py prepare   # writes their-classifier/ and pacs/, whose scanner gets an update on 16 March
python pacs.py label     # stands in for the labeller: fills in accepted/worklist.csv, as accepted/labelled.csv
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom

SCREENING = runpy.run_path(str(Path(__file__).with_name("screening.py")))
A_DAY = 12
# Each folder's first and last day, its contrast, and its scanner's software.
PERIODS = {
    "acceptance": ("2026-01-01", "2026-02-28", 1.0, "1.0"),
    "march-1": ("2026-03-01", "2026-03-15", 1.0, "1.0"),
    "march-2": ("2026-03-16", "2026-03-31", 0.7, "2.0"),
}


def prepare() -> None:
    SCREENING["save_classifier"]()
    diagnoses = {}
    for seed, (name, (first, last, contrast, software)) in enumerate(PERIODS.items(), 10):
        (folder := Path("pacs", name)).mkdir(parents=True)
        days, rng = pd.date_range(first, last).repeat(A_DAY), np.random.default_rng(seed + 100)
        for day, pixels, label in zip(days, *SCREENING["scans"](len(days), seed, contrast), strict=True):
            file = pydicom.Dataset()
            file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
            file.PatientID, file.PatientAge = f"P{len(diagnoses):05}", f"{rng.integers(35, 85):03}Y"
            file.StudyDate, file.ManufacturerModelName, file.SoftwareVersions = f"{day:%Y%m%d}", "Simulated", software
            file.set_pixel_data(pixels, "MONOCHROME2", 8)
            file.save_as(folder / f"{len(diagnoses)}.dcm", enforce_file_format=True)
            diagnoses[file.PatientID] = SCREENING["CLASSES"][label]
    pd.Series(diagnoses, name="label").rename_axis("patient_id").to_csv("diagnoses.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["prepare", "label"])
    prepare() if parser.parse_args().step == "prepare" else SCREENING["label"]("accepted")
