"""`adapt` on classifiers. Red shows a class weakly and green strongly, and the given models look only at red."""

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import ClassLabel, Dataset
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from transformers import AutoModelForImageClassification, ResNetConfig, ViTImageProcessorPil

import fairdomain_hf
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import FairProcessor, present
from fairdomain_hf.models.architectures.classifier import Classifier
from fairdomain_hf.scoring.cases.decision import ClassRule, DecisionRule
from fairdomain_hf.trainers.adapt import command
from fairdomain_hf.trainers.adapt.candidates import BaseModel, Candidate, FineTuned
from fairdomain_hf.trainers.adapt.last_layer import LastLayer
from fairdomain_hf.trainers.adapt.operating_point import threshold_calling
from fairdomain_hf.trainers.adapt.passes import Passes
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from tests.trainers.tiny import differing, state_of

CLASSES = ["normal", "sick"]
RESNET = {"embedding_size": 4, "hidden_sizes": [6], "depths": [1], "layer_type": "basic"}


def colours(count, seed=0):
    rng, sick = np.random.default_rng(seed), np.arange(count) % 2
    return (110 + 20 * (rng.normal(size=(count, 3)) + np.outer(sick, [1, 2, 0]))).clip(0, 255).astype(np.uint8), sick


def pictures(shades):
    return [Image.new("RGB", (32, 32), tuple(each)) for each in shades.tolist()]


