"""The model card. It describes the model and its training, and names no patient, file or folder."""

from dataclasses import dataclass, field
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from fairdomain_hf.errors import listed
from fairdomain_hf.models.hub.shim import AUTO_CLASSES
from fairdomain_hf.reports.markup import markdown_text
from fairdomain_hf.reports.wording import counted
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS

RESEARCH_ONLY = "**For research use only.** This model is not a medical device, and must not guide a patient's care."
TAGS = ["fairdomain-hf", "medical", "fairness"]
MAX_CLASSES_LISTED = 30
_OUR_USAGE = """Install the Python package fairdomain-hf. Then import it, as here, or pass `trust_remote_code=True`.

```python
import fairdomain_hf
from transformers import AutoModel, AutoProcessor

model, processor = AutoModel.from_pretrained("ORG/NAME"), AutoProcessor.from_pretrained("ORG/NAME")
logits = model(**processor(images=["scan.png"], return_tensors="pt")).logits
```"""
_STOCK_USAGE = """It is a plain transformers checkpoint. For DICOM or 16-bit images use `fairdomain predict`, which \
scales their grey levels as in training.

```python
from PIL import Image
from transformers import AutoImageProcessor, {auto_class}

model, processor = {auto_class}.from_pretrained("ORG/NAME"), AutoImageProcessor.from_pretrained("ORG/NAME")
logits = model(**processor(images=Image.open("scan.png").convert("RGB"), return_tensors="pt")).logits
```"""
_VOLUME_USAGE = """Install the Python packages fairdomain-hf and monai.

```python
import fairdomain_hf

fairdomain_hf.predict("ORG/NAME", "scan.nii.gz", "predicted")
```"""
_WRAPPED_USAGE = """Install the Python package fairdomain-hf. {needs}

```python
from fairdomain_hf.models import present

model, processor = present("ORG/NAME"{module})
logits = model(**processor(images=["scan.png"], return_tensors="pt")).logits
```"""


@dataclass(frozen=True)
class Training:
    """How a model came to be. `bases` gives each pretrained part's Hub id, or None if it came from a folder."""

    method: str
    simulated: bool
    data_licence: str | None = None
    objective: str | None = None
    objective_attributes: str | None = None
    lora_rank: int | None = None
    bases: dict[str, str | None] = field(default_factory=dict)
    n_images: int | None = None  # labelled ones, as are the patients
    n_patients: int | None = None
    domains: list[str] = field(default_factory=list)


def model_card(model: Any, training: Training | None = None, processor: Any = None) -> ModelCard:
    """For one of our models, a stock one or a wrapped module."""
    config = model.config
    parts = [name for name, groups in (("FIA", config.fia_groups), ("DAFN", config.dafn_groups)) if groups]
    bases = training.bases if training else {}
    base = bases.get("model") or bases.get("backbone")
    header = ModelCardData(
        library_name="transformers",
        pipeline_tag=model.task.pipeline,
        base_model=base if base and "/" in base else None,
        tags=[*TAGS, "simulated-data"] if training and training.simulated else TAGS,
    )
    facts = [
        f"It {model.task.activity}: {listed(map(markdown_text, config.class_names), MAX_CLASSES_LISTED)}.",
        _input(model, processor),
        f"Attributes that it reads through fair identity attention (FIA): {_attributes(config.fia_groups)}.",
        f"Attributes by which it normalises its features (DAFN): {_attributes(config.dafn_groups)}.",
        "It reads a text prompt with each image." if model.prompted else "It reads no text.",
        *(_training_facts(training) if training else ["Its training and the licence of its data are not recorded."]),
    ]
    blocks = [
        f"# {markdown_text(model.display_name)}{' with ' if parts else ''}{' and '.join(parts)}",
        RESEARCH_ONLY,
        "\n".join(f"- {fact}" for fact in facts),
        "## Limits",
        "\n".join(f"- {limit}" for limit in _limits(model, training)),
        "## Use",
        _usage(model),
    ]
    if parts:
        blocks.append("Attributes are optional, and go in as `attributes=[{NAME: GROUP}]`.")
    return _card(header, blocks)


