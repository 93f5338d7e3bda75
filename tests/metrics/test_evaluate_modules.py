import shutil
import sys
from pathlib import Path

import evaluate
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fairdomain_hf import InputError
from fairdomain_hf.metrics import place_modules
from tests.scoring.cohorts import CLASSES, classified, disc, result

FOLDER = Path(__file__).parents[2] / "metrics"


@pytest.fixture
def metric(monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    return evaluate.load(str(FOLDER / "equity_scaled"), keep_in_memory=True)


def test_bare_names_load_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    shutil.rmtree(Path(evaluate.loading.init_dynamic_modules()) / "metrics" / "evaluate-metric--equity_scaled", True)
    place_modules()
    cases = {"predictions": [0.5, 0.7, 0.9], "groups": ["a", "a", "b"]}
    assert evaluate.load("equity_scaled").compute(**cases)["equity_scaled"] == pytest.approx(0.7 / 1.3)
    disparity = evaluate.load("group_disparity").compute(**cases)
    assert (disparity["gap"], disparity["rpg"], disparity["di"]) == pytest.approx((0.3, 1 / 3, 0.15))
    assert "equity_scaled" not in disparity


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(evaluate.config, "HF_MODULES_CACHE", str(tmp_path / "file" / "modules"))
    monkeypatch.setattr("sys.path", list(sys.path))
    place_modules()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_batches_give_the_audits_own_result(metric):
    frame = classified(200)
    for part in (frame[:70], frame[70:]):
        metric.add_batch(
            predictions=part["score"], references=part["label"], groups=part["race"], patients=part["patient_id"]
        )
    found, expected = metric.compute(metric="auc", resamples=200), result(frame)
    assert found == expected | {"attribute": "group", "p_adjusted": expected["p_value"]}


def test_masks_of_any_sizes(metric):
    metric.add(prediction=[[1, 1, 0, 0]], reference=[[1, 0, 0, 0]], group="a")
    metric.add(prediction=np.zeros((3, 3), dtype=bool), reference=np.zeros((3, 3), dtype=bool), group=-1)
    found = metric.compute(predictions=[disc(0, 9)], references=[disc(0, 9)], groups=["b"], metric="iou")
    assert (found["overall"], found["n_unknown"]) == (pytest.approx(2.5 / 3), 1)
    assert found["equity_scaled"] == pytest.approx(2.5 / 3 / 1.5)


def test_a_class_of_masks_or_their_mean(metric):
    cases = {"predictions": [[[1, 1, 1, 2]]], "references": [[[1, 1, 2, 2]]], "groups": ["a"]}
    assert metric.compute(**cases, class_name="cup", class_names=CLASSES)["overall"] == pytest.approx(2 / 3)
    assert metric.compute(**cases, class_name=1)["overall"] == pytest.approx(0.8)
    assert metric.compute(**cases)["overall"] == pytest.approx((0.8 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"predictions": [0.1, 0.9], "references": [0, 1], "groups": ["a"]}, "1 groups"),
        ({"predictions": [0.1, 0.9], "groups": "ab", "metric": "auc"}, "references="),
        ({"predictions": [0.1, 0.9], "references": [0, 1], "groups": "ab", "metric": "dice"}, "no 'dice'"),
        ({"predictions": [[[0.3, 0.9]]], "references": [[[0, 1]]], "groups": "a"}, "class indices"),
        ({"predictions": [[[0, 1]]], "references": [[[0, 255]]], "groups": "a"}, "values 1, 255"),
        ({"predictions": [[[1, 255]]], "references": [[[0, 1]]], "groups": "a"}, "values 1, 255"),
        ({"predictions": [0.1, 0.9], "groups": "ab", "metric": "logloss"}, "higher_is_better=False"),
        ({}, "at least one case"),
    ],
)
def test_a_refusal_leaves_no_cases_behind(metric, inputs, cause):
    with pytest.raises(InputError, match=cause):
        metric.compute(**inputs)
    assert metric.compute(predictions=[0.5], groups=["a"])["n"] == 1


