"""`fairdomain export`. Converting takes seconds, so `benchmarks/export_check.py` covers the other architectures."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fairdomain_hf import InputError, export_model, predict, wrap
from fairdomain_hf.cli import main
from fairdomain_hf.inference import export
from tests.inference.stock import thresholding
from tests.models.foreign.stock import stock_model, stock_processor

onnxruntime = pytest.importorskip("onnxruntime")
ROOT = Path(__file__).parents[2]


def test_the_exported_model_names_its_inputs_and_outputs(saved_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(saved_model("fpn")), "--output-dir", "onnx"]) == 0
    assert str(ROOT).encode() not in Path("onnx/model.onnx").read_bytes()
    session = onnxruntime.InferenceSession("onnx/model.onnx")
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["classes"] == ["background", "rim", "cup"]
    assert [(each.name, each.shape[0]) for each in session.get_inputs()] == [
        ("image", "batch"),
        ("attribute_ids", "batch"),
    ]
    assert [each.name for each in session.get_outputs()] == ["logits", "mask"]


def test_a_graph_that_differs_from_torch_is_not_kept(tmp_path, monkeypatch):
    convert = export._converted

    def convert_another(deployed, predictor):
        content = convert(deployed, predictor)
        with torch.no_grad():
            next(deployed.parameters()).add_(1)
        return content

    monkeypatch.setattr(export, "_converted", convert_another)
    with pytest.raises(InputError, match="differ from torch's"):
        export_model(thresholding(), tmp_path / "onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_model_that_reads_text_is_refused(saved_model, tmp_path):
    with pytest.raises(InputError, match="reads text"):
        export_model(saved_model("lvit"), tmp_path / "onnx")


@pytest.fixture
def segment():
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/export.md").read_text(), re.DOTALL)[0]
    exec(code, names := {})
    return names["segment"]


@pytest.mark.parametrize("fit", ["pad", "stock"])
def test_the_documented_code_gives_predicts_mask_or_stops(fit, segment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    coarse = torch.nn.Conv2d(3, 3, 4, 4, bias=False)
    model = wrap(coarse, "segmentation", ["background", "rim", "cup"], 32, image_mean=0.5, pad=True)
    processor = stock_processor(size={"height": 32, "width": 48}, resample=3) if fit == "stock" else None
    file = str(export_model(model, "onnx", processor, window=(40, 400)))
    assert onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map["grey_scaling"] == '"window:40,400"'

    cells = np.random.default_rng(0).integers(0, 255, (5, 6, 3), dtype=np.uint8)
    image, turned = Image.fromarray(cells).resize((130, 90), Image.Resampling.BICUBIC), Image.Exif()
    turned[0x0112] = 6
    image.convert("L").save("grey.png")
    image.save("turned.jpg", exif=turned)
    predict(model, ["grey.png", "turned.jpg"], "new", processor=processor)
    for name in ("grey.png", "turned.jpg"):
        expected = np.array(Image.open(f"new/masks/{Path(name).stem}.png"))
        assert len(np.unique(expected)) > 1 and np.array_equal(segment(file, name, {}), expected)
    Image.fromarray(np.array(image)[..., 0].astype(np.uint16) * 16).save("deep.png")
    with pytest.raises(ValueError, match="window:40,400"):
        segment(file, "deep.png", {})


def test_the_documented_code_stops_at_a_classifier_whose_file_says_that_it_crops(segment, tmp_path):
    cropping = stock_processor("ConvNext", size={"shortest_edge": 32}, crop_pct=0.875)
    file = str(export_model(stock_model("resnet"), tmp_path / "onnx", cropping, grey_scaling="volume"))
    assert onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map["grey_scaling"] == '"volume"'
    assert (
        json.loads(onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map["geometry"])["fit"] == "stock"
    )
    Image.new("L", (8, 8)).save(tmp_path / "scan.png")
    with pytest.raises(ValueError, match="for a segmenter"):
        segment(file, tmp_path / "scan.png", {})
