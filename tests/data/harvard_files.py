"""Harvard releases written from their published descriptions, with none of the package's code."""

import numpy as np

from tests.data.helpers import disc, picture, write_csv

ATTRIBUTES = ("age", "gender", "race", "ethnicity", "language", "maritalstatus")
CODED = [(56.56, 0, 0, 0, 0, 0), (60.0, 1, 1, 1, 1, 1), (81.25, 0, 2, -1, 2, 4), (33.5, 1, 2, 0, -1, -1)]
NAMED = [
    ("56.56", "female", "asian", "non-hispanic", "english", "married or partnered"),
    ("60", "male", "black", "hispanic", "spanish", "single"),
    ("81.25", "female", "white", "unknown", "other", "legally separated"),
    ("33.5", "male", "white", "non-hispanic", "unknown", "unknown"),
]
SLO_SHAPE, EN_FACE_SHAPE = (14, 18), (12, 16)


def slo(index):
    return picture(index, SLO_SHAPE)


def en_face(index):
    return picture(100 + index, EN_FACE_SHAPE)


def public(index):
    return dict(zip(ATTRIBUTES, CODED[index], strict=True))


def legacy(index):
    fields = public(index)
    fields |= {"race": [2, 3, 7][fields["race"]], "age": fields["age"] * 365, "hispanic": fields.pop("ethnicity")}
    return fields | {"pid": 900 + index, "md": -1.5, "tds": np.zeros(52), "datadir": "somewhere"}


def slo_mask(index, dtype=np.int64):
    return -disc(SLO_SHAPE, index).astype(dtype)


def en_face_mask(index):
    return -disc(EN_FACE_SHAPE, index + 2).astype(np.float64)


def fairseg(index):
    return {"slo_fundus": slo(index), "disc_cup_mask": slo_mask(index), **public(index)}


def fairdomain_segmentation(index):
    masks = {"slo_disc_cup": slo_mask(index), "oct_disc_cup": en_face_mask(index)}
    return {"slo_fundus": slo(index), "oct_fundus": en_face(index), **masks, **public(index)}


def fairdomain_classification(index):
    return {"slo_fundus": slo(index), "oct_fundus": en_face(index), "glaucoma": index % 2, "md": -3.0, **public(index)}


def fairvlmed(index):
    return {"slo_fundus": slo(index), "glaucoma": index % 2, "md": 0.5, "tds": np.ones(52), **public(index)}


def write_subjects(folder, subject, splits=("Training", "Training", "Training", "Test"), digits=5):
    for index, split in enumerate(splits):
        (folder / split).mkdir(parents=True, exist_ok=True)
        np.savez(folder / split / f"data_{index + 1:0{digits}d}.npz", **subject(index))
    return folder


def write_summary(path, digits=5, **columns):
    rows = [
        {"filename": f"data_{index + 1:0{digits}d}.npz", **dict(zip(ATTRIBUTES, named, strict=True))}
        | {name: cells[index] for name, cells in columns.items()}
        for index, named in enumerate(NAMED)
    ]
    return write_csv(path, rows)


def write_fairvlmed(folder):
    write_subjects(folder / "Dataset" / "dataset", fairvlmed, ("Training", "Training", "Validation", "Test"))
    (folder / "Dataset/dataset/Training/slo_fundus_00001.jpg").write_bytes(b"a preview")
    write_summary(
        folder / "ReadMe" / "data_summary.csv",
        note=[f'note {index}, with "quotes"\nand a second line' for index in range(4)],
        gpt4_summary=[f"summary {index}" for index in range(4)],
        glaucoma=["no", "yes"] * 2,
        use=["training", "training", "validation", "test"],
    )
    return folder
