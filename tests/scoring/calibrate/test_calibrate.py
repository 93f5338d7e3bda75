"""Simulated scores, whose true rates follow from the normal law: a positive's logit lies `apart` above a negative's."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import norm

import fairdomain_hf
from fairdomain_hf import DecisionRule, InputError, calibrate
from fairdomain_hf.cli import main
from fairdomain_hf.scoring.cases.decision import ClassRule


def scanner(count, prevalence=0.3, shift=0.0, apart=2.0, seed=0, **columns):
    rng = np.random.default_rng(seed)
    label = (rng.random(count) < prevalence).astype(int)
    return pd.DataFrame({"label": label, "score": expit(apart * label + rng.normal(size=count) + shift), **columns})


def true_sensitivity(threshold, shift=0.0, apart=2.0):
    return norm.sf(logit(threshold) - shift - apart)


def planned(table, labels):
    plan = fairdomain_hf.plan(table.drop(columns="label"), labels=labels).table
    return plan.assign(label=table["label"].where(plan["to_label"]))


OLD = scanner(6000)


def test_a_goal_is_carried_to_shifted_scores_without_a_label():
    rule = calibrate([OLD, scanner(3000, shift=-2, seed=1).drop(columns="label")], threshold="sensitivity=0.9")
    assert true_sensitivity(rule.classes["1"].threshold, shift=-2) == pytest.approx(0.9, abs=0.025)
    assert rule.expected["1"]["unchanged"]["overall"]["sensitivity"]["value"] == pytest.approx(norm.sf(0.72), abs=0.05)
    assert any("assumes" in note for note in rule.notes)


def test_a_few_labels_show_that_the_condition_is_rarer():
    """A plan holds about ten positives, so one draw's sensitivity scatters widely."""
    old = scanner(6000, prevalence=0.5, apart=3)
    draws = [scanner(3000, prevalence=0.08, shift=1, apart=3, seed=seed) for seed in range(1, 6)]
    blind = calibrate([old, draws[0][["score"]]], threshold="sensitivity=0.9")
    assert true_sensitivity(blind.classes["1"].threshold, 1, 3) > 0.99
    told = [calibrate([old, planned(new, 120)], threshold="sensitivity=0.9") for new in draws]
    reached = [true_sensitivity(rule.classes["1"].threshold, 1, 3) for rule in told]
    assert np.mean(reached) == pytest.approx(0.9, abs=0.04)
    low, high = told[0].expected["1"]["overall"]["prevalence"]["interval"]
    assert low < 0.08 < high < 0.2


def test_many_labels_overrule_the_old_scanner():
    rule = calibrate([OLD, scanner(6000, apart=1, seed=1)], threshold="specificity=0.8")
    assert norm.cdf(logit(rule.classes["1"].threshold)) == pytest.approx(0.8, abs=0.02)
    expected = rule.expected["1"]
    assert expected["overall"]["sensitivity"]["value"] == pytest.approx(norm.sf(norm.ppf(0.8) - 1), abs=0.04)
    assert expected["auc"]["value"] == pytest.approx(norm.cdf(1 / np.sqrt(2)), abs=0.02)
    assert expected["ranking_is_broken"]


def test_the_probabilities_are_those_of_bayes_rule():
    rule = calibrate(scanner(20_000, shift=1.5), threshold="sensitivity=0.9")
    places = np.array([0.0, 1.0, 2.0])
    found = rule.probabilities(pd.DataFrame({"score": expit(places + 1.5)}))
    assert found.tolist() == pytest.approx(expit(logit(0.3) + 2 * places - 2), abs=0.03)


def test_an_old_threshold_keeps_its_sensitivity():
    rule = calibrate([OLD, scanner(3000, shift=1, seed=1)[["score"]]], threshold=expit(1.5))
    assert logit(rule.classes["1"].threshold) == pytest.approx(2.5, abs=0.12)


def test_copies_of_a_patients_image_do_not_narrow_the_intervals():
    table = scanner(600).assign(patient_id=range(600))
    once, often = (calibrate(pd.concat([table] * count), threshold="sensitivity=0.9") for count in (1, 6))
    widths = [np.ptp(each.expected["1"]["overall"]["sensitivity"]["interval"]) for each in (once, often)]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)


