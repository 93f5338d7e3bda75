"""The given model's one pass over each case, whose results every later step shares."""

from contextlib import nullcontext

import numpy as np
import pandas as pd

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.embeddings import Embeddings, recorded_embeddings
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import FairOutput
from fairdomain_hf.trainers.adapt.label_fit import score_and_sketch


class Passes:
    """Cases are known by their `places`, so all must be selected from one dataset."""

    def __init__(self, given: Predictor) -> None:
        self.given, self._table = given, pd.DataFrame()
        self._logits: dict[int, np.ndarray] = {}
        self._embeddings: dict[int, np.ndarray] = {}

    def predictions(self, cases: Cases) -> pd.DataFrame:
        """As `score_and_sketch` gives them."""
        self._see(cases)
        return self._table.loc[cases.places].reset_index(drop=True)

    def embeddings_and_logits(self, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        """Of a classifier that has a last layer."""
        self._see(cases)
        embeddings, logits = ([kept[int(place)] for place in cases.places] for kept in (self._embeddings, self._logits))
        return np.array(embeddings, float), np.array(logits, float)

    def _see(self, cases: Cases) -> None:
        if not (unseen := ~np.isin(cases.places, self._table.index)).any():
            return
        cases, model = cases.select(unseen), self.given.model

        def keep(rows: np.ndarray, outputs: FairOutput) -> None:
            if found.last_layer:
                self._embeddings.update(zip(cases.places[rows], found.passes.pop(), strict=True))
                self._logits.update(zip(cases.places[rows], outputs.logits.float().cpu().numpy(), strict=True))

        with nullcontext(Embeddings()) if model.task.logit_axes else recorded_embeddings(model) as found:
            table = score_and_sketch(model, self.given.processor, cases, keep).set_axis(cases.places)
        self._table = pd.concat([self._table, table]) if len(self._table) else table
