"""The one way from images to predictions. Pipelines, commands, audits and validation all come through here."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fairdomain_hf.data.facts import DatasetFacts
from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.images import DEFAULT_SCALING, IGNORE
from fairdomain_hf.images.input_rule import FORMAT_2_SCALING, InputRule, with_window
from fairdomain_hf.inference.answers import ANSWERS, Answer, Mask, stays_on_device
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.familiarity import appearance, is_unfamiliar, summaries_of
from fairdomain_hf.inference.patches import PreparedVolume, predict_volume
from fairdomain_hf.inference.tuning import tune
from fairdomain_hf.models import FairModel, FairProcessor, present
from fairdomain_hf.models.architectures.prompted import ExtraPrompts
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.foreign.base import ForeignModel
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.precision import keep_freed_memory, without_tf32
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.scoring.settings import Threshold
from fairdomain_hf.tasks import class_key

MAX_THREADS = 4
WORTH_TUNING = 100  # pictures

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """What a model is told besides the pixels, with a row per image. A model that reads no text has no `prompts`.

    Under a decision rule, `thresholds` has each image's for each class.
    """

    attribute_ids: np.ndarray
    prompts: list[str]
    without_dafn: bool = False
    thresholds: np.ndarray | None = None

    def __getitem__(self, rows: Sequence[int]) -> Self:
        prompts = [self.prompts[row] for row in rows] if self.prompts else []
        thresholds = None if self.thresholds is None else self.thresholds[list(rows)]
        return replace(self, attribute_ids=self.attribute_ids[list(rows)], prompts=prompts, thresholds=thresholds)

    def differs_from(self, other: "Context") -> np.ndarray:
        """For each image, whether the model is told anything else."""
        differs = (self.attribute_ids != other.attribute_ids).any(axis=1) | (self.without_dafn != other.without_dafn)
        if self.thresholds is not None and other.thresholds is not None:
            differs |= ~np.isclose(self.thresholds, other.thresholds, rtol=0, atol=0, equal_nan=True).all(axis=1)
        if self.prompts:
            differs |= np.array([ours != theirs for ours, theirs in zip(self.prompts, other.prompts, strict=True)])
        return differs

    def encodes_like(self, other: "Context") -> bool:
        """Whether the two differ in nothing but their prompts."""
        return self.without_dafn == other.without_dafn and np.array_equal(self.attribute_ids, other.attribute_ids)


@dataclass(frozen=True)
class PreparedCase:
    """One case as the model takes it.

    Attributes:
        row: its place in the contexts.
        pixels: its picture, or each slice of a volume, at the model's size. A 3-D network has a `PreparedVolume`.
        size: the height and width that it had.
        signs: its columns that follow from the image alone.
        kept: whatever the caller needs again with the answer.
    """

    row: int
    pixels: Any
    size: tuple[int, int]
    is_volume: bool
    signs: dict[str, int]
    kept: Any = None


@dataclass(frozen=True)
class Predictor:
    """A model with its processor.

    Attributes:
        is_own: whether the model was loaded for this predictor alone, which may then change it.
        on_outputs: called with the outputs of each pass, for whoever needs more than the answers.
        threshold: a `--threshold` that was read. By default the model's own decision rule holds.
        positive_label: which of two classes a number concerns, and a rule where neither it nor the model says.
    """

    model: FairModel
    processor: FairProcessor
    is_own: bool = False
    on_outputs: Callable[[FairOutput], None] | None = None
    threshold: Threshold = None
    positive_label: str | None = None

    @classmethod
    def load(
        cls,
        model: Any,
        device: str | torch.device | None = None,
        processor: Any = None,
        window: str | None = None,
        grey_scaling: str | None = None,
    ) -> Self:
        """From a run, a folder, a Hub id or an object. Unless a device is named, an object stays where it is.

        `window` and `grey_scaling` are for a model that has no input rule of its own.
        """
        stored = isinstance(model, str | Path)
        place = usable_device(device) if stored or device else None
        network, processor = present(model, processor)
        if network.task.logit_axes and len(network.config.class_names) > IGNORE:
            raise InputError(f"This model draws {len(network.config.class_names)} classes. The most is {IGNORE}.")
        if window or grey_scaling:
            processor = _with_rule(network, processor, with_window(grey_scaling or DEFAULT_SCALING, window))
        return cls(network if place is None else network.to(place), processor, stored)

    @cached_property
    def class_names(self) -> list[str]:
        """Each names a column, so one that repeats, as ImageNet's `crane` does, is numbered."""
        names, seen = [], Counter[str]()
        for name in self.model.config.class_names:
            seen[key := name.strip().lower()] += 1
            names.append(name if seen[key] == 1 else f"{name} ({seen[key]})")
        return names

    @cached_property
    def rule(self) -> DecisionRule | None:
        """The decision rule in force, with an entry for each of `class_names`."""
        task, rule = self.model.task, self.model.decision_rule if self.threshold is None else self.threshold
        if not rule:
            return None
        if task.logit_axes:
            raise InputError(f"A decision rule and --threshold are for a classifier, and this model {task.activity}.")
        if isinstance(rule, dict):
            rule, positive = (
                DecisionRule.at(rule[""], task, self.class_names),
                self._named_positive(self.positive_label),
            )
        else:  # a saved rule means the same whichever class a report takes for the positive one
            positive = self._named_positive(None) or self._named_positive(self.positive_label)
        return rule.for_model(task, self.class_names, positive)

    def positive_class(self, stated: str | None = None) -> str | None:
        """Of a classifier's two classes, the one that is looked for. None if nothing says which that is."""
        if (named := self._named_positive(stated)) or not self.model.task.needs_positive(self.class_names):
            return named
        decided = self.rule.classes.items() if self.rule else ()
        return next((name for name, each in decided if each.threshold is not None), None)

    def _named_positive(self, stated: str | None) -> str | None:
        task, names = self.model.task, self.class_names
        if stated is not None and class_key(task.positive_among(names, stated) or "") != class_key(stated):
            raise InputError(
                f"--positive-label {stated} must be one of two classes. The model has {listed(names, 10)}."
            )
        return task.positive_among(names, stated or self.model.config.positive_label) or self._last_if_ours()

    def _last_if_ours(self) -> str | None:
        """Training puts the positive class last in our own architectures, and did so before it recorded that."""
        is_ours = not isinstance(self.model, ForeignModel)
        return self.class_names[-1] if is_ours and self.model.task.needs_positive(self.class_names) else None

    def in_order(self, classes: ClassMap, facts: DatasetFacts | None = None) -> ClassMap:
        """With the positive class last, which is the data's where that names one. Without data, any order will do."""
        if not self.model.task.needs_positive(classes.names):
            return classes
        own = self.positive_class()
        in_data = facts.label_classes.index(facts.positive_label) if facts and facts.positive_label else None
        if own is None and facts is None:
            return classes
        return classes.with_positive(in_data, None if own is None else self.class_names.index(own))

    @property
    def numbered_classes(self) -> list[str] | None:
        """What the plain numbers of a dataset in memory stand for: the network's own logits.

        None for masks where the network's background is not 0, since theirs may be either.
        """
        config = self.model.config
        order = getattr(config, "logit_order", None)
        if order is None or order[0] is None:
            return self.class_names
        if self.model.task.logit_axes and order != sorted(order):
            return None
        return [name for _, name in sorted(zip(order, self.class_names, strict=True))]

    @property
    def batch_size(self) -> int:
        """Twice training's, since nothing is kept for gradients. A CPU lays the weights out anew for each batch."""
        return 2 * self.model.task.batch_size(self.processor.image_size)

    def prepare_for(self, pictures: int) -> None:
        """Tune a CPU for a long job. Another's architecture is left to compute exactly what it does elsewhere."""
        if pictures >= WORTH_TUNING and self.model.device.type == "cpu" and not self.model.task.reads_patches:
            keep_freed_memory(self.model.device)
            if self.is_own and not isinstance(self.model, ForeignModel) and self.model.dtype == torch.float32:
                tune(self.model)

    def context(self, rows: Sequence[Mapping[str, Any]]) -> Context:
        """From a table's rows. A column that is absent, and a group that the model never saw, are unknown."""
        processor = self.processor
        prompts = processor.prompts_of_rows(rows) if processor.text_length else []
        thresholds = self.rule.thresholds(pd.DataFrame(rows, range(len(rows)))) if self.rule else None
        return Context(processor.attribute_ids_of_rows(rows), prompts, thresholds=thresholds)

    def shrink(self, row: int, image: Any, is_volume: bool, kept: Any = None) -> PreparedCase:
        """From an 8-bit picture, or the stack of a volume's slices, or for a 3-D network its `Voxels`."""
        pictures, summaries = image if is_volume else image[None], summaries_of(self.model)
        signs = {"unfamiliar": int(is_unfamiliar(summaries, appearance(pictures)))} if summaries else {}
        if self.model.task.reads_patches:
            volume = PreparedVolume.of(image, self.processor.voxel_rule)
            return PreparedCase(row, volume, pictures[0].shape, True, signs, kept)
        pixels = [self.processor.shrink(picture) for picture in pictures]
        return PreparedCase(row, pixels, (pictures.shape[1], pictures.shape[2]), is_volume, signs, kept)

    def predict(
        self, cases: Iterable[PreparedCase], contexts: Sequence[Context], batch_size: int
    ) -> Iterator[tuple[PreparedCase, list[Answer]]]:
        """Each case, with its answer under each context. A batch holds pictures of one shape, or of one volume."""
        task, found = self.model.task, []
        if task.reads_patches:  # It reads no attribute and no text, so all contexts are alike.
            for case in cases:
                yield case, [self._in_patches(case.pixels)] * len(contexts)
            return
        kind: Any = ANSWERS[task.answer]
        pictures = ((case, pixels) for case in cases for pixels in case.pixels)
        for _, alike in groupby(pictures, lambda each: (each[1].shape, each[0].row if each[0].is_volume else None)):
            while batch := list(islice(alike, batch_size)):
                owners, pixels = zip(*batch, strict=True)
                rows = [case.row for case in owners]
                logits = self._under_each(np.stack(pixels), [context[rows] for context in contexts])
                for place, case in enumerate(owners):
                    answers = [kind.of(each[place], case.size, task, self.processor) for each in logits]
                    if self.rule:
                        pairs: Any = zip(answers, contexts, strict=True)
                        answers = [each.under(self.rule, context.thresholds[case.row]) for each, context in pairs]
                    found.append(answers)
                    if len(found) == len(case.pixels):
                        yield case, list(map(Mask.of_volume, zip(*found, strict=True))) if case.is_volume else found[0]
                        found = []

    @torch.no_grad()
    def run(self, inputs: Mapping[str, Tensor], **keywords: Any) -> FairOutput:
        """The model's outputs for the processor's."""
        moved = {name: tensor.to(self.model.device) for name, tensor in inputs.items()}
        try:
            with in_eval_mode(self.model) as model, without_tf32():
                outputs = model(moved.pop("pixel_values").to(model.dtype), **moved, **keywords, full_size=False)
        except RuntimeError as error:
            if self.model.device.type != "mps" or not (self.is_own and isinstance(self.model, ForeignModel)):
                raise
            # Such as UperNet, which pools at uneven sizes.
            logger.warning("Apple's MPS cannot run this model (%s), so it runs on the CPU.", error)
            self.model.cpu()
            return self.run(inputs, **keywords)
        if not torch.stack(outputs.logits.aminmax()).isfinite().all():  # they would pass for an empty mask
            raise InputError("The model's outputs are not finite. Its weights are damaged, or it needs float32.")
        if self.on_outputs:
            self.on_outputs(outputs)
        return outputs

    def _in_patches(self, volume: PreparedVolume) -> Mask:
        def network(patches: Tensor) -> Tensor:
            return self.run({"pixel_values": patches}).logits

        return predict_volume(volume, self.processor.voxel_rule, network, self.model.device)

    def _under_each(self, pixels: np.ndarray, contexts: Sequence[Context]) -> list[Tensor]:
        device = self.model.device  # Bytes cross to it, which are a quarter of the floats.
        pixel_values, first = self.processor.normalise(torch.from_numpy(pixels).to(device) / 255), contexts[0]
        found: dict[int, Tensor] = {}
        reworded = [place for place in range(1, len(contexts)) if first.prompts and contexts[place].encodes_like(first)]
        for places in [[0, *reworded], *([place] for place in range(1, len(contexts)) if place not in reworded)]:
            found |= dict(zip(places, self._logits(pixel_values, [contexts[place] for place in places]), strict=True))
        stays = self.model.task.logit_axes and stays_on_device(found[0])
        return [found[place].float() if stays else found[place].float().cpu() for place in range(len(contexts))]

    def _logits(self, pixel_values: Tensor, contexts: Sequence[Context]) -> list[Tensor]:
        """Under contexts that differ only in their prompts, and so share one encoding of the images."""
        first, *others = contexts
        inputs = {"pixel_values": pixel_values, "attribute_ids": torch.from_numpy(first.attribute_ids)}
        count, keywords = len(pixel_values), {}
        if first.prompts:
            inputs |= self._tokens(first.prompts)
        if others:
            tokens = self._tokens([prompt for context in others for prompt in context.prompts])
            images = torch.arange(count, device=self.model.device).repeat(len(others))
            keywords["extra_prompts"] = ExtraPrompts(**tokens, images=images)
        with _dafn_switched_off(self.model.config, first.without_dafn):
            outputs = self.run(inputs, **keywords)
        return [outputs.logits, *(outputs.extra_logits.split(count) if others else [])]

    def _tokens(self, prompts: Sequence[str]) -> dict[str, Tensor]:
        arrays = self.processor.tokenize(prompts)
        return {name: torch.from_numpy(array).to(self.model.device) for name, array in arrays.items()}