@pytest.mark.parametrize("in_batches", [False, True])
def test_as_a_stock_trainers_compute_metrics(metric, tmp_path, in_batches):
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, logits, labels):
            return {"loss": self.weight.sum(), "logits": logits}

    frame = classified(50)
    rows = [{"logits": [index % 3, index % 3 + row.score], "labels": row.label} for index, row in frame.iterrows()]
    arguments = TrainingArguments(tmp_path, use_cpu=True, batch_eval_metrics=in_batches, disable_tqdm=True)
    trainer = Trainer(Model(1, 1), arguments, compute_metrics=metric.for_trainer(frame["race"], resamples=100))
    for _ in range(2):
        found = trainer.evaluate(rows)
        white = frame[frame["race"] == "white"]
        assert found["eval_auc"] == pytest.approx(roc_auc_score(frame["label"], frame["score"]))
        assert found["eval_auc_group_white"] == pytest.approx(roc_auc_score(white["label"], white["score"]))
        assert found["eval_auc_equity_scaled"] < found["eval_auc"]


def test_a_segmenters_small_logits_are_scored_on_the_references_grid(metric):
    from transformers import EvalPrediction

    logits = np.array([[[[0.0, 0.0]], [[1.0, -1.0]]]])  # the left half is foreground
    labels = np.array([[[1, 0, 0, -100], [1, 1, 0, -100]]])
    assert metric.for_trainer(["a"])(EvalPrediction(logits, labels))["dice"] == pytest.approx(6 / 7)


def test_combined_modules_take_batches_and_keep_the_patients(metric):
    both = evaluate.combine([metric, evaluate.load(str(FOLDER / "group_disparity"), keep_in_memory=True)])
    both.add_batch(predictions=[0.9, 0.2], references=[1, 0], groups=["a", "a"])
    both.add(prediction=0.4, reference=1, groups="b")
    both.add_batch(predictions=[0.6], references=[0], groups=["b"])
    found = both.compute()
    assert (found["equity_scaled"], found["group_disparity_gap"]) == (0.375, 1)
    both.add_batch(predictions=[0.5, 0.7, 0.9], groups=list("aab"), patients=["p", "p", "q"])
    assert both.compute()["group_disparity_groups"]["a"]["n_patients"] == 1


SEXES = ["F", "female", "M", "M"]


@pytest.mark.parametrize(
    "groups",
    [pd.DataFrame({"Sex": SEXES}), pd.DataFrame({"domain": SEXES}), {"sex": SEXES}, np.array(SEXES)[:, None]],
    ids=["frame", "reserved name", "columns", "column vector"],
)
def test_groups_in_any_shape(metric, groups):
    scores, labels = pd.DataFrame({"p": [0.9, 0.2, 0.4, 0.6]}), np.array([[1], [0], [1], [0]])
    found = metric.compute(predictions=scores, references=labels, groups=groups, patients=np.arange(4)[:, None])
    assert {name: group["value"] for name, group in found["groups"].items()} == {"female": 1, "m": 0}


def test_named_labels_in_a_column_vector_are_no_findings(metric):
    found = metric.compute(predictions=[0.9, 0.2, 0.4, 0.6], references=np.array([["yes"], ["no"]] * 2), groups=SEXES)
    assert found["overall"] == 0.75


def test_a_frame_of_several_attributes_gives_their_intersection(metric):
    found = metric.compute(predictions=[1, 2, 3, 4], groups=pd.DataFrame({"sex": SEXES, "age": [50, 55, 70, None]}))
    assert {name: group["value"] for name, group in found["groups"].items()} == {"female & under 60": 1.5, "m & 60+": 3}


def block(depth):
    volume = np.zeros((8, 6, 6), dtype=np.uint8)
    volume[1 : 1 + depth, 1:5, 1:5] = 1
    return volume


