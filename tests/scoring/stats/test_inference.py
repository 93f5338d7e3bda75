"""Intervals, tests and verdicts. benchmarks/audit_calibration.py measures their error rates at full size."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairdomain_hf.scoring import equity_scaled
from fairdomain_hf.scoring.stats.intervals import holm, tail_probability
from fairdomain_hf.scoring.stats.resampling import strata_of
from tests.scoring.cohorts import classified, measured, pick, report, result


def width(interval):
    return interval[1] - interval[0]


@pytest.mark.parametrize(
    ("means", "n", "spread", "verdict"),
    [
        ({"a": 0.80, "b": 0.83}, 100, 0.03, "disparity"),  # even below the margin
        ({"a": 0.80, "b": 0.80}, 100, 0.03, "within_margin"),
        ({"a": 0.50, "b": 0.52}, 25, 0.15, "inconclusive"),
        ({"a": 0.80, "b": 0.80, "c": 0.3}, {"a": 100, "b": 100, "c": 19}, 0.03, "inconclusive"),
        ({"a": 0.80, "b": 0.80, "c": 0.3}, {"a": 100, "b": 100, "c": 20}, 0.03, "disparity"),
    ],
)
def test_verdicts(means, n, spread, verdict):
    assert result(measured(means, n, spread))["verdict"] == verdict


def test_the_margin_can_be_set():
    frame = measured({"a": 0.8, "b": 0.8})
    assert result(frame, margin=0.001)["verdict"] == result(frame, margin={"dice": 0.001})["verdict"] == "inconclusive"


def test_large_groups_get_the_textbook_intervals():
    frame = measured({"a": 0.5, "b": 0.51}, n=500, spread=0.05)
    a, b = (part["dice"] for _, part in frame.groupby("race"))
    found, welch = result(frame, resamples=2000), stats.ttest_ind(b, a, equal_var=False)
    assert found["gap_interval"] == pytest.approx(welch.confidence_interval(), abs=4e-4)
    assert found["groups"]["a"]["interval"] == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval(), abs=3e-4)
    assert found["detectable_gap"] == pytest.approx(2.8 * 0.05 * np.sqrt(2 / 500), rel=0.1)


def test_a_perfect_score_gets_wilsons_interval():
    frame = pd.DataFrame({"race": ["a"] * 20 + ["b"] * 200, "right": [1] * 20 + [1] * 180 + [0] * 20})
    found = result(frame, values="right", higher_is_better="right")
    assert found["groups"]["a"]["interval"] == pytest.approx(stats.binomtest(20, 20).proportion_ci(method="wilson"))
    assert found["verdict"] == "inconclusive"


def test_identical_scores_have_no_gap():
    found = result(measured({"a": 0.7, "b": 0.7}, spread=0))
    assert (found["verdict"], found["p_value"], found["equity_scaled_if_fair"]) == (
        "within_margin",
        1,
        pytest.approx(0.7),
    )


def test_copies_of_a_patients_image_add_no_certainty():
    frame = classified(300)
    once, copied = result(frame), pd.concat([frame] * 4)
    assert result(copied)["gap_interval"] == pytest.approx(once["gap_interval"], rel=1e-4)
    rows_as_patients = report(copied.drop(columns="patient_id"))
    assert width(rows_as_patients["results"][0]["overall_interval"]) < 0.6 * width(once["overall_interval"])
    assert "each row counts as a patient" in rows_as_patients["notes"][0]


def test_a_patient_in_two_groups_is_compared_with_themself():
    left = measured({"left": 0.6}, spread=0.1)
    right = left.assign(race="right", dice=left["dice"] + np.random.default_rng(1).normal(0.01, 0.01, 100))
    assert result(pd.concat([left, right]))["verdict"] == "disparity"
    assert result(pd.concat([left, right.assign(patient_id=range(100))]))["verdict"] != "disparity"
    assert list(strata_of(np.array([0, 1, 1, 2]), np.array([1, 1, 2, 2]))) == [1, 3, 2]


def test_a_small_group_that_escaped_the_rare_failures_is_not_called_better():
    frame = measured({"few": 0.9, "many": 0.9}, n={"few": 25, "many": 1000}, spread=0.01)
    frame.loc[frame.index[-40:], "dice"] = 0  # at this rate, 36% of such groups hold no failure
    assert result(frame)["verdict"] == "inconclusive"


def test_fair_models_are_rarely_accused_and_the_p_value_agrees_with_the_interval():
    alarms = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        values = np.concatenate([rng.normal(0, 3, 25), rng.normal(0, 1, 200)])
        frame = pd.DataFrame({"race": ["a"] * 25 + ["b", "c"] * 100, "x": values})
        found = result(frame, values="x", higher_is_better="x", seed=seed)
        assert (found["p_value"] < 0.05) == (found["gap_interval"][0] > 0) == (found["verdict"] == "disparity")
        assert found["gap_interval"][0] <= found["gap"] <= found["gap_interval"][1]
        alarms += found["verdict"] == "disparity"
    assert alarms <= 7  # a true rate of 5% exceeds this once in 100


def test_a_real_gap_in_auc_is_found():
    found = result(classified(1500, separation=(0.3, 1.5, 1.5)))
    true_gap = stats.norm.cdf(1.5 / 2**0.5) - stats.norm.cdf(0.3 / 2**0.5)
    assert 0 < found["gap_interval"][0] < true_gap < found["gap_interval"][1]
    assert found["worst_group"] == "asian"


def test_noise_in_a_small_groups_calibration_is_no_disparity():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"race": ["few"] * 40 + ["many"] * 3000 + ["more"] * 1000, "score": rng.random(4040)})
    frame["label"] = rng.random(4040) < frame["score"]
    fair = pick(report(frame)["results"], metric="calibration_error")
    assert fair["gap"] > 0.08
    assert fair["verdict"] == "inconclusive"
    frame.loc[frame["race"] == "more", "score"] **= 3
    assert pick(report(frame)["results"], metric="calibration_error")["verdict"] == "disparity"


def test_what_a_fair_model_would_get_matches_shuffled_groups():
    frame, rng = (
        measured({"a": 0.7, "b": 0.7, "c": 0.7}, n={"a": 25, "b": 60, "c": 300}, spread=0.05),
        np.random.default_rng(0),
    )
    shuffles = (np.split(rng.permutation(frame["dice"]), [25, 85]) for _ in range(1000))
    expected = np.mean([equity_scaled(0.7, [part.mean() for part in parts]) for parts in shuffles])
    assert 0.7 - result(frame)["equity_scaled_if_fair"] == pytest.approx(0.7 - expected, rel=0.15)


def test_the_headline_allows_for_the_number_of_tests():
    frame = measured({"a": 0.8, "b": 0.81})
    assert report(frame, resamples=1000)["headline"]["verdict"] == "disparity"
    unrelated = {f"coin{number}": np.random.default_rng(number).integers(2, size=200) for number in range(12)}
    found = report(frame.assign(**unrelated), ["race", *unrelated], resamples=1000)
    assert (found["results"][0]["verdict"], found["headline"]["verdict"]) == ("disparity", "inconclusive")


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_p_values_go_below_one_in_the_number_of_resamples():
    null = np.abs(stats.norm.ppf((np.arange(1000) + 0.5) / 1000))
    assert tail_probability(null, 1) == pytest.approx(2 * stats.norm.sf(1), abs=0.002)
    assert 2 * stats.norm.sf(5) < tail_probability(null, 5) < 1e-4
