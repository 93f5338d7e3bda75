"""The candidate that refits a classifier's last layer, on embeddings that are computed once."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.embeddings import recorded_embeddings
from fairdomain_hf.inference.labels import LABELS
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.tables.labels import columns_by_class, label_key
from fairdomain_hf.trainers.adapt.candidates import BaseModel, NewWeights, Weights
from fairdomain_hf.trainers.adapt.refitting import Change, Refit


class LastLayer(NewWeights):
    """Only the layer that gives the logits changes, and a prior holds it near its present weights.

    Args:
        layer: its name in the model.
        mixing: how its outputs become the model's logits, as (classes, outputs).
        images: the new scanner's cases, with or without labels.
    """

    name = "refitted in its last layer"
    folds = 10  # a fit costs next to nothing, and one that lacks a third of the labels would understate the gain
    is_held_near = True

    def __init__(self, base: BaseModel, layer: str, mixing: np.ndarray, images: Sequence[Cases]) -> None:
        super().__init__(base)
        self.layer, self.mixing = layer, mixing
        module: Any = base.model.get_submodule(layer)
        embeddings = np.concatenate([base.passes.embeddings_and_logits(cases)[0] for cases in images])
        weights = mixing @ module.weight.detach().flatten(1).double().cpu().numpy()
        self.refit = Refit(weights, embeddings, base.model.task.classes_compete, module.bias is not None)

    @classmethod
    def if_possible(cls, base: BaseModel, *images: Cases | None) -> Self | None:
        """A segmenter has no such layer, nor a network whose logits are no linear function of one layer's input."""
        found = None if base.model.task.logit_axes else _linear_last_layer(base, next(filter(None, images)))
        return found and cls(base, *found, list(filter(None, images)))

    @property
    def processor(self) -> FairProcessor:
        """The embeddings were taken through the given one, whose shapes training may not allow."""
        return self.base.passes.given.processor.settled_by(self.base.processor.grey_scaling)

    def fit(self, training_sets: Sequence[Cases]) -> None:
        passes = self.base.passes
        self._changes = [
            self.refit.change(*passes.embeddings_and_logits(cases), _truth(cases, self.base.model))
            for cases in training_sets
        ]

    def predict(self, cases: Cases, fold: int | None = None) -> pd.DataFrame:
        passes, change = self.base.passes, self._change(fold)
        (embeddings, logits), table = passes.embeddings_and_logits(cases), passes.predictions(cases)
        logits = logits + embeddings @ change.weights.T + change.bias
        chances = self.base.model.task.probabilities(torch.from_numpy(logits)).numpy()
        keys = list(map(label_key, passes.given.class_names))
        columns = columns_by_class(table, "score").items()
        return table.assign(**{column: chances[:, keys.index(label_key(name))] for name, column in columns})

    def weights(self, fold: int | None = None) -> Weights:
        state, unmixing = self.base.model.state_dict(), np.linalg.pinv(self.mixing, rcond=1e-3)
        change = self._change(fold)
        for part, added in (("weight", change.weights), ("bias", change.bias)):
            if (old := state.get(name := f"{self.layer}.{part}")) is not None:
                state[name] = old + torch.from_numpy(unmixing @ added).to(old).reshape(old.shape)
        return state

    def objection(self) -> str | None:
        return None if self._change(None).evidence > 0 else "the labels favour the present weights"

    def _change(self, fold: int | None) -> Change:
        return Change.mean(self._changes) if fold is None else self._changes[fold]


def _truth(cases: Cases, model: FairModel) -> np.ndarray:
    """1, 0 or NaN for each case and class."""
    classes = model.config.class_names
    targets = np.asarray(LABELS[model.task].targets(cases.rows, classes))
    if model.task.classes_compete:
        return np.eye(len(classes))[targets]
    return np.where(model.task.known(targets), targets, np.nan)


def _linear_last_layer(base: BaseModel, cases: Cases) -> tuple[str, np.ndarray] | None:
    """Its name and its mixing, which are found by trial: amounts are added to its outputs, and the logits are read.

    The mixing reorders the classes, stands a lone logit against a zero, or halves the share of one of two heads.
    """
    model, predictor = base.model, Predictor(base.model, base.processor)
    pixels = base.processor.normalise(torch.from_numpy(base.processor.shrink(cases.image(0))[None]) / 255)

    def logits() -> np.ndarray:
        found = predictor.run({"pixel_values": pixels}).logits[0].double().cpu().numpy()
        return found - found.mean() if model.task.classes_compete else found

    with recorded_embeddings(model) as recorded:
        plain = logits()
    if (layer := recorded.last_layer) is None or len(layer.weight) > len(plain):
        return None

    def moved_by(amounts: np.ndarray) -> np.ndarray:
        def add(_: Any, __: Any, output: Tensor) -> Tensor:
            return output + torch.from_numpy(amounts).to(output).reshape(output.shape)

        with layer.register_forward_hook(add):
            return logits() - plain

    mixing = np.column_stack([moved_by(unit) for unit in np.eye(len(layer.weight))])
    far = np.linspace(20, -10, len(layer.weight))
    is_linear = all(np.allclose(moved_by(amounts), mixing @ amounts, atol=0.01) for amounts in (far, -far))
    reaches_all = np.linalg.matrix_rank(mixing, tol=1e-3) == len(plain) - model.task.classes_compete
    name = next(name for name, part in model.named_modules() if part is layer)
    return (name, mixing) if is_linear and reaches_all and f"{name}.weight" in model.state_dict() else None