@pytest.fixture(scope="module")
def two_groups():
    """Women's scores lie 1 lower. Three children are too few for a group."""
    men, women = scanner(4000, sex="M"), scanner(4000, shift=-1, seed=1, sex="F")
    return pd.concat([men, women, scanner(3, seed=2, sex="child")], ignore_index=True)


def test_one_threshold_meets_the_goal_for_the_worst_served_group(two_groups):
    rule = calibrate(two_groups, "sex", threshold="sensitivity=0.9")
    assert true_sensitivity(rule.classes["1"].threshold, shift=-1) == pytest.approx(0.9, abs=0.025)
    assert true_sensitivity(rule.expected["1"]["ignoring_groups"]["threshold"], shift=-1) < 0.86
    assert rule.attribute is None


def test_each_group_can_have_its_own_threshold_and_the_unknown_get_the_shared_one(two_groups, tmp_path):
    rule = calibrate(two_groups, "sex", threshold="sensitivity=0.9", by_group=True)
    women, men = rule.classes["1"].by_group.values()
    assert [true_sensitivity(women, shift=-1), true_sensitivity(men)] == pytest.approx([0.91] * 2, abs=0.025)
    assert "child" not in rule.save(tmp_path).read_text()
    rows = pd.DataFrame({"Score": expit(0.2), "Sex": ["female", "Male", None, "child"]}, index=[7, 7, 3, 1])
    assert DecisionRule.load(tmp_path).decide(rows).tolist() == [True, False, True, True]
    assert rule.decide(rows[["Score"]]).all()


def test_each_finding_gets_its_own_threshold_and_may_have_its_own_goal():
    parts = {"edema": scanner(4000, shift=-2), "mass": scanner(4000, seed=1)}
    table = pd.concat([part.add_suffix(f":{name}") for name, part in parts.items()], axis=1)
    called = calibrate(table, threshold="sensitivity=0.9,specificity:mass=0.95").decide(table)
    assert called["edema"][parts["edema"]["label"] == 1].mean() == pytest.approx(0.9, abs=0.015)
    assert called["mass"][parts["mass"]["label"] == 0].mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("as_logits", [False, True])
def test_of_several_classes_one_is_called_at_its_threshold_and_else_the_likeliest(as_logits):
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=4000)
    logits = 1.5 * np.eye(3)[label] + rng.normal(size=(4000, 3))
    table = pd.DataFrame(logits if as_logits else softmax(logits, 1), columns=["score:a", "score:b", "score:c"])
    table["label"] = np.array(list("abc"))[label]
    called = (rule := calibrate(table, threshold="sensitivity:b=0.95")).decide(table)
    assert called.equals(rule.decide(pd.DataFrame(softmax(logits, 1), columns=table.columns[:3])))
    assert (called.sum(axis=1) == 1).all()
    assert called["b"][label == 1].mean() == pytest.approx(0.95, abs=0.015)
    assert (called["a"] == (logits[:, 0] > logits[:, 2]))[~called["b"]].mean() > 0.97
    with pytest.raises(InputError, match=r"sensitivity:c=0\.9"):
        calibrate(table, threshold="sensitivity=0.9")


def test_the_old_scanners_blank_findings_are_negative_beside_a_plan():
    old, new = (scanner(2000, seed=seed).add_suffix(":mass") for seed in (0, 1))
    plan = fairdomain_hf.plan(new.assign(**{"label:mass": None}), labels=60).table
    new = plan.assign(**{"label:mass": new["label:mass"].where(plan["to_label"])})
    rule = calibrate([old.replace(0, np.nan), new], threshold="sensitivity=0.9", blank_labels="negative")
    assert rule.expected["mass"]["source_auc"]["value"] == pytest.approx(norm.cdf(2 / 2**0.5), abs=0.02)


def test_a_rule_that_is_saved_to_a_run_is_its_models(tmp_path):
    (tmp_path / "model").mkdir()
    DecisionRule("classification", {"1": ClassRule(0.5)}).save(tmp_path / "model")
    DecisionRule("classification", {"1": ClassRule(0.1)}).save(tmp_path)
    assert DecisionRule.load(tmp_path).classes["1"].threshold == 0.1


