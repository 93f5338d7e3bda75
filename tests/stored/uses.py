"""What a user does with the files in tests/fixtures/format-2-work, through documented names and commands alone.

Each use runs in a copy of that folder and returns what it got. The release that stored the files ran these same uses,
and its answers are in `gave/`. Sentences are left out of the answers, since a later release may reword them.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image
from safetensors.numpy import load_file
from torch import nn
from transformers import AutoModel, AutoModelForImageClassification, AutoProcessor

import fairdomain_hf
from fairdomain_hf.cli import main
from fairdomain_hf.data import describe
from fairdomain_hf.images import read_mask
from fairdomain_hf.models import present
from fairdomain_hf.models.adapters import load_adapter
from fairdomain_hf.scoring import read_audit

STORED = Path(__file__).parents[1] / "fixtures" / "format-2-work"
PICTURES = ["pictures/wide.png", "pictures/deep.png"]
PATIENTS = [{"gender": "female", "age": 71}, {}]
PROSE = {"notes", "reason", "overall_reason", "equity_reason", "left_out", "subject", "settings", "objection"}
INTERRUPTED = ["cbst", "cdtrans", "cgdm", "daformer", "group-dro", "irm", "lora", "robust"]
RECIPES = ["aadg", "daformer-dg", "fairvlm", "g2dm", "gin-ipa", "pixmatch"]
AUDITS = ["findings", "masks", "sampled", "scores", "values"]
OUR_MODELS = ["segmenter", "two-classes", "three-classes", "findings", "transunet"]


def open_copy(folder):
    """Copy the stored files, and unpack the images that they were made from beside them."""
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    shutil.unpack_archive(STORED / "inputs.zip", folder)


def command(line):
    assert main(line.split()) == 0


def own_network():
    return nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 3, 1))


def without_prose(value):
    if isinstance(value, dict):
        return {key: without_prose(item) for key, item in value.items() if key not in PROSE}
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    return value


def columns_of(table):
    """A cell that is empty or missing is None."""
    table = table.astype(object)
    return table.where(table.notna() & (table != ""), None).to_dict("list")


def findings_of(audit):
    """The headline, and each score with its interval and verdict."""
    kept = ("overall", "overall_interval", "gap", "gap_interval", "worst_group", "verdict", "n", "higher_is_better")
    results = {}
    for result in audit["results"]:
        name = " ".join(str(result[key]) for key in ("domain", "metric", "class_name", "attribute"))
        groups = {group: scores["value"] for group, scores in result["groups"].items()}
        results[name] = {key: result[key] for key in kept} | {"groups": groups}
    return {"verdict": audit["headline"]["verdict"], "results": results}


def changes_of(comparison):
    changes = {}
    for change in comparison["changes"]:
        name = " ".join(str(change[key]) for key in ("domain", "metric", "class_name", "attribute"))
        changes[name] = without_prose({key: change[key] for key in ("overall", "gap", "verdict", "n_paired")})
    return changes


@torch.no_grad()
def logits_of(model, inputs):
    logits = model.eval()(**inputs).logits
    return (logits[..., 1::8, 1::8] if logits.ndim == 4 else logits).tolist()


def predictions_of(model, inputs, output_dir, **flags):
    fairdomain_hf.predict(model, inputs, output_dir, device="cpu", **flags)
    table = pd.read_csv(f"{output_dir}/predictions.csv")
    results = table.filter(regex=r"^(score|confidence|size:|prediction$|unfamiliar$|prediction_values$)")
    masks = []
    for name in table.get("prediction_file_name", []):
        path = Path(output_dir, name)
        mask = np.asarray(Image.open(path)) if path.suffix == ".png" else read_mask(path)
        masks.append("".join(map(str, mask.ravel())))
    return {"table": columns_of(results), "masks": masks}


def our_model(name):
    folder = f"runs/{name}/model"
    model, processor = AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    return {
        "classes": list(model.config.id2label.values()),
        "logits": logits_of(model, processor(PICTURES, PATIENTS)),
        "predicted": predictions_of(f"runs/{name}", "pictures", f"predicted-{name}"),
    }


def volume_model():
    return our_model("ct") | {"volume": predictions_of("runs/ct", "ct/scan-0.nii.gz", "predicted-volume")}


def stock_model():
    model = AutoModelForImageClassification.from_pretrained("runs/stock/model")
    pixels = torch.linspace(-1, 1, 3 * 32 * 32).reshape(1, 3, 32, 32)
    return {
        "class": type(model).__name__,
        "logits": logits_of(model, {"pixel_values": pixels}),
        "predicted": predictions_of("runs/stock", "pictures", "predicted-stock"),
    }


def stock_model_with_fia():
    return predictions_of("runs/stock-fia", "pictures", "predicted-stock-fia", patient="gender=female")


def wrapped_module():
    model, processor = present("runs/wrapped", module=own_network())
    return predictions_of(model, "pictures", "predicted-wrapped", processor=processor)


def adapter():
    model = load_adapter("runs/lora/adapter", backbone="encoder")
    return logits_of(model, AutoProcessor.from_pretrained("runs/lora/adapter")(PICTURES, PATIENTS))


def losses_of(run):
    return [entry["loss"] for entry in json.loads(Path(run, "history.json").read_text()) if "loss" in entry]


def resumed(name):
    run = f"interrupted/{name}"
    # Starting again would end with the same weights, but without this mark among the losses.
    state_file = Path(run, "checkpoint-2/trainer_state.json")
    state = json.loads(state_file.read_text())
    state["log_history"][0]["loss"] = -1.0
    state_file.write_text(json.dumps(state))

    command(f"train --config {run}/recipe.yaml --output-dir {run} --use-cpu")
    weights = load_file(f"{run}/model/model.safetensors")
    # A bias before batch norm has only rounding errors for a gradient, and Adam makes whole steps of them.
    sample = {key: weight.ravel()[:4].tolist() for key, weight in weights.items() if not key.endswith("bias")}
    return {"losses": losses_of(run), "weights": sample}


def repeated(name):
    """A stored checkpoint of this recipe would fit only while its tensors keep their names and shapes."""
    run = f"repeated-{name}"
    command(f"train --config recipes/{name}/recipe.yaml --output-dir {run} --save-total-limit 1 --use-cpu")
    settings = yaml.safe_load(Path(run, "recipe.yaml").read_text())
    tensors = load_file(f"{run}/checkpoint-4/model.safetensors")
    return {
        "settings": {name: value for name, value in settings.items() if name != "record"},
        "first_losses": losses_of(run)[:2],
        "checkpoint": sorted(f"{key} {tensor.shape}" for key, tensor in tensors.items()),
    }


def cases_tested(run):
    """The data is the run's own, all named as a test. Only `seen.json` tells which of it the run learned from."""
    command(f"evaluate {run} --data cohort/all-test.csv --protocols none --resamples 100 --output-dir {run}-tested")
    return sorted(Path(name).name for name in pd.read_csv(f"{run}-tested/cases.csv")["file_name"])


