"""A decision rule on a table: `audit`, a stored audit and `calibrate`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from fairdomain_hf import DecisionRule, InputError, audit, calibrate, plan
from fairdomain_hf.reports import save_audit
from fairdomain_hf.scoring.audit.command import load_audit
from fairdomain_hf.scoring.cases.decision import ClassRule, decisions

# It takes 2 from the log-odds, by which the scores below are too high.
RULE = DecisionRule("classification", {"1": ClassRule(0.8, {"female": 0.6}, [-30, 30], [-32, 28])}, attribute="sex")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 2000)
    label = (rng.random(2000) < expit(odds)).astype(int)
    return pd.DataFrame({"sex": ["F", "M"] * 1000, "label": label, "score": expit(odds + 2)})


def overall(found):
    return {each["metric"]: each["overall"] for each in found.to_dict(False)["results"]}


def sensitivity(frame, thresholds):
    return (frame["score"] >= thresholds)[frame["label"] == 1].mean()


def test_a_class_with_a_threshold_is_called_just_when_it_reaches_it():
    scores, thresholds = np.array([[0.5, 0.3, 0.2], [0.2, 0.7, 0.1], [0.3, 0.1, 0.6]]), np.array([np.nan, np.nan, 0.2])
    assert decisions(scores, thresholds, scores, True).argmax(1).tolist() == [2, 1, 2]
    assert decisions(scores, thresholds + 0.5, scores, True).argmax(1).tolist() == [0, 1, 0]
    assert decisions(scores, thresholds, scores, False).tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 1]]


def test_the_recalibration_is_numpys_interpolation():
    rng = np.random.default_rng(0)
    knots, odds, places = np.sort(rng.normal(size=9)), rng.normal(size=9), rng.normal(0, 2, 200)
    found = ClassRule(None, {}, knots.tolist(), odds.tolist()).recalibrated(places)
    assert np.allclose(logit(found), np.interp(places, knots, odds))


def test_an_audit_follows_a_rule_and_opens_without_it(frame, tmp_path):
    path = RULE.save(tmp_path / "rule")
    found, plain = audit(frame, threshold=str(path.parent), resamples=100), overall(audit(frame, resamples=100))
    scores = overall(found)
    assert scores["sensitivity"] == pytest.approx(sensitivity(frame, np.where(frame["sex"] == "F", 0.6, 0.8)))
    assert abs(scores["calibration_bias"]) < 0.02 < 0.2 < plain["calibration_bias"] and scores["auc"] == plain["auc"]
    assert "0.6 to 0.8, by case" in " ".join(found.notes)
    save_audit(found, tmp_path / "audit")
    path.unlink()
    assert overall(load_audit(tmp_path / "audit")) == pytest.approx(scores)
    assert json.loads((tmp_path / "audit/audit.json").read_text())["format_version"] == 3


def test_a_tables_thresholds_hold_unless_the_flag_is_given(frame):
    carried = frame.assign(**{"threshold:1": np.resize([0.9, 0.9, np.nan], 2000)})
    for flag, used in ((None, carried["threshold:1"].fillna(0.5)), (0.7, 0.7), ("none", 0.5)):
        found = audit(carried, threshold=flag, resamples=100)
        assert overall(found)["sensitivity"] == pytest.approx(sensitivity(frame, used))


def test_without_its_attribute_a_rule_uses_the_shared_threshold_and_says_so(frame):
    found = audit(frame.drop(columns="sex"), threshold=RULE, resamples=100)
    assert overall(found)["sensitivity"] == pytest.approx(sensitivity(frame, 0.8))
    assert "the shared threshold" in " ".join(found.notes)


def test_a_rule_for_other_scores_is_refused(frame, tmp_path):
    named = frame.rename(columns={"score": "score:flu"}).replace({"label": {0: "well", 1: "flu"}})
    with pytest.raises(InputError, match="rule is for gout"):
        audit(named, threshold=DecisionRule("classification", {"gout": ClassRule(0.2)}))
    with pytest.raises(InputError, match="another scale"):
        audit(frame.assign(score=100 * frame["score"]), threshold=RULE)
    with pytest.raises(InputError, match="no saved rule's path"):
        audit(frame, threshold=tmp_path / "mistyped")
    with pytest.raises(InputError, match="has threshold:0"):
        audit(frame.assign(**{"threshold:0": 0.3}))


@pytest.mark.parametrize("damage", [{"threshold": "high"}, {"threshold": None}, {"odds": [1]}, {"knots": [30, -30]}])
def test_a_damaged_rule_is_refused(damage, tmp_path):
    stored = json.loads((path := RULE.save(tmp_path)).read_text())
    path.write_text(json.dumps(stored | {"classes": {"1": stored["classes"]["1"] | damage}}))
    with pytest.raises(InputError, match="damaged"):
        DecisionRule.load(path)


def test_calibrating_again_keeps_the_sensitivity_of_a_tables_thresholds_or_a_rules_goal(frame):
    new = frame.assign(label="", score=expit(logit(frame["score"]) - 1))
    for thresholds in (0.9, np.where(frame["sex"] == "F", 0.7, 0.95)):
        rule = calibrate([frame.assign(**{"threshold:1": thresholds}), new])
        goal = sensitivity(frame, thresholds)
        assert rule.decide(new)[frame["label"] == 1].mean() == pytest.approx(goal, abs=0.04)
        assert calibrate(frame, threshold=rule).goals == {"sensitivity": round(goal, 3)}


@pytest.mark.parametrize("threshold", [0.9, RULE])
def test_a_plan_passes_its_threshold_on_to_the_audit(frame, threshold):
    unlabelled = frame.drop(columns="label")
    planned = plan(unlabelled, labels=200, threshold=threshold).table
    used = 0.9 if threshold == 0.9 else np.where(frame["sex"] == "F", 0.6, 0.8)
    found = audit(planned.assign(label=frame["label"]), resamples=100)
    assert overall(found)["sensitivity"] == pytest.approx(sensitivity(frame, used))
    carried = plan(planned.drop(columns=["to_label", "label_chance"]), labels=200).table["label_chance"]
    assert carried.equals(planned["label_chance"]) and not carried.equals(
        plan(unlabelled, labels=200).table["label_chance"]
    )


def test_a_rule_for_findings_says_that_unlabelled_scores_are_findings(frame):
    scores = pd.DataFrame({"score:mass": frame["score"], "score:edema": 1 - frame["score"]})
    planned = plan(scores, labels=50, threshold=DecisionRule("multi-label", {"mass": ClassRule(0.2)}))
    assert list(planned.worklist)[-2:] == ["label:mass", "label:edema"] and set(planned.table["threshold:mass"]) == {
        0.2
    }
