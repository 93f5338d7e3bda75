"""`transformers.pipeline` for our models, and for a stock classifier with a decision rule.

Any other model still gets transformers' own pipeline class.

The stock classes would drop `attributes` and `text` without a word, clip 16-bit images, and fail on batches.
"""

import base64
import os
import re
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar
from urllib.request import urlopen

import numpy as np
import pandas as pd
from datasets import Column, Dataset
from transformers import PreTrainedModel
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.pipelines.image_classification import ClassificationFunction, ImageClassificationPipeline
from transformers.pipelines.image_segmentation import ImageSegmentationPipeline
from transformers.utils import ModelOutput

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import reading
from fairdomain_hf.inference.answers import Chances
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import FairModel, FairProcessor, present
from fairdomain_hf.models.foreign.stock import rule_of_network
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.scoring.settings import read_fixed_threshold
from fairdomain_hf.tables.rows import rename_columns
from fairdomain_hf.tasks import Task

TOLD = ("attributes", "text")
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{64,}={0,2}\s*")


@dataclass(frozen=True)
class _Paired:
    """An input with its own share of the keywords that were given as lists."""

    item: Any
    keywords: dict[str, Any]


class FairPipeline:
    """An input is an image, or a row with `image`, and optionally `text` and either `attributes` or their columns.

    The keywords `attributes` and `text` hold for every input that has none of its own. Given with a list of inputs,
    they may be lists too.
    """

    stock_class: ClassVar[Any]
    task_name: ClassVar[str]
    model: Any
    image_processor: Any
    _load_video_processor = False  # looking for one would stop to ask whether to run the model's code

    def __new__(cls, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        if model is None or cls.takes(model, kwargs):
            return super().__new__(cls)
        return cls.stock_class(*args, model=model, **kwargs)

    @classmethod
    def takes(cls, model: Any, keywords: dict[str, Any]) -> bool:
        return isinstance(model, FairModel)

    def __init__(self, model: FairModel, **kwargs: Any) -> None:
        if model.task.pipeline != self.task_name:
            raise InputError(f'This model does {model.task}. Use pipeline("{model.task.pipeline}").')
        kwargs.pop("tokenizer", None)  # the processor has its own, and pads by itself
        self.stock_class.__init__(self, model=model, **kwargs)

    def check_model_type(self, supported_models: Any) -> None:
        """transformers' list holds only its own models."""

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """The model with its card, and then the processor, privately unless `private=False`."""
        self.model.push_to_hub(repo_id, **options)
        return self.image_processor.push_to_hub(repo_id, **options)

    def __call__(self, inputs: Any = None, **kwargs: Any) -> Any:
        inputs = kwargs.pop("images", inputs)
        inputs = list(inputs) if isinstance(inputs, tuple) else inputs
        inputs = (row for row in inputs) if isinstance(inputs, Dataset | Column) else inputs
        lists = {name: kwargs.pop(name) for name in TOLD if isinstance(kwargs.get(name), list | tuple)}
        for name, values in lists.items():
            if not isinstance(inputs, list) or len(values) != len(inputs):
                raise InputError(f"There is {name} for {len(values)} images. Give a list of as many images.")
        if lists:
            inputs = [_Paired(item, {name: lists[name][row] for name in lists}) for row, item in enumerate(inputs)]
        return self.stock_class.__call__(self, inputs, **kwargs)

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        told = {name: kwargs.pop(name) for name in TOLD if name in kwargs}
        preprocess, forward, postprocess = self.stock_class._sanitize_parameters(self, **kwargs)
        preprocess.pop("subtask", None)
        return preprocess | told, forward, postprocess

    def preprocess(self, item: Any, timeout: float | None = None, **told: Any) -> Any:
        if isinstance(item, _Paired):
            item, told = item.item, told | item.keywords
        attributes, text = told.get("attributes"), told.get("text")
        if not isinstance(attributes, Mapping | None):
            raise InputError(f'attributes is {attributes!r}. Give each value its name, as in {{"race": "Black"}}.')
        if isinstance(item, Mapping):
            if "image" not in item:
                raise InputError(f"A row needs an `image`. This one has: {', '.join(map(str, item))}.")
            columns = {name: value for name, value in item.items() if name not in ("image", *TOLD)}
            attributes = {**(attributes or {}), **columns, **(item.get("attributes") or {})}
            item, text = item["image"], _prompt(item.get("text")) or text
        image = _read(item, timeout, self.image_processor)
        inputs = self.image_processor(images=[image], attributes=[attributes], text=[_prompt(text)])
        return {**inputs, "target_size": [image.shape[:2]], "patient": [attributes or {}]}

    def _forward(self, inputs: dict[str, Any]) -> ModelOutput:
        passed_on = {name: inputs.pop(name) for name in ("target_size", "patient")}
        logits = Predictor(self.model, self.image_processor).run(inputs).logits
        return ModelOutput({"logits": logits, **passed_on})


class FairSegmentationPipeline(FairPipeline, ImageSegmentationPipeline):
    stock_class = ImageSegmentationPipeline
    task_name = "image-segmentation"


class FairClassificationPipeline(FairPipeline, ImageClassificationPipeline):
    """Under a decision rule, the classes that it calls come first, and each class also has `called` and `probability`.

    The keywords `threshold` and `positive_label` are those of `predict`.
    """

    stock_class = ImageClassificationPipeline
    task_name = "image-classification"

    @classmethod
    def takes(cls, model: Any, keywords: dict[str, Any]) -> bool:
        if isinstance(model, FairModel) or keywords.get("threshold") is not None:
            return True
        return isinstance(model, PreTrainedModel) and rule_of_network(model) is not None

    def __init__(self, model: Any, **kwargs: Any) -> None:
        if not isinstance(model, FairModel):
            model, kwargs["image_processor"] = present(model, kwargs.get("image_processor"))
        super().__init__(model, **kwargs)

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        deciding = {name: kwargs.pop(name, None) for name in ("threshold", "positive_label")}
        if deciding["threshold"] is not None:
            deciding["threshold"] = read_fixed_threshold(deciding["threshold"])
        preprocess, forward, postprocess = super()._sanitize_parameters(**kwargs)
        return preprocess, forward, postprocess | {name: each for name, each in deciding.items() if each is not None}

    def postprocess(self, outputs: Any, top_k: int | None = None, **options: Any) -> Any:
        usual = self.model.task.top_k(self.model.config.num_labels)
        deciding = {name: options.pop(name, None) for name in ("threshold", "positive_label")}
        predictor = Predictor(self.model, self.image_processor, **deciding)
        if options.get("function_to_apply") is None and predictor.rule:
            return _decided(predictor.rule, self.model.task, outputs)[: top_k or usual]
        if options.get("function_to_apply") is None:
            options["function_to_apply"] = ClassificationFunction.NONE
            outputs = {"logits": self.model.task.probabilities(outputs["logits"].float())}
        return super().postprocess(outputs, top_k=top_k or usual, **options)


def _decided(rule: DecisionRule, task: Task, outputs: Any) -> list[dict[str, Any]]:
    (patient,) = outputs["patient"]
    row = rename_columns(pd.DataFrame([patient], [0]), None) if rule.attribute else pd.DataFrame(index=[0])
    if rule.attribute and not set(rule.columns) <= set(row.columns):  # else its group is merely unknown
        for note in rule.unread_groups(row):
            warnings.warn(note, stacklevel=2)
    scores = task.probabilities(outputs["logits"].double())[0].numpy()
    answer = Chances(scores, task).under(rule, rule.thresholds(row)[0])
    found = [
        {"label": name, "score": float(score), "probability": float(probability), "called": bool(called)}
        for name, score, probability, called in zip(
            rule.classes, scores, answer.probabilities, answer.is_called, strict=True
        )
    ]
    return sorted(found, key=lambda each: (each["called"], each["probability"]), reverse=True)


def register_pipelines() -> None:
    """A task that another package has taken over is left to it."""
    for pipeline in (FairSegmentationPipeline, FairClassificationPipeline):
        task, stock = PIPELINE_REGISTRY.supported_tasks[pipeline.task_name], pipeline.stock_class
        if task["impl"] in (stock, f"{stock.__module__}.{stock.__name__}"):
            task["impl"] = pipeline


def _prompt(text: Any) -> str | None:
    """Blank text is missing text, as in a table."""
    return text if isinstance(text, str) and text.strip() else None


def _read(image: Any, timeout: float | None, processor: FairProcessor) -> np.ndarray:
    """URLs and base64 are taken as in any pipeline, and then read as a file is, at their full depth."""
    if not isinstance(image, str) or os.path.exists(image):
        return processor.read(image)
    if image.startswith(("http://", "https://", "data:")):
        with reading("The image's URL"), urlopen(image, timeout=timeout) as response:
            content = response.read()
    elif _BASE64.fullmatch(image):
        with reading("The base64 image"):
            content = base64.b64decode(image)
    else:
        return processor.read(image)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "received-image").write_bytes(content)
        return processor.read(path)


register_pipelines()
