"""predict, plan, audit, adapt and export in a chain, each on what the one before it wrote.

The expected scores are counted from the network's own logits, under the names that its maker gave them.
"""

import copy
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import fairdomain_hf
from fairdomain_hf.models import present

SIDE, CASES, LABELS = 16, 60, 48
CLASSES = {
    "classification": ["normal", "abnormal"],
    "multi-label": ["edema", "mass"],
    "segmentation": ["background", "liver", "spleen"],
}
WRONG = 7  # labels that the images contradict and training leaves out, so that no model is perfect
MASK_VALUES = "1=liver,2=spleen"


@cache
def cohort():
    """Each image has a red and a green square, which are dim unless it has the first or the second finding."""
    rng = np.random.default_rng(0)
    findings, masks = rng.random((CASES, 2)) < 0.45, np.zeros((CASES, SIDE, SIDE), np.uint8)
    images = rng.normal(50, 25, (CASES, SIDE, SIDE, 3))
    for case, index in np.ndindex(CASES, 2):
        top, left = rng.integers(1, 8), 1 + 8 * index
        masks[case, top : top + 7, left : left + 6] = 1 + index
        images[case, masks[case] == 1 + index, index] += rng.normal(140 if findings[case, index] else 90, 25)
    findings[:WRONG] = ~findings[:WRONG]
    return images.clip(0, 255).astype(np.uint8), masks, findings


def pixels():
    return torch.from_numpy(cohort()[0]).permute(0, 3, 1, 2) / 255


def logits_of(network):
    output = network(pixels())
    logits = getattr(output, "logits", output)
    return F.interpolate(logits, (SIDE, SIDE), mode="bilinear") if logits.ndim == 4 else logits


def untrained(task, kind):
    names = {"id2label": dict(enumerate(CLASSES[task]))}
    if kind == "wrapped" and task == "segmentation":
        return nn.Sequential(nn.Conv2d(3, 3, 1))
    if kind == "wrapped":
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(3, momentum=1), nn.Linear(3, 2))
    if task == "segmentation":
        stage = {"depths": [0], "hidden_sizes": [8], "patch_sizes": [3], "strides": [2], "num_attention_heads": [1]}
        config = transformers.SegformerConfig(num_encoder_blocks=1, decoder_hidden_size=8, **stage, **names)
        return transformers.SegformerForSemanticSegmentation(config)
    names["problem_type"] = "multi_label_classification" if task == "multi-label" else None
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic", **names)
    return transformers.ResNetForImageClassification(config)


@cache
def trained(task, kind):
    torch.manual_seed(0)
    network, (_, masks, findings) = untrained(task, kind), cohort()
    targets = {"classification": findings[:, 0].astype(int), "multi-label": findings.astype(np.float32)}
    loss = F.binary_cross_entropy_with_logits if task == "multi-label" else F.cross_entropy
    optimizer = torch.optim.Adam(network.parameters(), 0.1 if kind == "wrapped" else 0.02)
    for _ in range(50):
        optimizer.zero_grad()
        loss(logits_of(network)[WRONG:], torch.from_numpy(targets.get(task, masks.astype(int)))[WRONG:]).backward()
        optimizer.step()
    return network.eval()


def reordered(task, kind, order):
    network = copy.deepcopy(trained(task, kind))
    last = [part for part in network.modules() if isinstance(part, nn.Linear | nn.Conv2d)][-1]
    last.weight.data, last.bias.data = last.weight.data[order], last.bias.data[order]
    return network


def as_model(network, task, names):
    if isinstance(network, nn.Sequential):
        return fairdomain_hf.wrap(network, task, names, SIDE)
    network.config.id2label, network.config.label2id = dict(enumerate(names)), {n: i for i, n in enumerate(names)}
    network.save_pretrained("model")
    transformers.ViTImageProcessorPil(size={"height": SIDE, "width": SIDE}, do_normalize=False).save_pretrained("model")
    return "model"


def saved_cases(task):
    """The table of the images, and the labels that a labeller would give them."""
    images, masks, findings = cohort()
    for case in range(CASES):
        Image.fromarray(images[case]).save(f"{case}.png")
        Image.fromarray(masks[case]).save(f"{case}-mask.png")
    table = pd.DataFrame({"file_name": [f"{case}.png" for case in range(CASES)], "patient_id": range(CASES)})
    labels = {
        "classification": {"label": np.where(findings[:, 0], "abnormal", "normal")},
        "multi-label": {"label:edema": 1 * findings[:, 0], "label:mass": 1 * findings[:, 1]},
        "segmentation": {"mask_file_name": [str(Path(f"{case}-mask.png").resolve()) for case in range(CASES)]},
    }
    return table, pd.DataFrame(labels[task])