def _with_rule(model: FairModel, processor: FairProcessor, scaling: str) -> FairProcessor:
    own, wanted = InputRule.named(processor.grey_scaling), InputRule.named(scaling)
    if own == wanted or (own.window and own.window == wanted.window):
        return processor
    elsewhere = isinstance(model, ForeignModel) and not model.config.training_images
    if own.kind != DEFAULT_SCALING and not (elsewhere and own.kind == FORMAT_2_SCALING):  # which was the default
        raise InputError(f"The model was trained with the grey scaling {own}. Leave --window and --grey-scaling out.")
    if not elsewhere:
        logger.warning("This model was trained on pictures. Check that %s makes your scans look like those.", wanted)
    return processor.replace(grey_scaling=str(wanted))


def usable_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        return torch.device(name)
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"--device {name} cannot be used here. Leave it out, or write cpu, cuda:1 or mps.") from None


def reading_threads(are_volumes: bool) -> int:
    """As many as torch may use. Volumes are too large to hold several."""
    return 1 if are_volumes else min(torch.get_num_threads(), MAX_THREADS)


@contextmanager
def in_eval_mode(model: FairModel) -> Iterator[FairModel]:
    """Each part gets its own mode back, since a model in training may have frozen some."""
    training = [part for part in model.modules() if part.training]
    try:
        yield model.eval() if training else model
    finally:
        for part in training:
            part.training = True


@contextmanager
def _dafn_switched_off(config: FairConfig, off: bool) -> Iterator[None]:
    was = config.use_dafn
    config.use_dafn = was and not off
    try:
        yield
    finally:
        config.use_dafn = was
