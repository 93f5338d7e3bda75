"""Point values against hand arithmetic, the papers and other libraries."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from sklearn import calibration, metrics

from fairdomain_hf import InputError
from fairdomain_hf.scoring import equity_scaled, score_masks
from fairdomain_hf.scoring.stats.estimators import Auc, Mean
from fairdomain_hf.scoring.stats.summaries import summarise
from tests.scoring.cohorts import CLASSES, classified, disc, measured, pick, report, result


def test_classification_equals_scikit_learn_and_fairlearn():
    frame = classified().assign(score=lambda each: each["score"].round(1))  # many ties, some on the threshold
    found, called = report(frame), frame["score"] >= 0.5
    for metric, function, predictions in [
        ("auc", metrics.roc_auc_score, frame["score"]),
        ("sensitivity", metrics.recall_score, called),
        ("specificity", partial(metrics.recall_score, pos_label=0), called),
    ]:
        theirs = fairlearn.MetricFrame(
            metrics={metric: function}, y_true=frame["label"], y_pred=predictions, sensitive_features=frame["race"]
        )
        ours = pick(found["results"], metric=metric)
        assert ours["overall"] == pytest.approx(theirs.overall[metric], abs=1e-12)
        values = {name: group["value"] for name, group in ours["groups"].items()}
        assert values == pytest.approx(theirs.by_group[metric].to_dict(), abs=1e-12)
        assert ours["gap"] == pytest.approx(theirs.difference()[metric])
    parity, inputs = pick(found["summaries"], kind="parity"), (frame["label"], called)
    for ours, theirs in [
        ("demographic_parity_difference", fairlearn.demographic_parity_difference),
        ("equalised_odds_difference", fairlearn.equalized_odds_difference),
    ]:
        assert parity[ours] == pytest.approx(theirs(*inputs, sensitive_features=frame["race"]))


def test_calibration_error_follows_scikit_learns_curve():
    frame = classified()
    observed, stated = calibration.calibration_curve(frame["label"], frame["score"], n_bins=10)
    counts = np.histogram(frame["score"], np.linspace(0, 1, 11))[0]
    ours = pick(report(frame)["results"], metric="calibration_error")
    assert ours["overall"] == pytest.approx(np.average(np.abs(observed - stated), weights=counts[counts > 0]))
    assert ours["equity_scaled"] is None


def test_several_classes_give_macro_one_vs_rest_auc():
    rng = np.random.default_rng(0)
    label = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    scores = rng.dirichlet(np.ones(3), 300) * 0.8 + 0.2 * np.eye(3)[label]
    frame = pd.DataFrame({"label": np.array(["A", "B", "C"])[label], "race": rng.choice(["x", "y"], 300)})
    results = report(frame.assign(**{f"score:{name}": scores[:, "ABC".index(name)] for name in "CAB"}))["results"]
    macro = pick(results, metric="auc", class_name=None)
    assert macro["overall"] == pytest.approx(metrics.roc_auc_score(label, scores, multi_class="ovr"))
    recall = metrics.recall_score(label, scores.argmax(axis=1), average=None)
    assert pick(results, metric="sensitivity", class_name="b")["overall"] == pytest.approx(recall[1])


def test_weights_act_as_repeated_patients():
    rng = np.random.default_rng(1)
    patients, truth, scores = rng.integers(30, size=80), rng.random(80) < 0.4, rng.integers(8, size=80) / 8
    for make in (
        lambda ids, rows: Auc(ids, truth[rows, None], scores[rows, None]),
        lambda ids, rows: Mean(ids, scores[rows]),
    ):
        estimator = make(patients, np.arange(80))
        counts = rng.integers(3, size=len(estimator.patients))
        copies = [np.flatnonzero(patients == patient) for patient in np.repeat(estimator.patients, counts)]
        repeated = make(np.repeat(np.arange(len(copies)), list(map(len, copies))), np.concatenate(copies))
        assert np.ravel(estimator.weighted(counts[:, None] * 1.0)) == pytest.approx(repeated.observed)


def test_auc_variance_is_delongs():
    # The positives beat 1/2 and 1 of the negatives, and the negatives lose to 1 and 1/2: each term is 1/16 / 2.
    truth, scores = np.array([[False], [True], [False], [True]]), np.array([[1], [2], [3], [4]])
    assert Auc(np.arange(4), truth, scores).observed == pytest.approx((0.75, 1 / 16))


def test_masks_equal_monai():
    import torch
    from monai import metrics as monai

    rng = np.random.default_rng(0)
    for spacing in (None, (0.5, 0.2)):
        reference, prediction = disc(8, 18), disc(11, 15, shift=12)
        prediction[rng.random(prediction.shape) < 0.02] = 1
        ours = score_masks(reference, prediction, CLASSES, spacing)
        pair = [torch.from_numpy(np.eye(3)[mask]).permute(2, 0, 1)[None] for mask in (prediction, reference)]
        for metric, theirs in {
            "dice": monai.compute_dice(*pair, include_background=False),
            "iou": monai.compute_iou(*pair, include_background=False),
            "hd95": monai.compute_hausdorff_distance(*pair, percentile=95, spacing=spacing),
        }.items():
            assert [ours[f"{metric}:rim"], ours[f"{metric}:cup"]] == pytest.approx(theirs[0].tolist(), rel=1e-5)


def test_empty_masks():
    empty, corner = np.zeros((30, 40), dtype=int), np.zeros((30, 40), dtype=int)
    corner[0, 0] = 1

    def scores(*masks):
        return [score_masks(*masks, ["background", "a"])[f"{metric}:a"] for metric in ("dice", "iou", "hd95")]

    assert scores(empty, empty) == [1, 1, 0]
    assert scores(empty, corner) == scores(corner, empty) == [0, 0, 50]
    assert scores(corner, corner[::-1, ::-1]) == [0, 0, pytest.approx(math.hypot(29, 39))]


def test_vertical_cup_to_disc_error():
    reference = np.zeros((12, 12), dtype=int)
    reference[1:11, 4:8] = 1
    prediction = reference.copy()
    reference[3:7, 5], prediction[2:9, 5:7] = 2, 2
    assert score_masks(reference, prediction, CLASSES)["cdr_error"] == pytest.approx(0.7 - 0.4)
    assert score_masks(reference, 0 * prediction, CLASSES)["cdr_error"] == 1
    assert math.isnan(score_masks(0 * reference, prediction, CLASSES)["cdr_error"])
    assert "cdr_error" not in score_masks(reference, prediction, ["background", "left", "right"])


@pytest.mark.parametrize("prediction", [disc(5, 9, size=24), disc(5, 9) * 100, disc(5, 9) * 0.4])
def test_masks_that_are_not_class_indices_on_one_grid_are_refused(prediction):
    with pytest.raises(InputError, match=r"shape|class indices"):
        score_masks(disc(5, 9), prediction, CLASSES)


def test_equity_scaling():
    assert equity_scaled(0.810, [0.804, 0.821, 0.809]) == pytest.approx(0.796, abs=5e-4)  # FairDomain's own figures
    assert equity_scaled(0.672, [0.668, 0.677, 0.672]) == pytest.approx(0.666, abs=5e-4)
    assert equity_scaled(0.85, [0.7, 0.8, 0.9], "fairvlm") == pytest.approx(0.8 / 1.2)
    assert equity_scaled(0.85, [0.7, 0.8, 0.9], "std") == pytest.approx(0.85 / 1.1)
    frame = measured({"a": 0.6, "b": 0.8}, n={"a": 25, "b": 75})
    assert result(frame)["equity_scaled"] == pytest.approx(0.75 / 1.2)
    assert result(frame, scaling="fairvlm")["equity_scaled"] == pytest.approx(0.7 / 1.2)


@pytest.mark.parametrize(
    ("overall", "groups", "expected"),
    [  # FairVLM's SAMed rows, in percent: STD, DI, RPG, and the equity-scaled score pooled and by race
        (78.13, "77.83 78.55; 77.90 81.00; 76.88 79.05 78.08; 77.91 83.38 80.01", (1.93, 1.44, 7.80, 75.64, 76.43)),
        (72.17, "72.52 71.69; 72.03 73.07; 67.43 65.87 73.99; 72.34 74.68 68.71", (2.91, 2.34, 11.80, 68.74, 63.95)),
        (86.71, "86.47 87.03; 86.53 89.04; 85.68 87.30 86.70; 86.52 90.77 88.38", (1.53, 1.17, 5.61, 84.50, 85.32)),
        (82.91, "83.19 82.52; 82.77 83.97; 78.90 77.58 84.44; 83.05 85.34 79.89", (2.53, 2.03, 9.09, 79.40, 74.78)),
    ],
)
def test_attributes_are_pooled_as_in_fairvlm(overall, groups, expected):
    shared = {"domain": "all", "metric": "dice", "class_name": None, "higher_is_better": True, "equity_leaves_out": []}
    results = []
    for attribute, text in zip(
        ["sex", "ethnicity", "race", "language", "a*b"], [*groups.split(";"), "1 2"], strict=True
    ):
        values = [float(value) / 100 for value in text.split()]
        figures = {"overall": overall / 100, "equity_scaled": equity_scaled(overall / 100, values)}
        results.append(
            shared | figures | {"attribute": attribute, "groups": dict(enumerate({"value": v} for v in values))}
        )
    (pooled,) = summarise(results, "fairdomain")
    found = [*(pooled[key] for key in ("std", "di", "rpg", "equity_scaled")), results[2]["equity_scaled"]]
    assert [100 * value for value in found] == pytest.approx(expected, abs=0.01)
