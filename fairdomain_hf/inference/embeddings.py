"""A vector for each picture that a model sees, taken from the passes that it makes anyway."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from fairdomain_hf.inference.answers import Answer
from fairdomain_hf.inference.predictor import PreparedCase
from fairdomain_hf.models import FairModel, FairOutput


@dataclass
class Embeddings:
    """What `recorded_embeddings` has gathered so far.

    Attributes:
        passes: an array of (pictures, width) for each pass. A network whose layers are hidden, as in TorchScript, adds
            none.
        last_layer: the layer whose whole input the vectors are, if there is one.
    """

    passes: list[np.ndarray] = field(default_factory=list)
    last_layer: nn.Linear | nn.Conv2d | None = None


@contextmanager
def recorded_embeddings(model: FairModel) -> Iterator[Embeddings]:
    """Record what a classifier's last layer reads, or else the model's pooled features.

    A network that names no features gives the mean of what its last layer reads, over the picture.

    Example:
        with recorded_embeddings(model) as found:
            table = score_cases(model, processor, rows)
        vectors = np.concatenate(found.passes)
    """
    found, latest = Embeddings(), dict[str, Any]()

    def before_layer(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs:
            latest.update(layer=layer, read=inputs[0])

    def after_pass(_: nn.Module, __: Any, outputs: FairOutput) -> None:
        vectors, layer = outputs.pooled, latest.pop("layer", None)
        if layer is not None:
            read = latest.pop("read").detach()
            read = read if isinstance(layer, nn.Linear) else read.movedim(1, -1)
            read = read.reshape(len(outputs.logits), -1, read.shape[-1])
            is_whole = not model.task.logit_axes and read[0].numel() == layer.weight[0].numel() == read.shape[-1]
            found.last_layer = layer if is_whole else None
            if is_whole or vectors is None:
                vectors = read.mean(1)
        if vectors is not None:
            found.passes.append(vectors.detach().float().cpu().numpy())

    with ExitStack() as hooks:
        for name, part in model.named_modules():
            if isinstance(part, nn.Linear | nn.Conv2d | nn.Conv3d) and "lora_" not in name:
                hooks.enter_context(part.register_forward_pre_hook(before_layer))
        hooks.enter_context(model.register_forward_hook(after_pass))
        yield found


def with_embeddings(
    model: FairModel, predicted: Iterable[tuple[PreparedCase, list[Answer]]]
) -> Iterator[tuple[PreparedCase, Answer, np.ndarray]]:
    """What `Predictor.predict` gives under one context, with each case's vector. Only one batch's are held.

    A volume's is the mean of its slices' or patches'. It is empty if the network's layers are hidden.
    """
    waiting = deque[np.ndarray]()
    with recorded_embeddings(model) as found:
        for case, (answer,) in predicted:
            waiting.extend(vector for vectors in found.passes for vector in vectors)
            found.passes.clear()
            count = len(waiting) if case.is_volume else min(len(waiting), 1)  # A volume shares no batch.
            own = [waiting.popleft() for _ in range(count)]
            yield case, answer, np.mean(own, axis=0) if own else np.empty(0, np.float32)
