"""`fairdomain export`: a model as one ONNX file, which runs without torch."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairdomain_hf import __version__
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_folder, write_folder
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.settings import refuse_model_folder
from fairdomain_hf.scoring.cases.decision import decisions
from fairdomain_hf.scoring.settings import read_fixed_threshold
from fairdomain_hf.tables.flags import parse_window

ONNX_FILE, FORMAT_VERSION, OPSET = "model.onnx", 1, 18
MAX_BYTES = 2**31 - 2**26  # what one ONNX file can hold, less room for the graph
TOLERANCE = 1e-3  # as a share of the largest logit
_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)


class Deployed(nn.Module):
    """From 8-bit pixels at the model's size to its logits, its mask or probabilities, and any rule's decisions.

    A 3-D network takes patches in float32, which its input rule has prepared.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.model, self.normalise, self.rule = predictor.model, predictor.processor.normalise, predictor.rule
        self.output_names = ["logits", self.model.task.answer, *(["decisions"] if self.rule else [])]
        if self.rule:  # a row for the unknown, and then one for each group
            classes, groups = self.rule.classes.values(), ["", *self.rule.groups]
            table = [[each.by_group.get(group, each.threshold) for each in classes] for group in groups]
            self.register_buffer("thresholds", torch.from_numpy(np.array(table, float)))

    def forward(
        self, image: Tensor, attribute_ids: Tensor | None = None, decision_group: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        task = self.model.task
        if task.reads_patches:
            logits = self.model(image).logits
            return logits, logits.argmax(1).to(torch.uint8)
        logits = self.model(self.normalise(image.float() / 255), attribute_ids, full_size=False).logits
        if task.logit_axes:
            return logits, F.interpolate(logits, image.shape[2:], mode="bilinear").argmax(1).to(torch.uint8)
        if not self.rule:
            return logits, task.probabilities(logits)
        scores = task.probabilities(logits.double())  # as in `predict`, since a threshold may lie very near 1
        probabilities = self.rule.recalibrated(scores, torch)
        thresholds = self.get_buffer("thresholds")[0 if decision_group is None else decision_group]
        return logits, probabilities.float(), decisions(scores, thresholds, probabilities, task.classes_compete, torch)


def export_model(
    model: Any,
    output_dir: str | Path,
    processor: Any = None,
    *,
    window: Any = None,
    grey_scaling: str | None = None,
    threshold: Any = None,
    positive_label: str | None = None,
) -> Path:
    """Write `model.onnx`, once ONNX Runtime is seen to give torch's outputs from it. Returns the file.

    Args:
        model: a run's folder, a model's folder, a Hub id, a model object, or a module from `wrap`.
        output_dir: a new folder.
        processor: the image processor of a model object that was not loaded from a folder that holds one.
        window, grey_scaling: for a model that stores no input rule, what `predict` was given.
        threshold, positive_label: as for `predict`. By default a classifier's own decision rule goes into the graph.

    Example:
        >>> export_model("runs/first", "onnx")
    """
    folder = Path(output_dir).expanduser()
    if lacking := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"Exporting needs the [onnx] extra. Run: pip install {' '.join(lacking)}")
    refuse_model_folder(folder, model)
    check_folder(folder)
    device = "cpu" if isinstance(model, str | Path) else None
    window = None if window is None else parse_window(window)
    threshold = None if threshold is None else read_fixed_threshold(threshold)
    predictor = Predictor.load(model, device, processor, window, grey_scaling)
    predictor = _exportable(replace(predictor, threshold=threshold, positive_label=positive_label))
    deployed = Deployed(predictor).eval()
    content = _converted(deployed, predictor)
    difference = _checked(content, deployed, predictor)
    with write_folder(folder) as stage:
        (stage / ONNX_FILE).write_bytes(content)
    print(f"Exported {folder / ONNX_FILE}. In ONNX Runtime its logits are within {difference:.0e} of torch's.")
    return folder / ONNX_FILE


