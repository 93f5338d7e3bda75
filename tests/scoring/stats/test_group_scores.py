"""Several models' scores on the same cases, in shared resamples."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import recall_score, roc_auc_score

import fairdomain_hf
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.group_scores import PairedScorer

SETTINGS = AuditSettings(attributes=["sex"], blank_labels="ignore")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_each_model_is_scored_with_the_weights_of_the_plan(rng):
    weights, truth = 1 / rng.uniform(0.1, 1, 40), rng.integers(2, size=(40, 2)).astype(float)
    truth[:5, 1] = np.nan
    one, other = (pd.DataFrame(rng.random((40, 2)), columns=["score:A", "score:b"]) for _ in range(2))
    cases = one.assign(sex="f", label_chance=1 / weights, **{"label:a": truth[:, 0], "label:b": truth[:, 1]})
    scorer = PairedScorer(cases, SETTINGS)
    for scores, measures in ((one, scorer.measures()), (other, scorer.measures(other))):
        areas = [
            roc_auc_score(truth[skip:, k], scores.iloc[skip:, k], sample_weight=weights[skip:])
            for k, skip in enumerate((0, 5))
        ]
        assert scorer.by_group(measures).groups["sex", "f"][0] == pytest.approx(np.mean(areas))


def test_a_second_model_needs_only_the_labelled_cases_and_stands_for_all(rng):
    """Dice follows the confidence exactly, so the weights give the mean of all cases from any few."""
    confidence, drawn = rng.uniform(0.5, 0.9, 200), np.arange(200) < 40
    cases = pd.DataFrame({"sex": "f", "confidence": confidence, "label_chance": 0.2, "to_label": drawn})
    scorer = PairedScorer(cases.assign(dice=np.where(drawn, confidence, np.nan)), SETTINGS)
    other = pd.DataFrame({"dice": confidence[drawn] / 2, "confidence": rng.random(40)})
    assert abs(confidence[drawn].mean() - confidence.mean()) > 0.001
    assert scorer.score(scorer.measures(other), scorer.everyone) == pytest.approx(confidence.mean() / 2)


def test_resamples_are_paired_and_keep_a_patients_images_together(rng):
    dice = rng.uniform(0.2, 0.8, 50)
    cases = pd.DataFrame({"patient_id": np.repeat(range(50), 4), "sex": "f", "dice": np.repeat(dice, 4)})
    scorer = PairedScorer(cases, SETTINGS)
    before, after = (scorer.by_group(scorer.measures(each)).overall for each in (None, cases[["dice"]] + 0.1))
    assert after - before == pytest.approx(0.1, abs=1e-5)
    # Student's one-sided 95% for 49 degrees of freedom is 1.677.
    margin = scorer.margin_of_error(before, scorer.everyone, 0.95)
    assert margin == pytest.approx(1.677 * dice.std(ddof=1) / 50**0.5, rel=0.07)
    left_out = scorer.by_group(scorer.measures(), left_out=True).overall
    assert np.corrcoef(before, left_out)[0, 1] == pytest.approx(-((np.e - 1) ** -0.5), abs=0.06)


def test_any_metric_of_the_audit_and_no_group_of_too_few_patients(rng):
    cases = pd.DataFrame({"sex": ["f"] * 56 + ["m"] * 4, "label": [0, 1] * 30, "score": rng.random(60)})
    scorer = PairedScorer(cases, SETTINGS, "sensitivity")
    scores = scorer.by_group(scorer.measures())
    assert scores.overall[0] == pytest.approx(recall_score(cases["label"], cases["score"] >= 0.5))
    assert list(scores.groups) == [("sex", "f")]


def test_several_classes_get_the_audits_score_and_a_group_that_lacks_one_is_scored_on_the_rest(rng):
    labels, drawn = rng.integers(3, size=400), rng.random(400) < 0.3
    scores = softmax(np.eye(3)[labels] + rng.normal(size=(400, 3)), axis=1)
    lacking = (labels < 2) & (np.arange(400) < 150)
    cases = pd.DataFrame(scores, columns=["score:a", "score:b", "score:c"]).assign(
        label=np.where(drawn, np.array(list("abc"))[labels], ""), sex=np.where(lacking, "m", "f"), label_chance=0.3
    )
    results = fairdomain_hf.audit(cases, "sex", resamples=100).to_dict(withhold=False)["results"]
    audited = {each["class_name"]: each["groups"] for each in results if each["metric"] == "auc"}
    scorer = PairedScorer(cases, SETTINGS)
    found = scorer.by_group(scorer.measures()).groups
    assert found["sex", "f"][0] == pytest.approx(audited[None]["f"]["value"])
    assert found["sex", "m"][0] == pytest.approx(np.mean([audited[name]["m"]["value"] for name in "ab"]))
