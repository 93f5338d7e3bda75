"""Use a trained model: the predictor, and the commands that are built on it."""

from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction.command import predict

__all__ = ["evaluate_model", "predict"]
