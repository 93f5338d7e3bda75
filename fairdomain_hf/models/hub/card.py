"""The model card. It describes the model and its training, and names no patient, file or folder."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from huggingface_hub import ModelCard, ModelCardData

from fairdomain_hf.reports.markup import markdown_text

if TYPE_CHECKING:
    from fairdomain_hf.models import FairModel

RESEARCH_ONLY = "**For research use only.** This model is not a medical device, and must not guide a patient's care."
TAGS = ["fairdomain-hf", "medical", "fairness"]
USAGE = """## Use

Install the Python package fairdomain-hf. Then either import it, as here, or pass `trust_remote_code=True`.

```python
import fairdomain_hf
from transformers import AutoModel, AutoProcessor

model, processor = AutoModel.from_pretrained("ORG/NAME"), AutoProcessor.from_pretrained("ORG/NAME")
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


def model_card(model: "FairModel", training: Training | None = None) -> ModelCard:
    config = model.config
    parts = [name for name, groups in (("FIA", config.fia_groups), ("DAFN", config.dafn_groups)) if groups]
    bases = training.bases if training else {}
    base = bases.get("model") or bases.get("backbone")
    header = ModelCardData(
        library_name="transformers",
        pipeline_tag=f"image-{model.task}",
        base_model=base if base and "/" in base else None,
        tags=TAGS + ["simulated-data"] * bool(training and training.simulated),
    )
    facts = [
        f"Classes: {_listed(config.class_names)}.",
        f"Attributes that it reads through fair identity attention (FIA): {_attributes(config.fia_groups)}.",
        f"Attributes by which it normalises its features (DAFN): {_attributes(config.dafn_groups)}.",
        "It reads a text prompt with each image." if model.prompted else "It reads no text.",
        *(_training_facts(training) if training else ["Its training and the licence of its data are not recorded."]),
    ]
    blocks = [
        f"# {type(model).__name__}{' with ' if parts else ''}{' and '.join(parts)}",
        RESEARCH_ONLY,
        "\n".join(f"- {fact}" for fact in facts),
        USAGE + ("\n\nAttributes are optional, and go in as `attributes=[{NAME: GROUP}]`." if parts else ""),
    ]
    return _card(header, blocks)


def processor_card() -> ModelCard:
    """For a repository that a processor reaches before its model does."""
    return _card(ModelCardData(library_name="transformers", tags=TAGS), ["# A fairdomain-hf processor", RESEARCH_ONLY])


def _card(header: ModelCardData, blocks: list[str]) -> ModelCard:
    return ModelCard(f"---\n{header.to_yaml()}\n---\n\n" + "\n\n".join(blocks) + "\n")


def _training_facts(training: Training) -> list[str]:
    data = ", on **simulated** images" if training.simulated else ""
    facts = [f"Trained with fairdomain-hf by the method {markdown_text(training.method)}{data}."]
    if training.objective:
        over = _listed((training.objective_attributes or "").split(","))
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


def _listed(names: list[str]) -> str:
    return ", ".join(map(markdown_text, names))


def _attributes(attribute_groups: dict[str, list[str]]) -> str:
    named = [f"{markdown_text(name)} ({_listed(groups)})" for name, groups in attribute_groups.items()]
    return "; ".join(named) or "none"
