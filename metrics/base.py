"""What the two modules share: gathering cases of any kind, and auditing them."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import datasets
import evaluate
import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.metrics.inputs import audit_cases, by_case, from_logits, reduce_case, to_host
from fairdomain_hf.metrics.masks import needs_distances
from fairdomain_hf.scoring.metrics import class_metrics, structure_metrics
from fairdomain_hf.scoring.stats.results import Record

INPUTS = f"""
Args:
    predictions: for each case a score, a row of scores, a 2-D or 3-D mask of class indices, or any number.
    references: for each case a label, a row of 1 and 0 with one for each finding, or a mask. Leave it out for numbers.
    groups: each case's group. A frame with several columns gives their intersection. Empty, "unknown" and -1 count in
        the overall score only.
    patients (optional): each case's patient id, so that a patient's images are resampled together.
    spacing, nsd_tolerance (optional): for masks, each case's millimetres along its axes, or one number for all; and
        the tolerance of the surface Dice. With either, distances are measured too.
    metric (optional): for labels {", ".join(class_metrics())} (auc by default);
        for masks {", ".join(structure_metrics())} (dice by default); or any name for per-case numbers.
    higher_is_better (optional): for per-case numbers under a name of your own.
    class_name, class_names (optional): the class to score, and the classes' names by index. By default, several
        classes or findings give their mean.
    Other options, such as threshold, positive_label, margin, scaling, resamples and seed, are those of
    fairdomain_hf.audit.
"""
_OPTIONAL = ("patients", "spacing", "nsd_tolerance")
_INPUTS = ("predictions", "references", "groups", *_OPTIONAL)

# `evaluate.combine` drops an input that a module does not declare, and fails on an absent one that it does. So all are
# declared, and the optional ones get a default there. Other modules never see them.
for _method in ("add", "add_batch"):
    _original = getattr(evaluate.CombinedEvaluations, _method)
    setattr(evaluate.CombinedEvaluations, _method, partialmethod(_original, **dict.fromkeys(_OPTIONAL)))


class GroupMetric(evaluate.Metric):
    """Each case is stored as one short JSON text, a mask as its scores, so cases of any kind and size fit."""

    features_of_a_case = datasets.Features(dict.fromkeys(_INPUTS, datasets.Value("string")))

    def add_batch(self, *, predictions: Any, references: Any = None, groups: Any = None, **optional: Any) -> None:
        """Add cases. Masks are reduced to a few numbers at once."""
        self._add({"predictions": predictions, "references": references, "groups": groups, **optional})

    def add(
        self, *, prediction: Any = None, reference: Any = None, group: Any = None, patient: Any = None, **plural: Any
    ) -> None:
        """Add one case."""
        tolerance = plural.pop("nsd_tolerance", None)
        one = {"predictions": prediction, "references": reference, "patients": patient, **plural}
        batch = {"groups": [group]} | {name: [value] for name, value in one.items() if value is not None}
        self._add(batch | {"nsd_tolerance": tolerance})

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> Record | None:
        """Score the cases given here and those added before, and start afresh."""
        batch = {name: options.pop(name, None) for name in ("groups", *_OPTIONAL)}
        if predictions is not None:
            distances = needs_distances(str(options.get("metric")).lower())
            self._add(batch | {"predictions": predictions, "references": references}, distances)
        elif late := [name for name, values in batch.items() if values is not None]:
            raise InputError(f"Pass {late[0]}= along with the cases that it belongs to.")
        if self.writer is None:
            raise InputError("Add at least one case, with predictions= and groups=.")
        # Scored out here: an error inside `evaluate`'s own compute would leave the old cases behind.
        gathered = super().compute()
        if gathered is None:  # not the main process
            return None
        return self._select(audit_cases([json.loads(case) for case in gathered["cases"]], **options))

    def _add(self, given: Record, distances: bool = False) -> None:
        for name in given.keys() - set(_INPUTS):
            raise InputError(f"There is no input {name!r}. The inputs are: {', '.join(_INPUTS)}.")
        if given.get("groups") is None or given.get("predictions") is None:
            raise InputError("Pass predictions= and groups=, with each case's group.")
        tolerance = given.pop("nsd_tolerance", None)
        columns = {name: by_case(name, values) for name, values in given.items() if values is not None}
        if np.isscalar(columns.get("spacing")):
            columns["spacing"] = [columns["spacing"]] * len(columns["groups"])
        if len({len(values) for values in columns.values()}) > 1:
            lengths = ", ".join(f"{len(values)} {name}" for name, values in columns.items())
            raise InputError(f"There must be one of each for every case, but there are {lengths}.")
        distances = distances or tolerance is not None or "spacing" in columns
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        cases = [json.dumps(reduce_case(row, distances, tolerance)) for row in rows]
        super().add_batch(**dict.fromkeys(_INPUTS, [""] * len(cases)) | {"predictions": cases})

    def for_trainer(self, groups: Sequence[Any], patients: Sequence[Any] | None = None, **options: Any) -> Callable:
        """A `compute_metrics` for a stock `Trainer`. `groups` and `patients` follow the evaluation set's order.

        It turns logits into probabilities or masks, and also serves `batch_eval_metrics=True`.
        """
        seen, groups, patients = 0, by_case("groups", groups), by_case("patients", patients)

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

    def _compute(self, predictions: list[str], **_: object) -> Record:
        return {"cases": list(predictions)}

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
