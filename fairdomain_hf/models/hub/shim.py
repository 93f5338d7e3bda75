"""The one file of code in a saved model, by which it loads in a program that has not imported this package."""

import shutil
from pathlib import Path

from transformers import AutoModelForImageClassification, AutoModelForSemanticSegmentation

AUTO_CLASSES = {
    "image-segmentation": AutoModelForSemanticSegmentation,
    "image-classification": AutoModelForImageClassification,
}
SHIM = Path(__file__).with_name("modeling_fairdomain.py")


def in_shim(cls: type) -> str:
    """How an `auto_map` names one of our classes."""
    return f"{SHIM.stem}.{cls.__name__}"


def write_shim(folder: str | Path) -> None:
    shutil.copyfile(SHIM, Path(folder) / SHIM.name)
