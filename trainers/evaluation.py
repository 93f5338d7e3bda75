"""Score a model on labelled rows, a batch at a time. Only each case's numbers are kept."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from sklearn.metrics import roc_auc_score
from transformers import TrainingArguments

from fairdomain_hf.models import SEGMENTATION, FairModel, FairProcessor
from fairdomain_hf.models.processor import resize_image
from fairdomain_hf.reports import WorstCases
from fairdomain_hf.scoring import score_masks


@torch.no_grad()
def score_cases(
    model: FairModel,
    processor: FairProcessor,
    rows: Dataset,
    batch_size: int,
    mask_classes: Sequence[str] | None = None,
    gallery: WorstCases | None = None,
) -> Iterator[dict[str, Any]]:
    """Each row's columns for the audit. A group that the model never saw is passed as unknown.

    `mask_classes` are the data's, which may be more than the model's.
    """
    model.eval()
    names = model.config.class_names
    for columns in rows.iter(batch_size):
        cases = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        pixels = np.stack([resize_image(image, processor.image_size) for image in columns["image"]])
        arrays = {"attribute_ids": processor.attribute_ids(cases, unseen_as_unknown=True)}
        if processor.text_length:
            arrays |= processor.tokenize(processor.prompts_of_rows(cases))
        inputs = {name: torch.from_numpy(array).to(model.device) for name, array in arrays.items()}
        outputs = model(processor.normalise(torch.from_numpy(pixels) / 255).to(model.device), **inputs)
        if model.task != SEGMENTATION:
            for case, chances in zip(cases, outputs.logits.double().softmax(1).tolist(), strict=True):
                by_class = {f"score:{name}": chance for name, chance in zip(names, chances, strict=True)}
                label = rows.features["label"].int2str(case["label"])
                yield {"label": label} | ({"score": chances[1]} if len(names) == 2 else by_class)
            continue
        references = [np.asarray(mask) for mask in columns["mask"]]
        predictions = processor.post_process_semantic_segmentation(outputs, [mask.shape for mask in references])
        for case, reference, predicted in zip(cases, references, predictions, strict=True):
            prediction = predicted.byte().cpu().numpy()
            scores = score_masks(reference, prediction, mask_classes or names, case.get("spacing"))
            if gallery is not None:
                gallery.add(case["file_name"], np.asarray(case["image"]), reference, prediction, scores)
            yield scores


def validation_score(model: FairModel, processor: FairProcessor, rows: Dataset, args: TrainingArguments) -> float:
    """Mean foreground Dice, or mean one-against-the-rest AUC. The ranks share the rows, and each is counted once."""
    share = rows.select(range(args.process_index, len(rows), args.world_size))
    cases = pd.DataFrame(gather_object(list(score_cases(model, processor, share, args.per_device_eval_batch_size))))
    names = model.config.class_names
    if model.task == SEGMENTATION:
        return float(cases[[f"dice:{name}" for name in names[1:]]].to_numpy().mean())
    columns = {names[1]: "score"} if len(names) == 2 else {name: f"score:{name}" for name in names}
    present = set(cases["label"])
    areas = [
        roc_auc_score(cases["label"] == name, cases[column]) for name, column in columns.items() if name in present
    ]
    return float(np.mean(areas))