def answers_by_name(task, logits, names):
    if task == "segmentation":
        return {name: (logits.argmax(1) == index).numpy() for index, name in enumerate(names)}
    chances = logits.double().sigmoid() if task == "multi-label" else logits.double().softmax(1)
    return {name: chances[:, index].numpy() for index, name in enumerate(names)}


def saved_thresholds(folder):
    """A model that was kept has no rule."""
    path = Path(folder, "decision.json")
    classes = json.loads(path.read_text())["classes"] if path.exists() else {}
    return {name: each["threshold"] for name, each in classes.items()}


def hand_count(task, answers, thresholds):
    _, masks, findings = cohort()
    if task == "segmentation":
        pairs = {name: (answers[name], masks == value) for value, name in [(1, "liver"), (2, "spleen")]}
        return {
            ("dice", name): np.mean(2 * (drawn & true).sum((1, 2)) / (drawn.sum((1, 2)) + true.sum((1, 2))))
            for name, (drawn, true) in pairs.items()
        }
    scores = {}
    for index, name in enumerate(CLASSES[task] if task == "multi-label" else ["abnormal"]):
        sick, score, shown = findings[:, index], answers[name], name if task == "multi-label" else None
        scores["auc", shown] = roc_auc_score(sick, score)
        called = score >= thresholds.get(name, 0.5)
        scores["sensitivity", shown], scores["specificity", shown] = called[sick].mean(), 1 - called[~sick].mean()
    return scores


def overall(audit, wanted):
    found = {(each["metric"], each["class_name"]): each["overall"] for each in audit.to_dict(withhold=False)["results"]}
    return {key: found[key] for key in wanted}


def label_a_plan(folder, labels, count):
    fairdomain_hf.plan("predicted/predictions.csv", labels=count).save(folder)
    worklist = pd.read_csv(f"{folder}/worklist.csv")
    worklist[list(labels)] = labels.iloc[worklist["patient_id"]].to_numpy()
    worklist.to_csv(f"{folder}/worklist.csv", index=False)
    return f"{folder}/worklist.csv"


@pytest.mark.parametrize("kind", ["stock", "wrapped"])
@pytest.mark.parametrize(
    ("task", "order"),
    [
        *((task, order) for task in ("classification", "multi-label") for order in ([0, 1], [1, 0])),
        *(("segmentation", order) for order in ([0, 1, 2], [1, 0, 2], [1, 2, 0])),
    ],
    ids=str,
)
def test_every_command_gives_the_hand_count(tmp_path, monkeypatch, task, order, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    names, network = [CLASSES[task][index] for index in order], reordered(task, kind, order)
    model, (table, labels) = as_model(network, task, names), saved_cases(task)
    coding = {"mask_values": MASK_VALUES} if task == "segmentation" else {}
    expected = hand_count(task, answers_by_name(task, logits_of(network).detach(), names), {})
    assert min(expected.values()) > 0.2 and len(set(expected.values())) > len(expected) / 2  # a swap would show

    fairdomain_hf.predict(model, table, "predicted")
    everyone = label_a_plan("everyone", labels, CASES)
    assert overall(fairdomain_hf.audit(everyone, resamples=100), expected) == pytest.approx(expected)
    evaluation = fairdomain_hf.evaluate_model(model, everyone, "evaluated", resamples=100, **coding)
    assert overall(evaluation.audit, expected) == pytest.approx(expected)

    sample = label_a_plan("sample", labels, LABELS)
    fairdomain_hf.adapt(model, sample, "adapted", use_cpu=True, max_steps=2, **coding)
    if kind == "stock":
        network = type(network).from_pretrained("adapted/model")
        assert list(network.config.id2label.values()) == names
    adapted, _ = present("adapted", **({"module": network} if kind == "wrapped" else {}))
    answers = answers_by_name(task, logits_of(network.eval()).detach(), names)
    expected = hand_count(task, answers, saved_thresholds("adapted/model"))
    assert all(score > 0.5 for (metric, _), score in expected.items() if metric in ("auc", "dice"))
    fairdomain_hf.predict(adapted, table.join(labels), "again")
    assert overall(fairdomain_hf.audit("again/predictions.csv", resamples=100), expected) == pytest.approx(expected)

    session = onnxruntime.InferenceSession(fairdomain_hf.export_model(adapted, "exported"))
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    _, exported, *_ = session.run(None, {"image": np.ascontiguousarray(cohort()[0].transpose(0, 3, 1, 2))})
    assert about["positive_class"] == ("abnormal" if task == "classification" else None)
    for index, name in enumerate(about["classes"]):
        found = exported == index if task == "segmentation" else exported[:, index]
        assert np.isclose(found, answers[name], atol=1e-4).mean() > 0.999