def _exportable(predictor: Predictor) -> Predictor:
    """A copy in float32 on the CPU, so that a caller's object stays as it is."""
    if predictor.processor.text_length:
        raise InputError("A model that reads text cannot be exported. Run it with `fairdomain predict`.")
    if predictor.processor.shape is None:
        raise InputError(
            "This model's processor gives each image a shape of its own, and an export needs one. Give the processor "
            "a height and a width, or a centre crop."
        )
    if 4 * sum(weight.numel() for weight in predictor.model.parameters()) > MAX_BYTES:
        raise InputError("This model's weights are past the 2 GB that one ONNX file can hold.")
    return replace(predictor, model=copy.deepcopy(predictor.model).to("cpu", torch.float32), is_own=False)


def _example(predictor: Predictor, count: int) -> dict[str, Tensor]:
    """Blotches with noise on them, for patients of all groups and of none. No patient's image is needed."""
    generator, processor = torch.Generator().manual_seed(count), predictor.processor
    if rule := processor.voxel_rule:
        return {"image": torch.rand(count, rule.channels, *rule.patch, generator=generator)}
    blotches = F.interpolate(torch.rand(count, 3, 6, 6, generator=generator), processor.shape, mode="bilinear")
    inputs = {"image": (225 * blotches + 30 * torch.rand(blotches.shape, generator=generator)).to(torch.uint8)}
    if sizes := [len(groups) + 1 for groups in processor.attribute_groups.values()]:
        inputs["attribute_ids"] = torch.stack([torch.arange(count) % size for size in sizes], 1)
    if predictor.rule and predictor.rule.groups:
        inputs["decision_group"] = torch.arange(count) % (len(predictor.rule.groups) + 1)
    return inputs


def _converted(deployed: Deployed, predictor: Predictor) -> bytes:
    inputs, batch = _example(predictor, _TRACED_BATCH), torch.export.Dim("batch")
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                deployed,
                kwargs=inputs,
                input_names=list(inputs),
                output_names=deployed.output_names,
                dynamic_shapes={name: {0: batch} for name in inputs},
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"ONNX cannot express this model ({reason}). Nothing was written.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update({key: json.dumps(value) for key, value in _metadata(predictor).items()})
    return program.model_proto.SerializeToString()


def _metadata(predictor: Predictor) -> dict[str, Any]:
    processor, rule = predictor.processor, predictor.rule
    reads = {"attribute": rule.attribute, "groups": rule.groups, "bins": rule.bins} if rule and rule.groups else None
    return {
        "format_version": FORMAT_VERSION,
        "fairdomain_hf": __version__,
        "task": predictor.model.task.name,
        "classes": predictor.model.config.class_names,
        "positive_class": predictor.positive_class(predictor.positive_label),
        "geometry": processor.geometry(),
        "grey_scaling": processor.grey_scaling,
        "attribute_groups": processor.attribute_groups,
        "bins": processor.bins,
        **({"decision_group": reads} if reads else {}),
    }


def _checked(content: bytes, deployed: Deployed, predictor: Predictor) -> float:
    """The largest difference in a logit, at batch sizes that the graph was not traced with."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    largest = 0.0
    for count in _CHECKED_BATCHES:
        inputs = _example(predictor, count)
        with torch.no_grad():
            logits, *answers = (output.numpy() for output in deployed(**inputs))
        try:
            session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
            found, *found_answers = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            reason = " ".join(str(error).split())
            raise InputError(f"ONNX Runtime cannot run this model ({reason}). Nothing was written.") from error
        difference = float(np.abs(found - logits).max()) if found.shape == logits.shape else np.inf
        pairs = zip(found_answers, answers, strict=True)
        if not difference <= TOLERANCE * np.abs(logits).max() or any(
            np.isclose(*pair, atol=1e-3).mean() < 0.99 for pair in pairs
        ):
            raise InputError(
                f"In ONNX Runtime this model's logits differ from torch's by {difference:.2g}, so nothing was written. "
                "Its code may branch on its input, which ONNX does not keep."
            )
        largest = max(largest, difference)
    return largest


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about torch's own code and about torchvision, and no user can act on them."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
