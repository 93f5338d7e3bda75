"""What the two modules share: gathering cases of any kind, and auditing them."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import datasets
import evaluate

from fairdomain_hf.errors import InputError
from fairdomain_hf.metrics.inputs import audit_cases, from_logits, reduce_case, to_host
from fairdomain_hf.scoring.results import Record

INPUTS = """
Args:
    predictions: for each case a score, a row of class scores, a 2-D mask of class indices, or any number.
    references: for each case a label or a 2-D mask. Leave it out for per-case numbers.
    groups: each case's group. Empty, "unknown" and -1 count in the overall score only.
    patients (optional): each case's patient id, so that a patient's images are resampled together.
    metric (optional): "auc" (the default for labels), "sensitivity", "specificity", "calibration_error", "dice" (the
        default for masks), "iou", or any name for per-case numbers.
    class_name, class_names (optional): the class to score, and the classes' names by index. Masks with several
        classes give each case's mean over the foreground classes by default.
    Other options, such as threshold, positive_label, margin, scaling, resamples and seed, are those of
    fairdomain_hf.audit.
"""


class GroupMetric(evaluate.Metric):
    """Each case is stored as one short JSON text, a mask as its pixel counts, so cases of any kind and size fit."""

    features_of_a_case = datasets.Features({"case": datasets.Value("string")})

    def add_batch(self, *, predictions: Any, references: Any = None, groups: Any = None, patients: Any = None) -> None:
        """Add cases. Masks are reduced to pixel counts at once."""
        if groups is None:
            raise InputError("Pass groups=, with each case's group.")
        given = {"predictions": predictions, "references": references, "groups": groups, "patients": patients}
        columns = {name: to_host(values) for name, values in given.items() if values is not None}
        if len({len(values) for values in columns.values()}) > 1:
            lengths = ", ".join(f"{len(values)} {name}" for name, values in columns.items())
            raise InputError(f"There must be one of each for every case, but there are {lengths}.")
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        super().add_batch(case=[json.dumps(reduce_case(row)) for row in rows])

    def add(
        self, *, prediction: Any, reference: Any = None, group: Any = None, patient: Any = None, **plural: Any
    ) -> None:
        """Add one case."""
        one = {"predictions": prediction, "references": reference, "patients": patient, **plural}
        self.add_batch(**{"groups": [group]} | {name: [value] for name, value in one.items() if value is not None})

    def compute(
        self,
        *,
        predictions: Any = None,
        references: Any = None,
        groups: Any = None,
        patients: Any = None,
        **options: Any,
    ) -> Record | None:
        """Score the cases given here and those added before, and start afresh."""
        if predictions is not None:
            self.add_batch(predictions=predictions, references=references, groups=groups, patients=patients)
        if self.writer is None:
            raise InputError("Add at least one case, with predictions= and groups=.")
        # Scored out here: an error inside `evaluate`'s own compute would leave the old cases behind.
        gathered = super().compute()
        if gathered is None:  # not the main process
            return None
        return self._select(audit_cases([json.loads(case) for case in gathered["cases"]], **options))

    def for_trainer(self, groups: Sequence[Any], patients: Sequence[Any] | None = None, **options: Any) -> Callable:
        """A `compute_metrics` for a stock `Trainer`. `groups` and `patients` follow the evaluation set's order.

        It turns logits into probabilities or masks, and also serves `batch_eval_metrics=True`.
        """
        seen = 0

        def compute_metrics(evaluation: Any, compute_result: bool = True) -> dict[str, float]:
            nonlocal seen
            logits, labels = (to_host(_first(each)) for each in (evaluation.predictions, evaluation.label_ids))
            start, end = seen, seen + len(labels)
            seen = 0 if compute_result else end
            if end > len(groups) or (compute_result and end < len(groups)):
                raise InputError(f"There are {len(groups)} groups, but the evaluation set gave {end} cases.")
            ids = None if patients is None else patients[start:end]
            self.add_batch(
                predictions=from_logits(logits, labels), references=labels, groups=groups[start:end], patients=ids
            )
            return dict(_flattened(self.compute(**options) or {})) if compute_result else {}

        return compute_metrics

    def _compute(self, case: list[str]) -> Record:
        return {"cases": list(case)}

    def _select(self, result: Record) -> Record:
        return result


def _flattened(result: Record) -> Iterator[tuple[str, float]]:
    """The numbers, under names that loggers and `metric_for_best_model` accept."""
    name = result.get("metric", "")
    figures = {key: result.get(key) for key in ("equity_scaled", "equity_scaled_if_fair", "gap", "p_value")}
    figures |= {f"group_{group}": each["value"] for group, each in result.get("groups", {}).items()}
    for key, value in {name: result.get("overall"), **{f"{name}_{key}": each for key, each in figures.items()}}.items():
        if value is not None:
            yield key, value


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output
