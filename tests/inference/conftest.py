import functools

import pytest
import torch

from fairdomain_hf.cli import main
from fairdomain_hf.models import MODELS, SEGMENTATION, FairProcessor
from fairdomain_hf.models.parts.text import load_tokenizer
from fairdomain_hf.tables.rows import read_table
from tests.trainers.tiny import TINY_CONFIGS, text_encoder

GROUPS = {"gender": ["female", "male"], "race": ["asian", "black", "white"]}


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A folder of simulated images with its `metadata.csv`."""
    folder = tmp_path_factory.mktemp("prediction") / "cohort"
    assert main(["data", "simulate", "--patients", "24", "--size", "64", "--output-dir", str(folder)]) == 0
    return folder


@pytest.fixture
def table(cohort):
    """The cohort's rows, with paths that hold wherever the table is saved."""
    frame = read_table(cohort / "metadata.csv").reset_index(drop=True)
    return frame.assign(
        **{name: [str(cohort / cell) for cell in frame[name]] for name in ("file_name", "mask_file_name")}
    )


@pytest.fixture(scope="session")
def saved_model(cohort, tmp_path_factory):
    """Makes the folder of a model with random weights, on which image, attributes, DAFN and text all have an effect."""
    rows = read_table(cohort / "metadata.csv").head(12)

    @functools.cache
    def save(name, template="Segment the cup of this {age} year old."):
        torch.manual_seed(0)
        model_class, folder = MODELS[name], tmp_path_factory.mktemp(name)
        classes = ["background", "rim", "cup"] if model_class.task == SEGMENTATION else ["normal", "glaucoma"]
        settings = TINY_CONFIGS[name] | {
            "id2label": dict(enumerate(classes)),
            "image_size": 64,
            "unknown_rate": 0.0,
        }
        settings |= {"fia_groups": {"race": GROUPS["race"]}, "dafn_groups": {"gender": GROUPS["gender"]}}
        processor = FairProcessor(64, attribute_groups=GROUPS)
        if model_class.prompted:
            settings |= {"text_encoder": text_encoder(), "text_length": 32}
            processor.text_length, processor.prompt_template = 32, template
            processor.tokenizer = load_tokenizer(text_encoder())
        model = model_class.from_backbone(**settings)
        images = [cohort / cell for cell in rows["file_name"]]
        inputs = processor(images, rows.to_dict("records"), text=list(rows["text"]))
        with torch.no_grad():
            for weight in model.parameters():
                weight += 0.15 * torch.randn_like(weight)
            for module in model.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.momentum = 1.0
            model.train()(**inputs)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(params=["as on a CPU", "as on a GPU"])
def either_way(request, monkeypatch):
    """The steps that make masks on a GPU are torch's, so a CPU can take them too."""
    for module in ("answers", "patches"):
        monkeypatch.setattr(f"fairdomain_hf.inference.{module}.stays_on_device", lambda _: "GPU" in request.param)
