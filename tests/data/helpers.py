import csv

import numpy as np
from PIL import Image


def picture(seed, shape=(12, 16)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def disc(shape=(12, 16), shift=0):
    """0 background, 1 rim and 2 cup, off centre so that a flip shows."""
    mask = np.zeros(shape, dtype=np.uint8)
    mask[1:7, 2 + shift : 9 + shift] = 1
    mask[2:4, 3 + shift : 6 + shift] = 2
    return mask


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def make_folder(folder, count=4, **columns):
    """A metadata.csv folder. Each keyword is a column's cells, or None to leave a usual column out."""
    usual = {
        "file_name": [f"images/{index}.png" for index in range(count)],
        "mask_file_name": [f"masks/{index}.png" for index in range(count)],
        "patient_id": [f"P{index}" for index in range(count)],
        "split": ["train"] * (count - 1) + ["test"],
    }
    for index in range(count):
        save(folder / "images" / f"{index}.png", picture(index))
        save(folder / "masks" / f"{index}.png", disc(shift=index % 4))
    table = {name: cells for name, cells in (usual | columns).items() if cells is not None}
    write_csv(folder / "metadata.csv", [{name: cells[row] for name, cells in table.items()} for row in range(count)])
    return folder


def all_rows(dataset):
    return [{**row, "split": split} for split, rows in dataset.items() for row in rows]


def column(dataset, name):
    return [row[name] for row in all_rows(dataset)]