def test_volumes_and_an_organ_that_one_lacks(metric):
    both = block(4)
    both[7, 0, 0] = 2
    cases = {"predictions": [block(2), both], "references": [block(4), both], "groups": ["a", "b"]}
    assert metric.compute(**cases)["overall"] == pytest.approx((2 / 3 + 1) / 2)
    assert metric.compute(**cases, class_name=2)["n"] == 1
    metric.add_batch(**cases, spacing=[(3, 1, 1)] * 2)
    assert metric.compute(metric="hd95")["groups"]["a"]["value"] == 6  # two slices of 3 mm
    error = metric.compute(**cases, metric="volume_error", spacing=5)["groups"]["a"]["value"]
    assert error == pytest.approx(32 * 125 / 1000)
    metric.add_batch(**cases)
    with pytest.raises(InputError, match="Pass spacing="):
        metric.compute(metric="hd95")


def test_255_beside_other_classes_is_ignored(metric):
    assert metric.compute(predictions=[[[1, 1, 0]]], references=[[[1, 255, 0]]], groups=["a"])["overall"] == 1
    assert metric.compute(predictions=[[[255, 0, 0]]], references=[[[255, 255, 0]]], groups="a")["overall"] == 2 / 3


def test_255_alone_in_a_case_is_ignored_if_other_cases_have_classes(metric):
    cases = {"predictions": [[[0, 0]], [[1, 0]]], "references": [[[255, 0]], [[1, 1]]], "groups": "ab"}
    assert metric.compute(**cases)["overall"] == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("options", "worst"), [({}, "a"), ({"metric": "hd95"}, "b"), ({"metric": "loss", "higher_is_better": False}, "b")]
)
def test_which_way_per_case_numbers_are_better(metric, options, worst):
    values = np.repeat([1.0, 5.0], 30) + np.tile([0, 0.1], 30)
    assert metric.compute(predictions=values, groups=["a"] * 30 + ["b"] * 30, **options)["worst_group"] == worst


def test_a_volumes_logits(metric):
    from transformers import EvalPrediction

    logits = np.stack([np.full((8, 6, 6), 0.5), block(2)])[None]
    assert metric.for_trainer(["a"])(EvalPrediction(logits, block(4)[None]))["dice"] == pytest.approx(2 / 3)


def test_several_findings(metric):
    from transformers import EvalPrediction

    rng = np.random.default_rng(0)
    labels, groups, names = rng.integers(2, size=(200, 3)), ["a", "b"] * 100, ["edema", "mass", "nodule"]
    logits = 2 * labels + rng.normal(size=labels.shape)
    logits[1::2, 1] = rng.normal(size=100)
    cases = {"predictions": logits, "groups": groups, "class_names": names, "resamples": 200}
    listed = [[name for name, present in zip(names, row, strict=True) if present] for row in labels]
    for references in (labels, listed, ["|".join(row) or "No Finding" for row in listed]):
        found = metric.compute(references=references, **cases)
        assert found["overall"] == pytest.approx(roc_auc_score(labels, logits))
        assert found["groups"]["b"]["value"] == pytest.approx(roc_auc_score(labels[1::2], logits[1::2]))
        assert (found["verdict"], found["worst_finding"], found["worst_group"]) == ("disparity", "mass", "b")
    logged = metric.for_trainer(groups, resamples=100)(EvalPrediction(logits, labels.astype(np.float32)))
    assert logged["auc"] == pytest.approx(roc_auc_score(labels, logits))
    labels[:50, 0] = -1
    with pytest.raises(InputError, match="--uncertain-labels"):
        metric.compute(references=labels, **cases)
    edema = metric.compute(references=labels, **cases, uncertain_labels="ignore", class_name="edema")
    assert edema["overall"] == pytest.approx(roc_auc_score(labels[50:, 0], logits[50:, 0]))
