"""The gap among like patients. benchmarks/adjusted_gaps.py measures its error rates."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.reports.audit.findings import summary_of
from fairdomain_hf.scoring.stats.adjusting import _propensities
from tests.scoring.cohorts import result


def lesions(direct=0.0, n=600):
    rng = np.random.default_rng(0)
    old = np.arange(n) % 2 == 0
    hard = rng.random(n) < np.where(old, 0.7, 0.25)
    dice = 0.85 - 0.2 * hard - direct * old + rng.normal(0, 0.04, n)
    columns = {"age": np.where(old, 70, 40), "diagnosis": np.where(hard, "mel", "nv"), "sex": rng.choice(["f", "m"], n)}
    return pd.DataFrame(columns | {"dice": dice})


@pytest.mark.parametrize(("direct", "verdict"), [(0, "within_margin"), (0.04, "disparity")])
def test_the_adjusted_gap_is_that_of_least_squares_beside_the_raw_one(direct, verdict):
    frame = lesions(direct)
    found = result(frame, "age", adjust_for="diagnosis")
    terms = np.column_stack([frame["age"] == 70, frame["diagnosis"] == "mel", np.ones(len(frame))])
    expected = abs(np.linalg.lstsq(terms, frame["dice"])[0][0])
    assert (found["verdict"], found["adjusted"]["verdict"]) == ("disparity", verdict)
    assert found["adjusted"]["gap"] == pytest.approx(expected, abs=2e-4)
    assert found["adjusted"]["gap_interval"][1] - expected == pytest.approx(1.96 * 0.04 * np.sqrt(2 / 240), rel=0.3)


def test_a_confirmed_gap_names_what_accounts_for_it_and_stays_a_gap():
    found = result(lesions(0.04), "age")
    (cause,) = found["explanations"]
    assert (found["verdict"], cause["covariates"]) == ("disparity", ["diagnosis"])
    assert cause["share"] == pytest.approx(0.09 / 0.13, abs=0.06)
    assert "diagnosis" not in fairdomain_hf.audit(lesions(), "age").cases


def test_size_is_the_reference_structures_and_need_not_act_in_a_line():
    rng = np.random.default_rng(0)
    old = np.arange(1000) % 2 == 0
    pixels = np.exp(rng.normal(6 - 0.8 * old, 1)).round()
    frame = pd.DataFrame(
        {"age": np.where(old, 70, 40), "reference_pixels": pixels, "mask_height": 256, "mask_width": 256}
    )
    found = result(frame.assign(dice=pixels / (pixels + 100) + rng.normal(0, 0.02, 1000)), "age", adjust_for="size")
    assert (found["gap"] > 0.1, found["adjusted"]["gap"] < 0.005) == (True, True)
    assert found["explanations"][0]["covariates"] == ["size"]


def test_auc_is_adjusted_within_each_class():
    frame, rng = lesions(n=3000), np.random.default_rng(1)
    label = rng.random(3000) < np.where(frame["age"] == 70, 0.5, 0.25)
    score = rng.normal(size=3000) + label * np.where(frame["diagnosis"] == "mel", 0.3, 2.5)
    found = result(frame.drop(columns="dice").assign(label=1 * label, score=score), "age", adjust_for="diagnosis")
    assert (found["gap"] > 0.12, found["adjusted"]["gap_interval"][0], found["adjusted"]["gap"] < 0.04) == (
        True,
        0,
        True,
    )


@pytest.mark.parametrize(
    "column", [lambda old: np.where(old, "a", "b"), lambda old: 5 * old + np.linspace(0, 5.3, 600)]
)
def test_groups_that_hardly_overlap_get_no_adjusted_gap(column):
    frame = lesions()
    found = result(frame.assign(x=column(frame["age"] == 70)), "age", adjust_for="x")["adjusted"]
    assert (found["gap"], found["verdict"], found["reason"]) == (
        None,
        "inconclusive",
        "the groups overlap too little to tell",
    )


@pytest.mark.parametrize(("covariate", "cause"), [("site", "names 'site'"), ("size", "needs reference masks")])
def test_a_covariate_that_is_not_there_is_refused(covariate, cause):
    with pytest.raises(InputError, match=cause):
        result(lesions(), "age", adjust_for=covariate)


def test_the_propensities_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(300), rng.normal(size=(300, 2))])
    codes, weights = np.digitize(features[:, 1] + rng.normal(size=300), [-0.5, 1]), rng.uniform(1, 5, 300)
    model = LogisticRegression(C=10, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    fits = (model.fit(features, codes == code, weights / weights.mean()) for code in range(3))
    expected = np.column_stack([fit.predict_proba(features)[:, 1] for fit in fits])
    assert _propensities(features, codes, weights, 3) == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(("direct", "reverses"), [(-0.04, True), (0, False), (0.04, False)])
def test_a_gap_that_runs_the_other_way_among_like_patients_is_not_called_explained(direct, reverses):
    saved = fairdomain_hf.audit(lesions(direct), "age", adjust_for="diagnosis", resamples=100).to_dict()
    (found,) = saved["results"]
    assert (found["adjusted"]["reverses"], found["explanations"][0]["reverses"]) == (reverses, reverses)
    gap, adjusted, _ = summary_of(saved).findings
    assert ("runs the other way" in gap, "runs the other way" in adjusted) == (reverses, reverses)
    assert ("account for" in gap) != reverses
