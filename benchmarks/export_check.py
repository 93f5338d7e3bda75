"""Export each architecture without text, and run it in ONNX Runtime in a new environment that has no torch.

    python benchmarks/export_check.py --output benchmarks/results/export_check.json

The models are small and untrained. Ours have FIA and DAFN, and their weights are shaken so that those act.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from reports import keep

from fairdomain_hf import export_model, load_dataset
from fairdomain_hf.models import MODELS, FairProcessor, present

GROUPS = {"gender": ["female", "male"], "race": ["asian", "black", "white"]}
SIZE, IMAGES = 64, 7
WITHOUT_TORCH = """
import importlib.util, json, pathlib, sys
import numpy as np, onnxruntime
assert importlib.util.find_spec("torch") is None
report = {}
for folder in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    inputs = dict(np.load(folder / "case.npz"))
    expected = inputs.pop("expected")
    found = onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)[1]
    if expected.dtype.kind == "f":
        report[folder.name] = {"largest_difference": float(np.abs(found - expected).max())}
    else:
        differing, classes = int((found != expected).sum()), len(np.unique(expected))
        report[folder.name] = {"differing_pixels": differing, "pixels": expected.size, "classes_drawn": classes}
print(json.dumps(report))
"""


def models() -> dict:
    found = {}
    for name, kind in MODELS.items():
        if not kind.prompted:
            groups = {"fia_groups": {"race": GROUPS["race"]}, "dafn_groups": {"gender": GROUPS["gender"]}}
            model = kind.from_backbone(image_size=SIZE, num_labels=3, **groups)
            found[name] = model, FairProcessor(SIZE, attribute_groups=GROUPS)
    config = transformers.SegformerConfig(depths=[1] * 4, num_labels=3)
    processor = transformers.SegformerImageProcessorPil(size={"height": SIZE, "width": SIZE})
    found["stock SegFormer"] = present(transformers.SegformerForSemanticSegmentation(config), processor)
    return found | {"stock ResNet-18": present("microsoft/resnet-18")}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    rows = list(load_dataset(f"simulated:patients=20,size={SIZE}")["train"])
    with tempfile.TemporaryDirectory() as scratch:
        for name, (model, processor) in models().items():
            inputs = processor([row["image"] for row in rows], rows if processor.attribute_groups else None)
            if not model.config.pretrained_backbone:
                for weight in model.parameters():
                    weight += 0.05 * torch.randn_like(weight)
                for _ in range(10):  # fills the statistics of batch norm and DAFN
                    model.train()(**inputs)
            inputs = {key: values[:IMAGES] for key, values in inputs.items()}
            logits = model.eval()(**inputs, full_size=False).logits
            masks = model.task.answer == "mask"
            expected = F.interpolate(logits, processor.shape, mode="bilinear").argmax(1) if masks else logits.softmax(1)
            folder = export_model(model, Path(scratch, "models", name), processor).parent
            image = np.stack([processor.shrink(row["image"]) for row in rows[:IMAGES]])
            ids = {key: values.numpy() for key, values in inputs.items() if key == "attribute_ids"}
            np.savez(folder / "case.npz", image=image, expected=expected.numpy(), **ids)
        python = Path(scratch, "environment/bin/python")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
        install = ["install", "--quiet", "--no-compile", "onnxruntime"]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
        report = json.loads(subprocess.check_output([python, "-I", "-c", WITHOUT_TORCH, Path(scratch, "models")]))
    print(json.dumps(report, indent=1))
    keep(report, args.output)


if __name__ == "__main__":
    main()
