"""`train` runs a recipe, `evaluate_model` and `predict` use its model, and the rest is for writing a method."""

from fairdomain_hf.flags import setting
from fairdomain_hf.trainers.base import FairTrainer
from fairdomain_hf.trainers.engine import Losses, Phase
from fairdomain_hf.trainers.evaluating import evaluate_model
from fairdomain_hf.trainers.flags import read_flags
from fairdomain_hf.trainers.methods import METHODS
from fairdomain_hf.trainers.pool import Batch, Sample
from fairdomain_hf.trainers.predicting import predict
from fairdomain_hf.trainers.run import Run, train
from fairdomain_hf.trainers.settings import Settings

__all__ = [
    "METHODS",
    "Batch",
    "FairTrainer",
    "Losses",
    "Phase",
    "Run",
    "Sample",
    "Settings",
    "evaluate_model",
    "predict",
    "read_flags",
    "setting",
    "train",
]
