"""`fairdomain export`. Converting takes seconds, so `benchmarks/export_check.py` covers the other architectures."""

import json
from pathlib import Path

import pytest
import torch

from fairdomain_hf import InputError, export_model
from fairdomain_hf.cli import main
from fairdomain_hf.inference import export
from tests.inference.stock import thresholding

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