def processor_card() -> ModelCard:
    """For a repository that a processor reaches before its model does."""
    return _card(ModelCardData(library_name="transformers", tags=TAGS), ["# A fairdomain-hf processor", RESEARCH_ONLY])


def _card(header: ModelCardData, blocks: list[str]) -> ModelCard:
    return ModelCard(f"---\n{header.to_yaml()}\n---\n\n" + "\n\n".join(blocks) + "\n")


def _input(model: Any, processor: Any) -> str:
    if model.task.reads_patches:
        return f"Input: volumes, in {processor.voxel_rule if processor else 'patches'}."
    if processor is not None and processor.shape is None:
        return "Input: a 2-D image, whose size follows from its processor."
    height, width = (processor and processor.shape) or (model.config.image_size,) * 2
    fitted = ", with its shape kept by padding" if processor is not None and processor.pad else ""
    return f"Input: a 2-D image, resized to {height} x {width} px{fitted}."


def _limits(model: Any, training: Training | None) -> list[str]:
    limits = []
    if training and training.simulated:
        limits.append("It was trained on simulated images, so its scores say nothing about real patients.")
    return [
        *limits,
        "On another scanner, site or population it may do worse, and worse for some groups than for others. Audit it "
        "on your own patients first.",
        "It answers for any image, also one of another organ or modality, and may be sure of a wrong answer.",
        model.task.limit,
        "Any results below cover only the domains and groups that they name. An inconclusive verdict is no evidence "
        "of fairness.",
    ]


def _usage(model: Any) -> str:
    if model.task.reads_patches and getattr(model.config, "module_arguments", True):
        return _VOLUME_USAGE
    if model.standalone:
        return _STOCK_USAGE.format(auto_class=AUTO_CLASSES[model.task.pipeline].__name__)
    if not hasattr(model.config, "module_name"):
        return _OUR_USAGE
    if model.config.module_arguments is not None:
        return _WRAPPED_USAGE.format(needs="It also needs monai.", module="")
    needs = "The network's code is not included: build it as it was built for training, and pass it as `module`."
    usage = _WRAPPED_USAGE.format(needs=needs, module=", module=network")
    return usage.replace("scan.png", "scan.nii.gz") if model.task.reads_patches else usage


def _training_size(training: Training) -> str:
    if training.n_images is None:
        return "not recorded"
    if (training.n_patients or training.n_images) < MIN_PATIENTS:
        return counted(None, "patient")
    patients = "" if training.n_patients is None else f" of {counted(training.n_patients, 'patient')}"
    domains = [name for name in training.domains if name != "all"]
    origin = f", from {_escaped(domains)}" if domains else ""
    return counted(training.n_images, "labelled image") + patients + origin


def _training_facts(training: Training) -> list[str]:
    data = ", on **simulated** images" if training.simulated else ""
    facts = [f"Trained with fairdomain-hf by the method {markdown_text(training.method)}{data}."]
    facts.append(f"Training set: {_training_size(training)}.")
    if training.objective:
        over = _escaped((training.objective_attributes or "").split(","))
        facts.append(f"Fairness objective: {markdown_text(training.objective)}, over {over}.")
    else:
        facts.append("Fairness objective: none.")
    for part, hub_id in training.bases.items():
        name = {"model": "whole model", "text_encoder": "text encoder", "cnn": "CNN"}.get(part, part)
        origin = markdown_text(hub_id) if hub_id else "a local checkpoint"
        facts.append(f"The {name} began as {origin}, whose own training data and licence also apply.")
    if training.lora_rank:
        facts.append(f"The encoder was trained through LoRA of rank {training.lora_rank}, merged into these weights.")
    return [*facts, f"Licence of the training data: {markdown_text(training.data_licence or 'not recorded')}."]


def _escaped(names: list[str]) -> str:
    return ", ".join(map(markdown_text, names))


def _attributes(attribute_groups: dict[str, list[str]]) -> str:
    named = [f"{markdown_text(name)} ({_escaped(groups)})" for name, groups in attribute_groups.items()]
    return "; ".join(named) or "none"