def audit(name):
    return findings_of(read_audit(f"audits/{name}"))


def comparison(name):
    command(f"compare audits/{name} audits/{name}-later --resamples 100 --output-dir compared-{name}")
    return changes_of(json.loads(Path(f"compared-{name}/comparison.json").read_text()))


def filled_in(plan, column):
    worklist = pd.read_csv(f"plans/{plan}/worklist.csv", dtype=str)
    truth = pd.read_csv("tables/truth.csv", dtype=str, index_col="patient_id")
    worklist[column] = truth.loc[worklist["patient_id"], column].to_numpy()
    worklist.to_csv(f"plans/{plan}/labelled.csv", index=False)
    return f"plans/{plan}/labelled.csv"


def plan(name, column):
    command(f"audit {filled_in(name, column)} --attributes sex --resamples 100 --output-dir audited-{name}")
    return findings_of(read_audit(f"audited-{name}"))


def mended_model():
    return our_model("mended") | {"tested": cases_tested("runs/mended")}


def onnx_export(name):
    import onnxruntime

    session = onnxruntime.InferenceSession(f"onnx/{name}/model.onnx")
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    inputs = {"image": (np.arange(3 * 32 * 32) % 251).astype(np.uint8).reshape(1, 3, 32, 32)}
    if groups := about["attribute_groups"]:
        inputs["attribute_ids"] = np.ones((1, len(groups)), np.int64)
    return {"about": about, "logits": session.run(["logits"], inputs)[0].tolist()}


def exported_data(name):
    data = fairdomain_hf.load_dataset(f"exported/{name}")
    facts, rows = describe(data), {}
    for split, part in data.items():
        rows[split] = columns_of(pd.DataFrame([row_summary(row) for row in part]))
    return {"mask_classes": facts.mask_classes, "attributes": facts.attributes, "rows": rows}


def row_summary(row):
    summary = {key: row.get(key) for key in ("patient_id", "domain", "spacing", "slice", "slice_spacing", "gender")}
    summary["label"] = str(row.get("label"))
    for key in ("image", "mask"):
        summary[key] = None if row.get(key) is None else int(np.asarray(row[key]).sum())
    return summary


def grid():
    cells = sorted(Path("grid/cells").glob("*/*"))
    fairdomain_hf.benchmark("grid.yaml", "grid")
    scores = pd.read_csv("grid/grid/scores.csv")
    return {"trained_again": sorted(Path("grid/cells").glob("*/*")) != cells, "scores": columns_of(scores)}


USES = {
    **{f"model-{name}": partial(our_model, name) for name in OUR_MODELS},
    "model-ct": volume_model,
    "model-stock": stock_model,
    "model-stock-fia": stock_model_with_fia,
    "model-wrapped": wrapped_module,
    "model-mended": mended_model,
    "adapter": adapter,
    **{f"resumed-{name}": partial(resumed, name) for name in INTERRUPTED},
    **{f"recipe-{name}": partial(repeated, name) for name in RECIPES},
    "seen": partial(cases_tested, "runs/segmenter"),
    **{f"audit-{name}": partial(audit, name) for name in AUDITS},
    **{f"comparison-{name}": partial(comparison, name) for name in AUDITS},
    "plan-scores": partial(plan, "scores", "label"),
    "plan-masks": partial(plan, "masks", "mask_file_name"),
    "onnx": partial(onnx_export, "two-classes"),
    **{f"exported-{name}": partial(exported_data, name) for name in ("ct", "findings")},
    "grid": grid,
}
