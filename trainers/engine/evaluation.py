"""`evaluate` and `predict`, with the score of each group beside the loss."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from torch import Tensor
from transformers import EvalPrediction
from transformers.trainer_utils import PredictionOutput, denumpify_detensorize, speed_metrics

from fairdomain_hf.data import describe
from fairdomain_hf.data.selecting import is_labelled, metadata, refuse_absent_attributes
from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.images import IGNORE
from fairdomain_hf.inference.predictor import in_eval_mode
from fairdomain_hf.inference.scorer import Batching, score_cases
from fairdomain_hf.models import FairModel, FairOutput, FairProcessor
from fairdomain_hf.scoring.disclosure import nameable_groups
from fairdomain_hf.scoring.stats.group_scores import group_scores
from fairdomain_hf.tables.groups import Bins, assign_groups, columns_of
from fairdomain_hf.trainers.engine.batches import Pool, Sample
from fairdomain_hf.trainers.engine.inputs import labelled_pool, refuse_shared_patients, rows_for, without_labels
from fairdomain_hf.trainers.engine.patches import pool_of
from fairdomain_hf.trainers.engine.phases import PhasedTrainer


def _labelled(rows: Dataset, model: FairModel) -> np.ndarray:
    column = model.task.label_column
    return is_labelled(rows, column) if column in rows.column_names else np.zeros(len(rows), bool)


class EvaluatingTrainer(PhasedTrainer):
    """Runs the network over whole datasets. The ranks share the rows, and each row is counted once."""

    processor: FairProcessor
    attributes: list[str]
    bins: Bins
    control: Any
    run: Callable[..., FairOutput]
    sample_losses: Callable[[FairOutput, Sample], Tensor]

    def sweep(
        self, pool: Pool, measure: Callable[[Sample], tuple[Tensor, ...]], rows: np.ndarray | None = None
    ) -> Iterator[tuple[Tensor, ...]]:
        """For `refresh`: measure a pool, or these `rows` of it, unaugmented, in chunks that come in order.

        The ranks share the work, and every rank gets all the results. `measure` returns tensors with a row per image.
        """
        count, ranks = self.args.per_device_eval_batch_size, self.args.world_size
        rows = np.arange(len(pool)) if rows is None else rows
        for start in range(0, len(rows), count * ranks):
            # Ranks must pass equal shapes, so the last chunk repeats its last row.
            own = rows.take(start + self.args.process_index * count + np.arange(count), mode="clip")
            with self.accelerator.autocast():
                measured = measure(pool.take(own, self.args.device))
            yield tuple(self.accelerator.gather(part.contiguous())[: len(rows) - start] for part in measured)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Score the labelled rows, and log the result. `metric_for_best_model` may name any of these:

        - `eval_score`: the mean Dice of the foreground classes on each mask's own grid, or the mean AUC.
        - `eval_score/age=60+`: the same for each group of `attributes` that has 5 patients or more.
        - `eval_worst_score`: the lowest of those.
        - `eval_loss`: the supervised loss, and whatever `compute_metrics` returns.
        """
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        if chosen is None:
            raise InputError("There is nothing to evaluate on. Give an eval_dataset.")
        if isinstance(chosen, str | Mapping):
            sets = {chosen: self.eval_dataset[chosen]} if isinstance(chosen, str) else chosen
            each = [self.evaluate(rows, None, f"{metric_key_prefix}_{name}") for name, rows in sets.items()]
            return {name: value for metrics in each for name, value in metrics.items()}
        rows = self.rows_to_score(self.network, chosen)
        metrics = self._scored(rows, metric_key_prefix, keep_outputs=self.compute_metrics is not None).metrics
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """Every row's logits, and if all rows have labels, those and the metrics of `evaluate`.

        A segmenter's logits and masks are at the model's input size, with 255 where a mask is padded or ignored. A 3-D
        network's, and its loss, are those of the patch in the middle of each volume.
        """
        rows = rows_for(self.network, self.processor, test_dataset, "test")
        if _labelled(rows, self.network).all():
            output = self._scored(rows, metric_key_prefix, keep_outputs=True)
        else:
            output = PredictionOutput(self._logits(pool_of(without_labels(rows), self.processor)), None, {})
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, output.metrics)
        return output

    def rows_to_score(self, model: FairModel, data: Any, apart_from: Dataset | None = None) -> Any:
        """The labelled rows of an `eval_dataset`, or of each in a dict. They may share no patient with `apart_from`."""
        if isinstance(data, Mapping):
            return {name: self.rows_to_score(model, rows, apart_from) for name, rows in data.items()}
        rows = rows_for(model, self.processor, data, "validation")
        if not (labelled := _labelled(rows, model)).any():
            raise InputError(f"No row of the eval_dataset has a {model.task.label_column}. Use predict.")
        refuse_absent_attributes(self.attributes, describe(rows).attributes, "The eval_dataset")
        if apart_from is not None:
            refuse_shared_patients(apart_from, rows)
        return rows if labelled.all() else rows.select(np.flatnonzero(labelled))

    def _for_metrics(self, logits: Tensor, labels: Tensor | None) -> Tensor:
        return self.preprocess_logits_for_metrics(logits, labels) if self.preprocess_logits_for_metrics else logits

    @torch.no_grad()
    def _logits(self, pool: Pool) -> np.ndarray:
        self.before_keeping()
        with in_eval_mode(self.network):
            chunks = self.sweep(pool, lambda sample: (self._for_metrics(self.run(sample).logits, None),))
            return np.concatenate([logits.cpu().numpy() for (logits,) in chunks])

    @torch.no_grad()
    def _scored(self, rows: Dataset, prefix: str, keep_outputs: bool) -> PredictionOutput:
        """One pass gives the audit's scores, the loss and what `compute_metrics` takes."""
        began, network, batching = time.time(), self.network, Batching.of(self.args)
        pool, by_row = labelled_pool(rows, network, self.processor), dict[int, Any]()
        in_patches = network.task.reads_patches

        def measure(numbers: np.ndarray, outputs: FairOutput) -> None:
            sample = pool.take(numbers, self.args.device)
            # A mask may hold a class that the training masks lack. To the model it is background.
            is_further = (sample.labels >= max(network.config.num_labels, 2)) & (sample.labels != IGNORE)
            sample.labels = sample.labels.masked_fill(is_further, 0)
            outputs = replace(outputs, logits=network.resized(outputs.logits, sample.pixels))
            parts = [self.sample_losses(outputs, sample)]
            if keep_outputs:
                parts += [self._for_metrics(outputs.logits, sample.labels), sample.labels]
            by_row.update(zip(numbers.tolist(), zip(*(part.cpu().numpy() for part in parts), strict=True), strict=True))

        self.before_keeping()
        cases = score_cases(network, self.processor, rows, batching, on_outputs=None if in_patches else measure)
        for volume in np.reshape(batching.own(len(pool), volumes=True), (-1, 1)) if in_patches else ():
            with in_eval_mode(network):
                measure(volume, self.run(pool.take(volume, self.args.device)))
        losses, *outputs = map(np.stack, zip(*batching.gathered(len(pool), by_row), strict=True))
        metrics = {"loss": losses.mean(), **self._group_metrics(cases)}
        if self.compute_metrics:
            whole = {"compute_result": True} if self.args.batch_eval_metrics else {}
            metrics |= self.compute_metrics(EvalPrediction(*outputs), **whole)
        metrics = {f"{prefix}_{name.removeprefix(f'{prefix}_')}": value for name, value in metrics.items()}
        metrics = denumpify_detensorize(metrics) | speed_metrics(prefix, began, len(rows))
        return PredictionOutput(*(outputs or (None, None)), metrics)

    def _group_metrics(self, cases: pd.DataFrame) -> dict[str, float]:
        scores = group_scores(cases, self._attributes_in(cases), self.bins)
        by_group = {name: scores.groups[attribute].get(group, np.nan) for name, attribute, group in self._logged(cases)}
        return {"score": scores.overall, "worst_score": scores.worst, **by_group}

    def _attributes_in(self, frame: pd.DataFrame) -> list[str]:
        """`predict` needs none of them."""
        return [name for name in self.attributes if set(columns_of([name])) <= set(frame)]

    def _logged(self, frame: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
        """Each logged score's name, attribute and group. Logs travel, so they name no small group."""
        for attribute in self._attributes_in(frame):
            for group in nameable_groups(assign_groups(frame, attribute, self.bins), frame.get("patient_id")):
                yield f"score/{attribute}={group}", attribute, group

    def refuse_unknown_metric(self) -> None:
        """Now, and not at the first evaluation."""
        wanted = (self.args.metric_for_best_model or "").removeprefix("eval_")
        if wanted and not self.compute_metrics and isinstance(self.eval_dataset, Dataset):
            groups = [name for name, _, _ in self._logged(metadata(self.eval_dataset))]
            known = ["score", "worst_score", "loss", *groups]
            if wanted not in known:
                raise InputError(
                    f"--metric-for-best-model is {wanted}. It takes one of: {', '.join(known)}."
                    f"{did_you_mean(wanted, known)}"
                )
