"""The model card. It describes the model and its training, and names no patient, file or folder."""

from huggingface_hub import ModelCard, ModelCardData

from fairdomain_hf.models.base import SEGMENTATION, FairModel


def _code(text: str) -> str:
    """Users' words as a code span, in which Markdown and HTML stay text."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def model_card(model: FairModel, method: str, simulated: bool, data_licence: str | None) -> ModelCard:
    config = model.config
    reads = [f"{_code(name)} ({', '.join(map(_code, groups))})" for name, groups in config.fia_groups.items()]
    task = "image-segmentation" if model.task == SEGMENTATION else "image-classification"
    header = ModelCardData(
        library_name="transformers", pipeline_tag=task, tags=["fairdomain-hf", "medical", "fairness"]
    )
    lines = [
        f"---\n{header.to_yaml()}\n---",
        f"# {type(model).__name__}{' with FIA' if reads else ''}",
        "**For research use only.** This model is not a medical device, and must not guide a patient's care.",
        f"- Trained with fairdomain-hf by the method {_code(method)}"
        + (", on **simulated** images only." if simulated else ".")
        + f"\n- Classes: {', '.join(map(_code, config.class_names))}."
        + f"\n- Attributes that it reads, each optional: {'; '.join(reads) or 'none'}."
        + f"\n- Licence of the training data: {_code(data_licence) if data_licence else 'not recorded'}.",
        "It loads with `AutoModel` and `AutoProcessor` after `import fairdomain_hf`.",
    ]
    return ModelCard("\n\n".join(lines) + "\n")