def test_a_vendors_ratings_get_a_threshold_between_two_of_them():
    table = OLD.assign(score=np.digitize(logit(OLD["score"]), [0, 1, 2, 3]) + 1)
    rule = calibrate(table, threshold="sensitivity=0.8")  # the ratings from 3 up find 84%, and from 4 up 50%
    assert rule.decide(pd.DataFrame({"score": [1, 2, 3, 4, 5]})).tolist() == [False, False, True, True, True]


def test_the_new_scanners_test_rows_and_the_old_ones_training_rows_play_no_part():
    new = scanner(1000, seed=1, split="train", domain="new")
    honest = pd.concat([OLD.assign(split="validation", domain="old"), new], ignore_index=True)
    others = [
        scanner(2000, shift=3, split=split, domain=domain) for split, domain in (("train", "old"), ("test", "new"))
    ]
    rules = [
        calibrate(each, threshold="sensitivity=0.9", target="new") for each in (honest, pd.concat([honest, *others]))
    ]
    assert rules[0].classes == rules[1].classes


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (OLD, {}, "Give 1 a goal"),
        (OLD, {"threshold": "ppv=0.9"}, "sensitivity or a specificity"),
        (OLD, {"threshold": "sensitivity=90"}, "between 0 and 1"),
        (OLD, {"threshold": "sensitivity=0.9,specificity=0.9"}, "only one goal"),
        (OLD, {"threshold": "sensitivity:mass=0.9"}, "names 'mass'"),
        (OLD, {"threshold": 0.5, "by_group": True}, "one attribute"),
        (OLD[["score"]], {"threshold": 0.5}, "old scanner's labelled scores"),
        (OLD.head(30), {"threshold": 0.5}, "has 30 cases"),
        (pd.DataFrame({"dice": OLD["score"]}), {"threshold": 0.5}, "classifier's scores"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(table, options, words):
    with pytest.raises(InputError, match=words):
        calibrate(table, **options)


@pytest.mark.parametrize(
    "damage", [{"classes": {"a": {"knots": [1], "odds": []}}}, {"classes": []}, {"task": None, "x": 1}]
)
def test_a_damaged_rule_is_refused(tmp_path, damage):
    path = DecisionRule("classification", {"a": ClassRule(0.5)}).save(tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(InputError, match="damaged"):
        DecisionRule.load(path)


def test_the_command_reads_a_worklist_needs_no_torch_and_says_when_the_ranking_is_broken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OLD.to_csv("old.csv", index=False)
    new = scanner(2000, apart=0, seed=1, patient_id=range(2000))
    new.drop(columns="label").to_csv("new.csv", index=False)
    assert main(["plan", "new.csv", "--labels", "160"]) == 0
    worklist = pd.read_csv("worklist.csv")
    worklist.assign(label=new["label"].to_numpy()[worklist["patient_id"]]).to_csv("labelled.csv", index=False)
    words = ["calibrate", "old.csv", "labelled.csv", "--threshold", "sensitivity=0.9", "--output-dir", "rule"]
    command = [sys.executable, "-X", "importtime", "-m", "fairdomain_hf", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert " torch\n" not in done.stderr and " pandas\n" in done.stderr
    assert (done.returncode, "ranking of 1 is broken" in done.stdout) == (3, True), done.stderr
    assert main(words) == 2  # a rule that may be in use is not replaced


def test_labels_show_that_the_new_scanner_hides_some_positives():
    """An eighth of them score as negatives do, so of all 0.875 x sf(t - 4) + 0.125 x sf(t) are found."""
    new = scanner(3000, prevalence=0.5, apart=4, seed=1)
    hidden = (new["label"] == 1) & (new.index % 8 == 0)
    new.loc[hidden, "score"] = expit(norm.ppf(np.linspace(0.01, 0.99, hidden.sum())))
    rule = calibrate([scanner(6000, prevalence=0.5, apart=4), planned(new, 200)], threshold="specificity=0.95")
    cut, expected = logit(rule.classes["1"].threshold), rule.expected["1"]["overall"]
    assert norm.cdf(cut) == pytest.approx(0.95, abs=0.025)
    low, high = expected["sensitivity"]["interval"]
    assert low < 0.875 * norm.sf(cut - 4) + 0.125 * norm.sf(cut) < high