def cohort(count=160, labelled=60, labels=None, names=CLASSES):
    shades, sick = colours(count)
    labels = [*map(int, (sick if labels is None else labels)[:labelled]), *[None] * (count - labelled)]
    rows = Dataset.from_dict({"image": pictures(shades), "label": labels, "age": [40, 40, 70, 70] * (count // 4)})
    return rows.cast_column("label", ClassLabel(names=names))


def network(outputs=1, *after, bias=True):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, outputs, bias), *after)
    module[2].weight.data = torch.outer(torch.arange(outputs) + 1.0, torch.tensor([12.0, 0, 0]))
    if bias:
        module[2].bias.data = -6 * (torch.arange(outputs) + 1.0)
    return module


def wrapped(module=None, names=CLASSES, task="classification"):
    return fairdomain_hf.wrap(module or network(), task, names, 32)


def fresh_scores(model):
    (shades, sick), (model, processor) = colours(600, seed=1), present(model, module=network())
    with torch.no_grad():
        scores = model(**processor(pictures(shades))).logits.softmax(1)[:, 1].numpy()
    return pd.DataFrame({"score": scores, "sick": sick == 1, "age": [40, 40, 70, 70] * 150}), model.decision_rule


def test_it_refits_the_last_layer_in_one_pass_and_calls_as_many_as_before(tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(FineTuned, "trained")
    model, seen = wrapped(), []
    model.network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    outcome = fairdomain_hf.adapt(model, cohort(), tmp_path / "out")
    assert outcome.record["chosen"] == LastLayer.name and 160 <= sum(seen) < 170
    assert not differing(state_of(model), state_of(wrapped())) and model.decision_rule is None
    (before, _), (after, rule) = fresh_scores(wrapped()), fresh_scores(outcome.folder)
    assert roc_auc_score(after["sick"], after["score"]) > roc_auc_score(before["sick"], before["score"]) + 0.1
    assert rule.decide(after).mean() == pytest.approx((before["score"] >= 0.5).mean(), abs=0.06)

    shades, sick = colours(160)
    called, old = shades[:60, 0] >= 127.5, np.arange(60) % 4 >= 2
    point = outcome.record["operating_point"]
    assert point["before"]["sensitivity"]["groups"]["age"]["60+"] == pytest.approx(
        called[old & (sick[:60] == 1)].mean()
    )
    assert point["before"]["specificity"]["overall"] == pytest.approx(1 - called[sick[:60] == 0].mean())
    assert all(point["after"][rate]["overall"] > point["before"][rate]["overall"] for rate in point["after"])
    assert "as many cases positive as before" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_goal_is_met_on_the_new_scores(is_stored, tmp_path):
    model, flags = wrapped(), {"threshold": "sensitivity=0.9"}
    if is_stored:
        scores = fresh_scores(model)[0]
        model.decision_rule, flags = fairdomain_hf.calibrate(scores.assign(label=1 * scores["sick"]), **flags), {}
    outcome = fairdomain_hf.adapt(model, cohort(labelled=120), tmp_path / "out", **flags)
    after, rule = fresh_scores(outcome.folder)
    called = rule.decide(after)
    assert rule.goals == outcome.record["operating_point"]["goals"] == {"sensitivity": 0.9}
    assert 0.84 < called[after["sick"]].mean() < 0.98 and called[~after["sick"]].mean() < 0.3


def test_groups_keep_their_own_thresholds(tmp_path):
    model = wrapped()
    model.decision_rule = old = DecisionRule("classification", {"sick": ClassRule(0.6, {"60+": 0.2})}, attribute="age")
    before = fresh_scores(model)[0]
    after, rule = fresh_scores(fairdomain_hf.adapt(model, cohort(240), tmp_path / "out").folder)
    shares = [
        each.decide(table).groupby(table["age"]).mean().tolist() for each, table in ((old, before), (rule, after))
    ]
    assert shares[0][1] > shares[0][0] + 0.4 and shares[1] == pytest.approx(shares[0], abs=0.1)


def test_a_goal_holds_for_the_named_groups_where_the_data_lacks_those_of_the_rule(tmp_path):
    model = wrapped()
    model.decision_rule = DecisionRule("classification", {"sick": ClassRule(0.6, {"f": 0.2})}, attribute="sex")
    outcome = fairdomain_hf.adapt(model, cohort(), tmp_path / "out", threshold="sensitivity=0.9", attributes="age")
    assert list(DecisionRule.load(outcome.folder).expected["sick"]["groups"]) == ["age"]
    assert any("sex" in note for note in outcome.record["notes"])


def test_a_rule_for_other_scores_than_probabilities_is_refused(tmp_path):
    rule = DecisionRule("classification", {"sick": ClassRule(0.5)}, scale="numbers")
    with pytest.raises(fairdomain_hf.InputError, match="no probabilities"):
        fairdomain_hf.adapt(wrapped(), cohort(), tmp_path / "out", threshold=rule)


def test_shuffled_labels_change_neither_the_weights_nor_the_rule(tmp_path):
    model = wrapped()
    model.decision_rule = DecisionRule("classification", {"sick": ClassRule(0.3)})
    rows = cohort(labels=np.random.default_rng(0).permutation(160) % 2)
    outcome = fairdomain_hf.adapt(model, rows, tmp_path / "out", threshold="sensitivity=0.9")
    saved = present(outcome.folder, module=network())[0]
    assert outcome.decision == "kept" and not differing(state_of(model), state_of(saved))
    assert saved.decision_rule.classes["sick"].threshold == 0.3


def test_a_model_that_is_right_already_is_kept_and_gets_the_threshold(tmp_path):
    module = network()
    module[2].weight.data, module[2].bias.data = torch.tensor([[12.75, 25.5, 0]]), torch.tensor([-19.0])
    outcome = fairdomain_hf.adapt(wrapped(module), cohort(), tmp_path / "out", threshold=0.2)
    assert outcome.record["candidates"][1]["objection"] == "the labels favour the present weights"
    assert DecisionRule.load(outcome.folder).classes["sick"].threshold == 0.2


def test_a_goal_that_the_labels_cannot_fit_is_refused(tmp_path):
    with pytest.raises(fairdomain_hf.InputError, match=r"goal cannot be fitted for sick. That takes 10"):
        fairdomain_hf.adapt(wrapped(), cohort(labelled=12), tmp_path / "out", threshold="sensitivity=0.9")


@pytest.mark.parametrize("labelled", [0, 2])
def test_an_unchecked_change_keeps_the_operating_point_too(labelled, tmp_path):
    module = nn.Sequential(nn.BatchNorm2d(3), network()).eval()
    outcome = fairdomain_hf.adapt(wrapped(module), cohort(labelled=labelled), tmp_path / "out", unchecked=True)
    model, processor = present(outcome.folder, module=module)
    shades = colours(160)[0]
    scores = model(**processor(pictures(shades))).logits.softmax(1)[:, 1]
    called = (scores >= model.decision_rule.classes["sick"].threshold).sum().item()
    assert called == pytest.approx((shades[:, 0] >= 128).sum(), abs=3) and outcome.record["operating_point"] is None


def test_enough_labels_bring_fine_tuning_in(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "WORTH_TRAINING", 30)
    monkeypatch.setattr(FineTuned, "trained", lambda self, *_: self.base.copy().state_dict())
    for labelled, is_tried in ((58, False), (60, True)):
        record = fairdomain_hf.adapt(wrapped(), cohort(60, labelled), tmp_path / str(labelled)).record
        assert ("fine-tuned" in [each["name"] for each in record["candidates"]]) == is_tried


def test_findings_keep_their_rule_where_one_is_too_rare_for_the_goal(tmp_path):
    shades, sick = colours(120)
    for case, picture in enumerate(pictures(shades)):
        picture.putpixel((0, 0), (case, 0, 0))
        picture.save(tmp_path / f"{case}.png")
    table = {"file_name": [f"{case}.png" for case in range(120)], "label:Mass": sick, "label:rare": shades[:, 0] > 160}
    pd.DataFrame(table).to_csv(tmp_path / "cases.csv", index=False)
    model = wrapped(network(2), ["rare", "Mass"], "multi-label")
    outcome = fairdomain_hf.adapt(model, tmp_path / "cases.csv", tmp_path / "out", threshold="sensitivity=0.9")
    assert outcome.decision == "adapted" and DecisionRule.load(outcome.folder).goals == {"sensitivity:mass": 0.9}
    assert any("cannot be fitted for" in note and "rare" in note for note in outcome.record["notes"])
    assert outcome.record["operating_point"]["after"]["sensitivity"]["classes"]["mass"]["overall"] > 0.85


def test_one_of_several_classes_can_have_a_goal(tmp_path):
    names, labels = ["normal", "sick", "blue"], np.where(colours(160)[0][:, 2] > 125, 2, colours(160)[1])
    rows = cohort(labelled=120, labels=labels, names=names)
    outcome = fairdomain_hf.adapt(wrapped(network(3), names), rows, tmp_path / "out", threshold="sensitivity:sick=0.9")
    thresholds = {name: each.threshold for name, each in DecisionRule.load(outcome.folder).classes.items()}
    assert outcome.decision == "adapted" and [name for name in names if thresholds[name]] == ["sick"]
    assert outcome.record["operating_point"]["after"]["sensitivity"]["classes"]["sick"]["overall"] > 0.85


def stock():
    config = ResNetConfig(**RESNET, id2label={0: "sick", 1: "normal"})
    return AutoModelForImageClassification.from_config(config), ViTImageProcessorPil(size=32)


def ours(heads):
    names = dict(enumerate(CLASSES))
    model = Classifier.from_backbone(backbone_config=ResNetConfig(**RESNET), id2label=names, image_size=32)
    return model.with_heads(heads), FairProcessor(32)


def last_layer_of(model, processor=None):
    given, cases = (
        Predictor.load(model, processor=processor),
        Cases(fairdomain_hf.data.as_rows(cohort(24, 24))["train"]),
    )
    base = BaseModel(given.model, given.processor, AdaptSettings(), None, Passes(given))
    return LastLayer.if_possible(base, cases), cases


@pytest.mark.parametrize(
    "build",
    [
        stock,
        lambda: ours(1),
        lambda: ours(2),
        lambda: [wrapped()],
        lambda: [wrapped(network(2, nn.LogSoftmax(1), bias=False))],
    ],
    ids=["stock", "ours", "two heads", "one logit", "no bias"],
)
def test_the_saved_weights_predict_what_the_embeddings_did(build):
    torch.manual_seed(0)
    candidate, cases = last_layer_of(*build())
    candidate.fit([cases, cases.select(np.arange(24) < 16)])
    quick, whole = candidate.predict(cases)["score:sick"], Candidate.predict(candidate, cases)["score:sick"]
    assert np.allclose(quick, whole, atol=1e-3)
    assert not np.allclose(quick, candidate.base.passes.predictions(cases)["score:sick"], atol=0.05)
    changed = differing(state_of(candidate.base.model), state_of(candidate.model()))
    assert {name.rpartition(".")[0] for name in changed} == {candidate.layer}


def test_a_layer_that_is_not_last_is_not_refitted():
    assert last_layer_of(wrapped(network(2, nn.LeakyReLU())))[0] is None


@pytest.mark.parametrize(("count", "expected"), [(0, 0.5), (1, 0.39), (2, 0.19), (3, 0.09)])
def test_a_threshold_that_calls_so_many(count, expected):
    scores = np.array([0.1, 0.4, 0.2])
    threshold = threshold_calling(count, scores, near=0.5)
    assert (scores >= threshold).sum() == count and threshold == pytest.approx(expected, abs=0.011)
