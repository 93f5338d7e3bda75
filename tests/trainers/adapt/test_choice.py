"""The rules by which `adapt` decides, on made-up scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fairdomain_hf.trainers.adapt.candidates import held_out_folds
from fairdomain_hf.trainers.adapt.choice import UNTOUCHED, Panel, Scores, best, objection, unflattered_gains
from fairdomain_hf.trainers.adapt.label_fit import LabelFit, mask_agreement, sketch

OLD = np.arange(40) < 10
PANEL = Panel(np.arange(40), np.ones(40), {("age", "old"): OLD, ("age", "young"): ~OLD})


def dice(old, young, noise=0.005, seed=0):
    return (np.where(OLD, old, young) + np.random.default_rng(seed).normal(0, noise, 40))[:, None]


def why_not(candidate):
    return objection(PANEL, Scores.of(PANEL, candidate), Scores.of(PANEL, dice(0.7, 0.9, seed=1)))


def test_scores_weigh_each_case_as_the_plan_did():
    rng = np.random.default_rng(0)
    weights, truth, values = (
        1 / rng.uniform(0.1, 1, 40),
        rng.integers(2, size=(40, 2)).astype(float),
        rng.random((40, 2)),
    )
    assert Panel(np.arange(40), weights, {}).scores(values)[0] == pytest.approx(
        np.average(values.mean(1), weights=weights)
    )
    truth[:5, 1] = np.nan
    areas = [
        roc_auc_score(truth[skip:, k], values[skip:, k], sample_weight=weights[skip:]) for k, skip in enumerate((0, 5))
    ]
    assert Panel(np.arange(40), weights, {}, truth).scores(values)[0] == pytest.approx(np.mean(areas))


def test_a_patients_images_are_resampled_together():
    counts = Panel(np.repeat(np.arange(20), 2), np.ones(40), {}).counts
    assert np.array_equal(counts[::2], counts[1::2]) and (counts.sum(0) == 40).all()


def test_a_candidate_must_help_the_worst_group_and_harm_no_one():
    assert why_not(dice(0.8, 0.91)) is None
    assert "age = young is shown to lose" in why_not(dice(0.88, 0.88))
    assert "age = old is shown to lose" in why_not(dice(0.68, 0.95))
    assert "worst group" in why_not(dice(0.6995, 0.95, seed=1) + np.r_[[0.05, -0.05] * 5, [0] * 30][:, None])
    assert "cannot rule out" in why_not(dice(0.71, 0.905, seed=1) + np.tile([0.1, -0.1], 20)[:, None])


def test_the_best_is_the_best_for_the_worst_group_and_not_overall():
    scores = {"even": Scores.of(PANEL, dice(0.85, 0.9)), "high": Scores.of(PANEL, dice(0.8, 0.99))}
    assert (best(scores, list(scores)), best(scores, [])) == ("even", UNTOUCHED)


def test_the_gain_is_not_flattered_by_the_choice():
    """Of six equal candidates the winner leads by 1.27 deviations of 0.1 / sqrt(40), and truly gains nothing."""
    panel, naive, estimated = Panel(np.arange(40), np.ones(40), {}), [], []
    for seed in range(40):
        values = {name: dice(0.7, 0.7, 0.1, [seed, place]) for place, name in enumerate("abcdef")}
        values[UNTOUCHED] = np.full((40, 1), 0.7)
        naive.append(max(each.mean() for each in values.values()) - 0.7)
        estimated.append(unflattered_gains(panel, values)[None].mean())
    assert np.mean(naive) == pytest.approx(0.02, abs=0.005)
    assert np.mean(estimated) == pytest.approx(0, abs=0.005)
    real = unflattered_gains(PANEL, {UNTOUCHED: dice(0.7, 0.9), "better": dice(0.8, 0.9, seed=1)})
    assert [real[key].mean() for key in (None, *PANEL.groups)] == pytest.approx([0.025, 0.1, 0], abs=0.006)


def test_folds_keep_patients_whole_and_deal_groups_evenly():
    frame = pd.DataFrame({"patient_id": np.repeat(np.arange(12), 2).astype(str)})
    old = np.repeat(np.arange(12) % 4 == 0, 2)
    folds = np.array(list(held_out_folds(frame, {("age", "old"): old}, None, seed=3)))
    assert (folds.sum(0) == 1).all() and np.array_equal(folds[:, ::2], folds[:, 1::2])
    assert folds.sum(1).tolist() == [8, 8, 8] and folds[:, old].sum(1).tolist() == [2, 2, 2]


def blobs(seed, count=20):
    rows, columns = np.indices((64, 64))
    places = np.random.default_rng(seed).uniform([20, 20, 6], [44, 44, 16], (count, 3))
    return np.stack([np.hypot(rows - row, columns - column) < size for row, column, size in places]).astype(np.uint8)


def test_agreement_is_dice_and_a_sketch_keeps_proportions():
    assert mask_agreement(np.array([[1, 1, 0, 0]]), np.array([[1, 0, 0, 0], [0, 0, 1, 1]]), 2)[0] == pytest.approx(
        [2 / 3, 0], abs=1e-5
    )
    volume = np.zeros((8, 100, 50))
    volume[:4, :25] = 1
    assert sketch(volume).shape == (16, 16, 16) and sketch(volume).mean() == 1 / 8


@pytest.mark.parametrize("seed", range(5))
def test_only_masks_of_their_own_images_fit(seed):
    masks = blobs(seed)
    predictions = np.roll(masks, 2, axis=1)
    assert LabelFit(masks, 2).fits(predictions) and LabelFit(masks, 2).fault(predictions) is None
    assert not LabelFit(np.roll(masks, 1, axis=0), 2).fits(predictions)
    assert "swapped" in LabelFit(1 - masks, 2).fault(predictions)
    for turned in (masks[:, ::-1], masks[:, :, ::-1], masks.swapaxes(1, 2), np.rot90(masks, axes=(1, 2))):
        assert "mirrored or turned" in LabelFit(turned, 2).fault(predictions)
    specks = masks[:, ::-1] * (np.indices(masks.shape).sum(0) % 8 == 0)
    assert "mirrored" not in (LabelFit(masks, 2).fault(specks) or "")
    half_shuffled = np.r_[masks[:10], np.roll(masks[10:], 1, axis=0)]
    own = LabelFit(half_shuffled, 2).clearly_own(predictions, predictions)
    assert own[:10].all() and own[10:].sum() <= 4


def test_only_a_classifiers_own_labels_fit():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=(40, 1)).astype(float)
    scores = 2 * truth + rng.normal(size=(40, 1))
    assert LabelFit(truth).fits(scores) and not LabelFit(rng.permutation(truth)).fits(scores)
    assert "swapped" in LabelFit(1 - truth).fault(scores)
