"""Score a model on labelled rows, a batch at a time. Only each case's numbers are kept."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from accelerate.utils import gather_object
from datasets import Dataset
from sklearn.metrics import roc_auc_score
from tqdm.auto import tqdm
from transformers import TrainingArguments

from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.predictor import Context, Predictor
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.scoring import score_masks

AGREEMENT = "agreement"


@dataclass(frozen=True)
class Batching:
    """Processes take whole batches in turn, so each batch, and so each score, is what one process would get."""

    size: int
    rank: int = 0
    processes: int = 1
    quiet: bool = True

    @classmethod
    def of(cls, args: TrainingArguments, quiet: bool = True) -> "Batching":
        return cls(args.per_device_eval_batch_size, args.process_index, args.world_size, quiet)

    def own(self, rows: Sequence[int]) -> list[Sequence[int]]:
        starts = range(self.rank * self.size, len(rows), self.processes * self.size)
        return [rows[start : start + self.size] for start in starts]


@dataclass(frozen=True)
class Scorer:
    """A model, labelled rows, and how their classes correspond."""

    predictor: Predictor
    rows: Dataset
    classes: ClassMap
    batching: Batching

    def scores(self, contexts: Sequence[Context], distances: bool = True) -> list[pd.DataFrame]:
        """Every row's columns for the audit, under each context. All processes must call it, and all get all rows.

        The frames after the first also say how far each prediction agrees with the first context's.
        """
        count, batching = len(self.rows), self.batching
        tables: list[dict[str, np.ndarray]] = [defaultdict(lambda: np.full(count, np.nan)) for _ in contexts]
        changed = [context.differs_from(contexts[0]) for context in contexts]
        batches = batching.own(range(count))
        for batch in tqdm(batches, "Scoring", leave=False, disable=batching.quiet or batching.rank > 0 or None):
            for row, case, predictions in self.predicted(batch, contexts):
                first = self.case_scores(case, predictions[0], distances)
                for place, (table, prediction) in enumerate(zip(tables, predictions, strict=True)):
                    scores = self.case_scores(case, prediction, distances) if changed[place][row] else first
                    if place:
                        scores = scores | self._agreement(predictions[0], prediction)
                    for name, value in scores.items():
                        table[name][row] = value
        own = [row for batch in batches for row in batch]
        shares = [[pd.DataFrame(table).iloc[own] for table in tables]]
        if batching.processes > 1:
            shares = gather_object(shares)
        return [self._labelled(pd.concat(parts).sort_index()) for parts in zip(*shares, strict=True)]

    def predicted(
        self, batch: Sequence[int], contexts: Sequence[Context]
    ) -> Iterator[tuple[int, dict[str, Any], list[np.ndarray]]]:
        """Each row with its case and its predictions. Those, and the case's mask, are in the scored classes."""
        predictor, classes = self.predictor, self.classes
        cases = [self.rows[int(row)] for row in batch]
        shrunk, sizes = [predictor.shrink(case["image"]) for case in cases], [c["image"].size[::-1] for c in cases]
        found = predictor.predict(shrunk, sizes, [context[batch] for context in contexts])
        for row, case, predictions in zip(batch, cases, found, strict=True):
            if predictor.segments:
                case["mask"] = classes.of_data[np.asarray(case["mask"])]
                yield row, case, [classes.of_model[mask] for mask in predictions]
            else:
                yield row, case, [classes.probabilities(chances) for chances in predictions]

    def case_scores(self, case: dict[str, Any], prediction: np.ndarray, distances: bool) -> dict[str, float]:
        names = self.classes.names
        if self.predictor.segments:
            return score_masks(case["mask"], prediction, names, case.get("spacing"), distances=distances)
        return _score_columns(names, prediction)

    def _agreement(self, first: np.ndarray, other: np.ndarray) -> dict[str, float]:
        """Dice between two masks, or whether two sets of probabilities favour the same class."""
        if not self.predictor.segments:
            return {AGREEMENT: float(first.argmax() == other.argmax())}
        scores = score_masks(first, other, self.classes.names, distances=False)
        return {f"{AGREEMENT}:{name.lower()}": scores[f"dice:{name}"] for name in self.classes.names[1:]}

    def _labelled(self, scores: pd.DataFrame) -> pd.DataFrame:
        if self.predictor.segments:
            return scores
        labels = self.classes.of_data[self.rows.select_columns("label").to_pandas()["label"].to_numpy(int)]
        return scores.assign(label=[self.classes.names[index] for index in labels])


def _score_columns(names: Sequence[str], probabilities: np.ndarray) -> dict[str, float]:
    """A classifier's columns for the audit. Of two classes, only the positive one has a score."""
    if len(names) == 2:
        return {"score": float(probabilities[1])}
    return {f"score:{name}": float(chance) for name, chance in zip(names, probabilities, strict=True)}


def validation_score(model: FairModel, processor: FairProcessor, rows: Dataset, args: TrainingArguments) -> float:
    """Mean foreground Dice, or mean one-against-the-rest AUC. The ranks share the rows, and each is counted once."""
    predictor, names = Predictor(model, processor), model.config.class_names
    # Masks may hold classes that the source's training rows lack. They are no class of the model's, like background.
    data_classes = [*names, *[""] * (256 - len(names))] if predictor.segments else rows.features["label"].names
    classes = ClassMap.by_name(names, data_classes, names)
    context = predictor.context(metadata(rows).to_dict("records"))
    (cases,) = Scorer(predictor, rows, classes, Batching.of(args)).scores([context], distances=False)
    if predictor.segments:
        return float(cases[[f"dice:{name}" for name in names[1:]]].to_numpy().mean())
    columns = {names[1]: "score"} if len(names) == 2 else {name: f"score:{name}" for name in names}
    present = set(cases["label"])
    areas = [
        roc_auc_score(cases["label"] == name, cases[column]) for name, column in columns.items() if name in present
    ]
    return float(np.mean(areas))
