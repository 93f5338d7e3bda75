"""A classifier's scores: logits, the operating point, calibration, and several findings a case."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.reports import save_audit
from fairdomain_hf.scoring import group_scores
from fairdomain_hf.scoring.stats import resampling
from tests.scoring.cohorts import classified, pick, report, result

FINDINGS = ["edema", "mass", "nodule"]


def scored(label, scores):
    return pd.DataFrame({"label": label, **{f"score:{index}": column for index, column in enumerate(scores.T)}})


@pytest.mark.parametrize(("classes", "offset"), [(2, 0), (3, 0), (3, 50)])
def test_logits_give_the_results_of_their_softmax(classes, offset):
    rng = np.random.default_rng(0)
    label = rng.integers(classes, size=150)
    logits = rng.normal(size=(150, classes)) + np.eye(classes)[label] + rng.normal(offset, 4, (150, 1))
    ours, expected = (report(scored(label, each), ())["results"] for each in (logits, softmax(logits, axis=1)))
    assert [each["overall"] for each in ours] == pytest.approx([each["overall"] for each in expected])


def test_very_sure_logits_keep_their_order_and_percentages_are_no_logits():
    frame = classified(100)
    expected = metrics.roc_auc_score(frame["label"], frame["score"])
    for scores in (np.c_[-400 * frame["score"], 400 * frame["score"]], 100 * np.c_[1 - frame["score"], frame["score"]]):
        assert result(scored(frame["label"], scores), ())["overall"] == pytest.approx(expected)
    with pytest.raises(InputError, match="logits or separate ratings"):
        report(scored(frame["label"], np.random.default_rng(0).uniform(0, 100, (100, 2))), ())


def test_predictive_values_and_counts_equal_scikit_learns():
    frame = classified()
    results, truth, called = report(frame)["results"], frame["label"], frame["score"] >= 0.5
    ppv, npv = (pick(results, metric=name) for name in ("ppv", "npv"))
    assert (ppv["overall"], ppv["verdict"]) == (pytest.approx(metrics.precision_score(truth, called)), None)
    assert npv["overall"] == pytest.approx(metrics.precision_score(truth, called, pos_label=0))
    rows = frame["race"] == "asian"
    expected = dict(
        zip(("tn", "fp", "fn", "tp"), metrics.confusion_matrix(truth[rows], called[rows]).ravel(), strict=True)
    )
    assert pick(results, metric="sensitivity")["groups"]["asian"]["confusion"] == expected


@pytest.mark.parametrize("aim", ["sensitivity", "specificity"])
def test_an_aim_is_fitted_on_the_validation_rows_alone(aim):
    frame = classified(400).assign(split=["val", "test"] * 200)
    found = report(frame, threshold=f"{aim}=0.9")
    threshold, validation = found["settings"]["threshold"], frame[::2]
    fpr, tpr, cuts = metrics.roc_curve(validation["label"], validation["score"], drop_intermediate=False)
    expected = cuts[tpr >= 0.9][0] if aim == "sensitivity" else cuts[1 - fpr >= 0.9 - 1e-9][-1]
    assert ((validation["score"] >= threshold) == (validation["score"] >= expected)).all()
    assert threshold not in set(frame["score"])
    assert found["results"][0]["n"] == 200
    other = frame.assign(score=frame["score"].where(frame["split"] == "val", 1 - frame["score"]))
    assert report(other, (), threshold={aim: 0.9})["settings"]["threshold"] == threshold


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({}, {}, "rows whose split is validation"),
        ({"split": ["val", "test"] * 50}, {"split": "val"}, "judged on other rows"),
        ({"split": ["val", "test"] * 50, "patient_id": np.arange(100) // 2}, {}, "audited too"),
        ({"split": ["val"] * 8 + ["test"] * 92}, {}, "takes 10"),
        ({}, {"threshold": "sensitivity=90"}, "from 0 to 1"),
    ],
)
def test_an_aim_is_never_fitted_on_what_is_audited(columns, options, cause):
    with pytest.raises(InputError, match=cause):
        report(classified(100).assign(**columns), **{"threshold": "sensitivity=0.9"} | options)


def test_scores_that_are_too_high_in_one_group_are_found():
    rng = np.random.default_rng(0)
    risk, race = rng.uniform(0, 0.6, 1200), np.array(["a", "b"] * 600)
    frame = pd.DataFrame({"race": race, "label": 1 * (rng.random(1200) < risk), "score": risk + 0.1 * (race == "b")})
    found = pick(report(frame)["results"], metric="calibration_bias")
    assert (found["verdict"], found["worst_group"]) == ("disparity", "b")
    assert found["groups"]["b"]["value"] == pytest.approx((frame["score"] - frame["label"])[1::2].mean())


def chest(n=400):
    rng = np.random.default_rng(0)
    truth, sex = rng.random((n, 3)) < 0.3, np.array(["f", "m"] * (n // 2))
    skill = np.where((sex == "f")[:, None] & [False, False, True], 0, 2.5)
    scores = expit(rng.normal(size=(n, 3)) + skill * (truth - 0.5))
    columns = {
        f"{stem}:{name}": each[:, i]
        for stem, each in (("label", 1.0 * truth), ("score", scores))
        for i, name in enumerate(FINDINGS)
    }
    return pd.DataFrame({"patient_id": range(n), "sex": sex, **columns}), truth, scores


def test_each_finding_equals_scikit_learn_and_the_worst_comes_first():
    frame, truth, scores = chest()
    found = report(frame, "sex")
    aucs = {each["class_name"]: each["overall"] for each in found["results"] if each["metric"] == "auc"}
    assert aucs == pytest.approx(dict(zip(FINDINGS, metrics.roc_auc_score(truth, scores, average=None), strict=True)))
    assert (next(iter(aucs)), found["headline"]["verdict"]) == ("nodule", "disparity")
    sick_women = truth.any(axis=1) & (frame["sex"] == "f")
    missed = pick(found["results"], metric="called_healthy")["groups"]["f"]["value"]
    assert missed == pytest.approx((scores[sick_women] < 0.5).all(axis=1).mean())
    assert group_scores(frame, "sex").overall == pytest.approx(metrics.roc_auc_score(truth, scores))


def test_findings_in_one_cell_read_as_columns_do():
    frame, truth, _ = chest(100)
    cells = ["|".join(np.array(FINDINGS)[row]).title() or "No Finding" for row in truth]
    in_a_cell = frame.drop(columns=[f"label:{name}" for name in FINDINGS]).assign(label=cells)
    assert report(in_a_cell, ())["results"] == report(frame, ())["results"]
    respelled = frame.rename(columns={"label:mass": "label:Lung Mass", "score:mass": "score:lung_mass"})
    assert pick(report(respelled, ())["results"], metric="auc", class_name="lung_mass")["n_scored_patients"] == 100
    with pytest.raises(InputError, match="Did you mean edema"):
        report(in_a_cell.assign(label=["Oedema", *cells[1:]]), ())


def test_blank_and_uncertain_labels_mean_what_the_user_says_also_when_saved(tmp_path):
    frame, truth, scores = chest(120)
    frame.loc[:9, "label:mass"], frame.loc[10:19, "label:mass"] = np.nan, -1
    with pytest.raises(InputError, match="--blank-labels"):
        report(frame, ())
    options = {"blank_labels": "negative", "uncertain_labels": "ignore", "resamples": 100}
    first = fairdomain_hf.audit(frame, **options)
    results, kept = first.to_dict()["results"], np.r_[0:10, 20:120]
    expected = metrics.roc_auc_score((truth[:, 1] & (np.arange(120) > 9))[kept], scores[kept, 1])
    assert pick(results, metric="auc", class_name="mass")["overall"] == pytest.approx(expected)
    assert pick(results, metric="auc", class_name="edema")["n_scored_patients"] == 120
    save_audit(first, tmp_path)
    assert fairdomain_hf.audit(tmp_path / "cases.csv", **options).to_dict()["results"] == results


def test_a_very_large_table_gets_the_same_intervals_from_bundles_of_patients(monkeypatch):
    frame = classified(3000)
    expected = result(frame, resamples=300)
    monkeypatch.setattr(resampling, "BUNDLED_ABOVE", 1000)
    found = result(frame, resamples=300)
    assert found["overall"] == expected["overall"]
    assert found["overall_interval"] + found["gap_interval"] == pytest.approx(
        expected["overall_interval"] + expected["gap_interval"], abs=0.006
    )
