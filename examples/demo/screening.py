"""A simulated screening service for the engineer's guide. It downloads nothing.

python screening.py prepare   # writes their-classifier/, a stock ResNet; old-screens/, with labels; and new-screens/
python screening.py label     # stands in for the labeller: fills in screened/worklist.csv, as screened/labelled.csv
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

CLASSES, SIDE = ["no lesion", "lesion"], 32


def scans(count: int, seed: int, contrast: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Each has a bright spot in noise, which tends to be brighter if it is a lesion."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(count) < 0.3).astype(int)
    spot = np.exp(-((np.indices((SIDE, SIDE)) - SIDE / 2) ** 2).sum(0) / 60)
    brightness = contrast * rng.normal(55 + 35 * labels, 15)
    pixels = 80 + brightness[:, None, None] * spot + rng.normal(0, 8, (count, SIDE, SIDE))
    return pixels.clip(0, 255).astype(np.uint8), labels


def save_classifier() -> None:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification, ViTImageProcessorPil

    torch.manual_seed(0)
    config = ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", id2label=dict(enumerate(CLASSES))
    )
    model, processor = ResNetForImageClassification(config), ViTImageProcessorPil(size={"height": SIDE, "width": SIDE})
    pixels, labels = scans(800, seed=0)
    inputs = processor([Image.fromarray(each).convert("RGB") for each in pixels], return_tensors="pt").pixel_values
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for rows in torch.randint(len(labels), (80, 32)):
        optimiser.zero_grad()
        model(inputs[rows], labels=torch.from_numpy(labels)[rows]).loss.backward()
        optimiser.step()
    model.save_pretrained("their-classifier")
    processor.save_pretrained("their-classifier")


def prepare() -> None:
    save_classifier()
    for name, seed, contrast in (("old", 1, 1.0), ("new", 2, 0.7)):
        (folder := Path(f"{name}-screens")).mkdir()
        pixels, labels = scans(400, seed, contrast)
        files = [f"{number}.png" for number in range(len(labels))]
        for file, each in zip(files, pixels, strict=True):
            Image.fromarray(each).save(folder / file)
        table = pd.DataFrame(
            {"file_name": files, "age": np.resize([45, 70], len(files)), "label": np.array(CLASSES)[labels]}
        )
        table["patient_id"] = name + "-" + table.index.astype(str)
        if name == "new":
            table.to_csv("diagnoses.csv", index=False)
            table = table.drop(columns="label")
        table.to_csv(folder / "metadata.csv", index=False)


def label(folder: str = "screened") -> None:
    worklist = pd.read_csv(f"{folder}/worklist.csv", dtype=str)
    worklist["label"] = worklist["patient_id"].map(pd.read_csv("diagnoses.csv", index_col="patient_id")["label"])
    worklist.to_csv(f"{folder}/labelled.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["prepare", "label"])
    prepare() if parser.parse_args().step == "prepare" else label()
