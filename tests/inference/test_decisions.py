"""One decision rule: `predict`, the pipeline, ONNX Runtime and the audit agree, and the rule goes with its weights."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from transformers import AutoModelForImageClassification, pipeline

from fairdomain_hf import DecisionRule, InputError, audit, evaluate_model, export_model, predict, train
from fairdomain_hf.cli import main
from fairdomain_hf.models import present
from fairdomain_hf.scoring.cases.decision import ClassRule
from tests.inference.stock import resnet

KNOTS, ODDS = [-1.0, 0.0, 1.0], [-4.0, -3.0, 1.0]
CLASSES = {
    "two": ["glaucoma", "normal"],
    "three": ["mild", "moderate", "severe"],
    "findings": ["drusen", "scar", "tear"],
}


def saved(folder, kind, rows):
    """A stock model whose logits spread around 0 on these rows."""
    network, processor = resnet(
        CLASSES[kind], problem_type="multi_label_classification" if kind == "findings" else None
    )
    model, ours = present(network, processor)
    with torch.no_grad():
        logits, layer = model(**ours(list(rows["file_name"]))).logits, network.classifier[1]
        layer.weight /= logits.std(0)[:, None]
        layer.bias[:] = (layer.bias - logits.mean(0)) / logits.std(0)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def rule_for(kind):
    bent = {"knots": KNOTS, "odds": ODDS}
    classes = {
        "two": {"1": ClassRule(0.2, {"f": 0.8}, **bent)},
        "three": {"severe": ClassRule(0.2, {"f": 0.5}, **bent), "mild": ClassRule(), "moderate": ClassRule(**bent)},
        "findings": {"tear": ClassRule(0.3, {"f": 0.7}, **bent), "drusen": ClassRule(0.6, **bent)},
    }[kind]
    return DecisionRule("multi-label" if kind == "findings" else "classification", classes, attribute="gender")


def by_hand(kind, table):
    """The classes that `rule_for` calls in each row."""
    female = table["gender"] == "female"
    if kind == "two":
        return np.where(table["score:glaucoma"] >= np.where(female, 0.8, 0.2), "glaucoma", "normal").tolist()
    if kind == "three":
        moderate = expit(np.interp(logit(table["score:moderate"]), KNOTS, ODDS))
        other = np.where(moderate > table["score:mild"], "moderate", "mild")
        return np.where(table["score:severe"] >= np.where(female, 0.5, 0.2), "severe", other).tolist()
    limits = {"drusen": 0.6, "scar": 0.5, "tear": np.where(female, 0.7, 0.3)}
    called = pd.DataFrame({name: table[f"score:{name}"] >= limit for name, limit in limits.items()})
    return ["|".join(called.columns[row]) or "no finding" for row in called.to_numpy()]


@pytest.fixture
def rows(table):
    rows = table[["file_name", "patient_id", "gender"]].head(24).copy()
    rows.loc[:3, "gender"] = ""
    return rows


@pytest.fixture
def ruled(rows, tmp_path):
    rule_for("two").save(saved(tmp_path / "ruled", "two", rows))
    return tmp_path / "ruled"


@pytest.mark.parametrize("kind", CLASSES)
def test_predict_the_pipeline_and_onnx_runtime_make_the_same_decisions(kind, rows, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder, names = saved(tmp_path / "model", kind, rows), np.array(CLASSES[kind])
    plain = predict(folder, rows, tmp_path / "plain").table
    rule_for(kind).save(folder)
    table = predict(folder, rows, tmp_path / "decided").table
    expected = by_hand(kind, plain)
    assert table["prediction"].tolist() == expected != plain["prediction"].tolist() and len(set(expected)) > 1
    assert table.filter(like="score:").equals(plain.filter(like="score:"))

    inputs = [{"image": row["file_name"], "gender": row["gender"]} for row in rows.to_dict("records")]
    answers = pipeline("image-classification", model=str(folder))(inputs, batch_size=5)
    called = [sorted(each["label"] for each in answer if each["called"]) for answer in answers]
    assert ["|".join(each) or "no finding" for each in called] == expected
    assert all(answer[0]["called"] for answer, each in zip(answers, called, strict=True) if each)

    session = onnxruntime.InferenceSession(export_model(folder, tmp_path / "onnx"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["decision_group"])["groups"] == ["f"]
    processor = present(folder)[1]
    images = np.stack([processor.shrink(processor.read(name)) for name in rows["file_name"]])
    feed = {"image": images, "decision_group": (rows["gender"] == "female").to_numpy(np.int64)}
    probabilities, decisions = session.run(["probabilities", "decisions"], feed)
    assert ["|".join(names[row]) or "no finding" for row in decisions] == expected
    shown = names[0] if kind == "two" else names[-1]
    assert np.allclose(probabilities[:, list(names).index(shown)], table[f"probability:{shown}"], atol=1e-3)


def test_the_probability_and_the_confidence_are_the_recalibrated_ones(ruled, rows, tmp_path):
    table = predict(ruled, rows, tmp_path / "out").table
    chance = expit(np.interp(logit(table["score:glaucoma"]), KNOTS, ODDS))
    assert np.allclose(table["probability:glaucoma"], chance)
    assert np.allclose(table["confidence"], np.where(table["prediction"] == "glaucoma", chance, 1 - chance))
    assert table["threshold:glaucoma"].tolist() == np.where(rows["gender"] == "female", 0.8, 0.2).tolist()


@pytest.mark.parametrize("positive", [None, "normal"])
def test_evaluate_and_an_audit_of_predictions_count_the_calls_that_predict_makes(positive, ruled, rows, tmp_path):
    rows = rows.assign(label=np.resize(["glaucoma", "normal", "normal"], len(rows)))
    table = predict(ruled, rows, tmp_path / "out").table
    sick = table["label"] == (positive or "glaucoma")
    expected = (table["prediction"] == table["label"])[sick].mean()
    flags = {"positive_label": positive, "resamples": 100}
    audits = [
        audit(tmp_path / "out/predictions.csv", **flags),
        evaluate_model(ruled, rows_file(rows, tmp_path), tmp_path / "evaluated", split="all", **flags).audit,
    ]
    for found in audits:
        (result,) = (each for each in found.to_dict(False)["results"] if each["metric"] == "sensitivity")
        assert result["overall"] == pytest.approx(expected)


def rows_file(rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def test_the_flag_takes_the_place_of_the_models_rule(ruled, rows, tmp_path, capsys):
    def calls(name, *flags):
        assert (
            main(["predict", str(ruled), str(rows_file(rows, tmp_path)), "--output-dir", str(tmp_path / name), *flags])
            == 0
        )
        table = pd.read_csv(tmp_path / name / "predictions.csv")
        return table, (table["prediction"] == "glaucoma").tolist()

    table, called = calls("number", "--threshold", "0.35")
    assert called == (table["score:glaucoma"] >= 0.35).tolist() and "probability:glaucoma" not in table
    table, called = calls("none", "--threshold", "none")
    assert called == (table["score:glaucoma"] >= 0.5).tolist() and "threshold:glaucoma" not in table
    DecisionRule("classification", {"Glaucoma": ClassRule(0.9)}).save(tmp_path / "rule")
    table, called = calls("saved", "--threshold", str(tmp_path / "rule"))
    assert called == (table["score:glaucoma"] >= 0.9).tolist()
    with pytest.raises(InputError, match="no labels here"):
        predict(ruled, rows, tmp_path / "goal", threshold="sensitivity=0.9")
    with pytest.raises(InputError, match="rule is for melanoma"):
        predict(ruled, rows, tmp_path / "other", threshold=DecisionRule("classification", {"melanoma": ClassRule(0.2)}))


def test_without_its_attribute_a_rule_uses_the_shared_threshold_and_says_so(ruled, rows, tmp_path, capsys):
    table = predict(ruled, list(rows["file_name"]), tmp_path / "out").table
    assert set(table["threshold:glaucoma"]) == {0.2} and "the shared threshold" in capsys.readouterr().out
    told = predict(ruled, list(rows["file_name"]), tmp_path / "told", patient="gender=F").table
    assert set(told["threshold:glaucoma"]) == {0.8} and "the shared threshold" not in capsys.readouterr().out
    with pytest.warns(UserWarning, match="the shared threshold"):
        pipeline("image-classification", model=str(ruled))(rows["file_name"][0])


def test_a_rule_goes_with_its_weights_and_no_further(ruled, saved_model, tmp_path):
    assert type(AutoModelForImageClassification.from_pretrained(ruled)).__name__ == "ResNetForImageClassification"
    ours = shutil.copytree(saved_model("classifier"), tmp_path / "ours")
    rule_for("two").save(ours)
    for folder in (ruled, ours):
        model, _ = present(folder)
        model.save_pretrained(copy := tmp_path / f"copy of {folder.name}")
        assert DecisionRule.load(copy) == model.decision_rule == rule_for("two")
        model, _ = present(model, training=True)
        model.save_pretrained(copy)
        assert (copy / "decision.json").exists()  # the weights are still those that it was fitted for
        next(model.parameters()).data += 1
        model.save_pretrained(copy)
        assert not (copy / "decision.json").exists()


def test_a_model_that_is_trained_further_loses_its_rule(ruled, rows, tmp_path):
    data = rows_file(
        rows.assign(label=np.resize(["glaucoma", "normal"], len(rows)), split=["train"] * 16 + ["test"] * 8), tmp_path
    )
    run = train(
        model=ruled,
        data=data,
        max_steps=1,
        output_dir=tmp_path / "run",
        positive_label="glaucoma",
        use_cpu=True,
        save_strategy="no",
    )
    assert not list(run.folder.rglob("decision.json")) and (ruled / "decision.json").exists()
    assert "threshold:" not in (run.folder / "audit/cases.csv").read_text()
