"""`train` runs a recipe, and the rest is for writing a method."""

from fairdomain_hf.settings import setting
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.engine.batches import Batch, Sample
from fairdomain_hf.trainers.engine.phases import Losses, Phase
from fairdomain_hf.trainers.engine.settings import Settings
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.runs.flags import read_flags
from fairdomain_hf.trainers.runs.run import Run, train

__all__ = [
    "METHODS",
    "Batch",
    "FairTrainer",
    "Losses",
    "Phase",
    "Run",
    "Sample",
    "Settings",
    "read_flags",
    "setting",
    "train",
]
