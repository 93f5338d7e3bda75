"""Write the simulated cohort to disk, as a `metadata.csv` folder or in the layout of a Harvard release."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fairdomain_hf.data.layouts.harvard_codes import CODES, UNKNOWN
from fairdomain_hf.data.manifest import write_manifest
from fairdomain_hf.data.simulator import MODALITIES, Cohort, Patient
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_folder
from fairdomain_hf.tables.rows import write_table

LAYOUTS = ("metadata", "fairdomain", "fairseg", "fairvlmed")


def write_cohort(cohort: Cohort, folder: str | os.PathLike[str], layout: str = "metadata") -> None:
    if layout not in LAYOUTS:
        raise InputError(f"The layout is one of {', '.join(LAYOUTS)}, not {layout!r}.")
    with write_folder(folder, private=True) as output:
        if layout == "metadata":
            _write_table_layout(cohort, output)
        elif layout == "fairdomain":
            images = {"oct_fundus": "en-face", "slo_fundus": "slo"}
            masks = {"oct_disc_cup": "en-face", "slo_disc_cup": "slo"}
            _write_release(cohort, output / "Segmentation", images, masks)
            _write_release(cohort, output / "Classification", images, {}, test_folder="Testing")
        elif layout == "fairseg":
            _write_release(cohort, output, {"slo_fundus": "slo"}, {"disc_cup_mask": "slo"})
        else:
            _write_release(cohort, output, {"slo_fundus": "slo"}, {}, with_notes=True)


def _write_table_layout(cohort: Cohort, folder: Path) -> None:
    rows = []
    for index in range(cohort.patients):
        patient = cohort.patient(index)
        for modality in MODALITIES:
            names = [f"{modality}/{patient.name}.png", f"{modality}-masks/{patient.name}.png"]
            for name, pixels in zip(names, cohort.draw(index, modality), strict=True):
                (folder / name).parent.mkdir(exist_ok=True)
                Image.fromarray(pixels).save(folder / name)
            rows.append(
                {
                    "file_name": names[0],
                    "mask_file_name": names[1],
                    "label": patient.diagnosis,
                    "patient_id": patient.name,
                    "domain": modality,
                    "split": patient.split,
                    **patient.attributes,
                    "text": patient.note,
                    "summary": patient.summary,
                }
            )
    write_table(pd.DataFrame(rows), folder / "metadata.csv")
    write_manifest(
        folder,
        simulated=True,
        cohort=str(cohort),
        default_source=MODALITIES[0],
        default_target=MODALITIES[1],
        mask_classes=["background", "rim", "cup"],
        label_classes=["normal", "glaucoma"],
        text_columns=["summary"],
    )


def _write_release(
    cohort: Cohort,
    folder: Path,
    images: dict[str, str],
    masks: dict[str, str],
    test_folder: str = "Test",
    with_notes: bool = False,
) -> None:
    """`images` and `masks` give the modality under each key. Of the real sets, only the one with notes validates."""
    folders = {"train": "Training", "validation": "Validation" if with_notes else "Training", "test": test_folder}
    rows = []
    for index in range(cohort.patients):
        patient = cohort.patient(index)
        drawn = {modality: cohort.draw(index, modality) for modality in images.values()}
        arrays = _coded(patient)
        arrays |= {key: drawn[modality][0] for key, modality in images.items()}
        arrays |= {key: -drawn[modality][1].astype(np.int8) for key, modality in masks.items()}
        path = folder / "Dataset" / folders[patient.split] / f"data_{index + 1:05d}.npz"
        row = {"filename": path.name, **patient.attributes}
        if with_notes:
            row |= {"note": patient.note, "gpt4_summary": patient.summary}
        if not masks:
            arrays["glaucoma"] = int(patient.eye.glaucoma)
            row["glaucoma"] = "yes" if patient.eye.glaucoma else "no"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **arrays)
        rows.append(row | {"use": path.parent.name.lower()})
    (folder / "ReadMe").mkdir()
    write_table(pd.DataFrame(rows), folder / "ReadMe" / "data_summary.csv")
    write_manifest(folder, simulated=True, cohort=str(cohort), licence=None)


def _coded(patient: Patient) -> dict[str, Any]:
    return {
        name: float(value) if name == "age" else -1 if value == UNKNOWN else CODES[name].index(value)
        for name, value in patient.attributes.items()
    }
