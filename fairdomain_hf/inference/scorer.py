"""Score a model on a dataset's rows, a batch at a time. Only each case's numbers are kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from accelerate.utils import gather_object
from datasets import Dataset
from tqdm.auto import tqdm

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.data.facts import SLICE_COLUMNS
from fairdomain_hf.data.volumes import voxels_of
from fairdomain_hf.inference.answers import Answer, Mask
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.labels import LABELS
from fairdomain_hf.inference.prediction.saving import result_columns
from fairdomain_hf.inference.predictor import Context, Predictor, PreparedCase, reading_threads
from fairdomain_hf.models import FairModel, FairOutput, FairProcessor
from fairdomain_hf.scoring.cases.masks import score_masks
from fairdomain_hf.threads import in_threads

if TYPE_CHECKING:
    from transformers import TrainingArguments

AGREEMENT = "agreement_with_usual"
OnCase = Callable[[PreparedCase, Answer], None]


@dataclass(frozen=True)
class Batching:
    """Processes take whole batches in turn, so each batch, and so each score, is what one process would get."""

    size: int
    rank: int = 0
    processes: int = 1
    quiet: bool = True

    @classmethod
    def of(cls, args: "TrainingArguments", quiet: bool = True) -> "Batching":
        return cls(args.per_device_eval_batch_size, args.process_index, args.world_size, quiet)

    def own(self, count: int, volumes: bool = False) -> list[int]:
        """This process's cases. A volume fills batches of its own."""
        return [case for case in range(count) if case // (1 if volumes else self.size) % self.processes == self.rank]

    def gathered(self, count: int, found: dict[int, Any]) -> list[Any]:
        """What all processes found, in the order of the cases. All of them must call it."""
        if self.processes > 1:
            found = {case: value for share in gather_object([found]) for case, value in share.items()}
        return [found[case] for case in range(count)]


@dataclass(frozen=True)
class Scorer:
    """A model, cases with or without labels, and how their classes correspond."""

    predictor: Predictor
    cases: Cases
    classes: ClassMap
    batching: Batching
    nsd_tolerance: float | None = None

    def scores(
        self, contexts: Sequence[Context], distances: bool = True, on_case: OnCase | None = None
    ) -> list[pd.DataFrame]:
        """The cases with their scores, under each context. All processes must call it, and all get all cases.

        The frames after the first also say how far each answer agrees with the first context's.
        """
        self.predictor.prepare_for(len(self.cases.rows))
        changed, found = [context.differs_from(contexts[0]) for context in contexts], {}
        for case, (usual, *others) in self.answers(self.own_cases(), contexts):
            if on_case is not None:
                on_case(case, usual)
            found[case.row] = [first := self.case_scores(case, usual, distances)]
            for answer, differs in zip(others, changed[1:], strict=True):
                scores = self.case_scores(case, answer, distances) if differs[case.row] else first
                found[case.row].append(scores | self._agreement(usual, answer))
        frame = self.cases.frame
        unwanted = ["label", "spacing", *result_columns(frame)]
        if self.cases.are_volumes:
            unwanted += SLICE_COLUMNS
        labels = LABELS[self.predictor.model.task].columns(self.cases, self.classes)
        known = frame.drop(columns=unwanted, errors="ignore").assign(**labels)
        by_context = zip(*self.batching.gathered(len(frame), found), strict=True)
        tables = (pd.DataFrame(list(scores), dtype=float) for scores in by_context)
        return [known.drop(columns=table.columns, errors="ignore").join(table) for table in tables]

    def own_cases(self) -> list[int]:
        return self.batching.own(len(self.cases), self.cases.are_volumes)

    def answers(
        self, chosen: Sequence[int], contexts: Sequence[Context]
    ) -> Iterator[tuple[PreparedCase, list[Answer]]]:
        """Each case with its answers. Those, and the reference mask that it keeps, are in the scored classes."""
        predictor, cases, batching = self.predictor, self.cases, self.batching

        def read(case: int) -> PreparedCase:
            reference = LABELS[predictor.model.task].reference(cases, case, self.classes)
            reads_patches = predictor.model.task.reads_patches
            image = voxels_of(cases.rows, cases.rows_of(case).start) if reads_patches else cases.image(case)
            return predictor.shrink(case, image, cases.are_volumes, reference)

        shown = tqdm(chosen, "Scoring", leave=False, disable=batching.quiet or batching.rank > 0 or None)
        prepared = in_threads(read, shown, reading_threads(cases.are_volumes))
        for case, answers in predictor.predict(prepared, contexts, batching.size):
            yield case, [answer.mapped(self.classes) for answer in answers]

    def case_scores(self, case: PreparedCase, answer: Answer, distances: bool) -> dict[str, float]:
        names = self.classes.names
        scores = answer.columns(names) | case.signs
        if case.kept is None:
            return {f"dice:{name}": np.nan for name in names[1:] if isinstance(answer, Mask)} | scores
        spacing, tolerance = self.cases.spacing(case.row), self.nsd_tolerance
        return (
            score_masks(case.kept, answer.values, names, spacing, distances=distances, nsd_tolerance=tolerance) | scores
        )

    def _agreement(self, first: Any, other: Any) -> dict[str, float]:
        """Dice between two masks, or whether two sets of probabilities give the same answer."""
        if not isinstance(first, Mask):
            return {AGREEMENT: float(first.called() == other.called())}
        scores = score_masks(first.values, other.values, self.classes.names, distances=False)
        return {f"{AGREEMENT}:{name.lower()}": scores[f"dice:{name}"] for name in self.classes.names[1:]}


def score_cases(
    model: FairModel,
    processor: FairProcessor,
    rows: Dataset,
    batching: Batching | None = None,
    distances: bool = False,
    on_outputs: Callable[[np.ndarray, FairOutput], None] | None = None,
    on_case: OnCase | None = None,
) -> pd.DataFrame:
    """A table for `audit`, with a row for each image or volume. The rows' classes are the model's.

    Args:
        model, processor: as `present` gives them.
        rows: a split from `load_dataset` or `as_rows`. A row without a label gets the columns that need none.
        batching: the batch size, and the processes that share the rows.
        distances: whether to measure the distances between borders too, which takes longer.
        on_outputs: called with the row numbers and the network's outputs of each of this process's batches.
        on_case: called with each of this process's cases and its answer.
    """
    scorer = _scorer(Predictor(model, processor), rows, batching)
    if on_outputs is not None:
        own_rows = chain.from_iterable(map(scorer.cases.rows_of, scorer.own_cases()))

        def with_rows(outputs: FairOutput) -> None:
            on_outputs(np.fromiter(own_rows, int, len(outputs.logits)), outputs)

        scorer = replace(scorer, predictor=replace(scorer.predictor, on_outputs=with_rows))
    return scorer.scores([scorer.predictor.context(scorer.cases.frame.to_dict("records"))], distances, on_case)[0]


def _scorer(predictor: Predictor, rows: Dataset, batching: Batching | None) -> Scorer:
    labels, names = LABELS[predictor.model.task], predictor.class_names
    classes = predictor.in_order(labels.by_name(labels.names_in(rows, names), names))
    return Scorer(predictor, Cases(rows), classes, batching or Batching(predictor.batch_size))
