"""The rules by which `adapt` decides, on made-up scores."""

import numpy as np
import pandas as pd
import pytest

from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.group_scores import PairedScorer
from fairdomain_hf.trainers.adapt.choice import UNTOUCHED, Comparison
from fairdomain_hf.trainers.adapt.cross_validation import held_out_folds
from fairdomain_hf.trainers.adapt.label_fit import ClassFit, MaskFit, sketch

OLD = np.arange(40) < 10


def dice(old, young, noise=0.005, seed=0):
    return np.where(OLD, old, young) + np.random.default_rng(seed).normal(0, noise, 40)


def compared(untouched, attributes=("stage",), **candidates):
    cases = pd.DataFrame({"stage": np.where(OLD, "old", "young"), "dice": untouched})
    comparison = Comparison(PairedScorer(cases, AuditSettings(attributes=list(attributes))))
    for name, values in candidates.items():
        comparison.add(name, pd.DataFrame({"dice": values}))
    return comparison


def why_not(candidate):
    return compared(dice(0.7, 0.9, seed=1), candidate=candidate).objection("candidate")


def test_a_candidate_must_help_the_worst_group_and_harm_no_one():
    assert why_not(dice(0.8, 0.91)) is None
    assert "stage = young is shown to lose" in why_not(dice(0.88, 0.88))
    assert "stage = old is shown to lose" in why_not(dice(0.68, 0.95))
    assert "worst group" in why_not(dice(0.6995, 0.95, seed=1) + np.r_[[0.05, -0.05] * 5, [0] * 30])
    assert "cannot rule out" in why_not(dice(0.71, 0.905, seed=1) + np.tile([0.1, -0.1], 20))


@pytest.mark.parametrize(("name", "shown"), [("dark", "dark"), ("", "unknown")])
def test_a_small_or_unknown_group_may_not_be_ruined_either(name, shown):
    few = np.arange(40) < 3
    cases = pd.DataFrame({"skin": np.where(few, name, "light"), "dice": np.where(few, 0.95, dice(0.5, 0.5))})
    comparison = Comparison(PairedScorer(cases, AuditSettings(attributes=["skin"])))
    for level in (0.3, 0.945):
        comparison.add(str(level), pd.DataFrame({"dice": np.where(few, level, 0.9)}))
    assert f"skin = {shown} is shown to lose" in comparison.objection("0.3")
    assert comparison.objection("0.945") is None


def test_the_best_is_the_best_for_the_worst_group_and_not_overall():
    comparison = compared(dice(0.7, 0.9), even=dice(0.85, 0.9), high=dice(0.8, 0.98))
    assert (comparison.best(["high", "even"]), comparison.best([])) == ("even", UNTOUCHED)


def test_the_gain_is_not_flattered_by_the_choice():
    """Of six equal candidates the winner leads by 1.27 deviations of 0.1 / sqrt(40), and truly gains nothing."""
    naive, estimated = [], []
    for seed in range(40):
        values = {name: dice(0.5, 0.5, 0.1, [seed, place]) for place, name in enumerate("abcdef")}
        naive.append(max(each.mean() for each in values.values()) - 0.5)
        estimated.append(compared(np.full(40, 0.5), [], **values).expected_gains(list(values))[0].mean())
    assert np.mean(naive) == pytest.approx(0.02, abs=0.005)
    assert np.mean(estimated) == pytest.approx(0, abs=0.005)
    overall, groups = compared(dice(0.7, 0.9), better=dice(0.8, 0.9, seed=1)).expected_gains(["better"])
    assert [each.mean() for each in (overall, *groups.values())] == pytest.approx([0.025, 0.1, 0], abs=0.006)


def test_the_gain_is_never_that_of_a_refused_candidate():
    comparison = compared(dice(0.5, 0.9), modest=dice(0.52, 0.92, seed=1), harmful=dice(0.8, 0.85, seed=2))
    assert comparison.objection("harmful") and not comparison.objection("modest")
    for allowed in (["modest"], ["modest", "harmful"]):  # each resample would refuse it too
        assert comparison.expected_gains(allowed)[1]["stage", "old"].mean() == pytest.approx(0.02, abs=0.005)


def test_folds_keep_patients_whole_and_deal_groups_evenly():
    patients, old = np.repeat(np.arange(12), 2).astype(str), np.repeat(np.arange(12) % 4 == 0, 2)
    folds = np.array(held_out_folds(patients, old[:, None], seed=3))
    assert (folds.sum(0) == 1).all() and np.array_equal(folds[:, ::2], folds[:, 1::2])
    assert folds.sum(1).tolist() == [8, 8, 8] and folds[:, old].sum(1).tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(10))
def test_a_rare_class_reaches_every_fold_when_no_two_patients_are_alike(seed):
    sick = np.arange(9) < 3
    kinds = np.column_stack([sick, np.random.default_rng(seed).integers(2, size=(9, 6))])
    folds = np.array(held_out_folds(np.arange(9), kinds, seed))
    assert folds.sum(1).tolist() == [3, 3, 3] and folds[:, sick].sum(1).tolist() == [1, 1, 1]


def mask_fit(masks):
    return MaskFit(masks, 0, [1])


def blobs(seed, count=20):
    rows, columns = np.indices((64, 64))
    places = np.random.default_rng(seed).uniform([20, 20, 6], [44, 44, 16], (count, 3))
    return np.stack([np.hypot(rows - row, columns - column) < size for row, column, size in places]).astype(np.uint8)


def test_agreement_is_dice_and_a_sketch_keeps_proportions():
    agreement = mask_fit(np.array([[1, 0, 0, 0], [0, 0, 1, 1]])).agreement(np.array([[1, 1, 0, 0]] * 2))
    assert agreement[0] == pytest.approx([2 / 3, 0], abs=1e-5)
    volume = np.zeros((8, 100, 50))
    volume[:4, :25] = 1
    assert sketch(volume).shape == (16, 16, 16) and sketch(volume).mean() == 1 / 8


@pytest.mark.parametrize("seed", range(5))
def test_only_masks_of_their_own_images_fit(seed):
    masks = blobs(seed)
    predictions = np.roll(masks, 2, axis=1)
    assert mask_fit(masks).fits(predictions) and mask_fit(masks).fault(predictions) is None
    assert not mask_fit(np.roll(masks, 1, axis=0)).fits(predictions)
    assert "swapped" in mask_fit(1 - masks).fault(predictions)
    for turned in (masks[:, ::-1], masks[:, :, ::-1], masks.swapaxes(1, 2), np.rot90(masks, axes=(1, 2))):
        assert "mirrored or turned" in mask_fit(turned).fault(predictions)
    specks = masks[:, ::-1] * (np.indices(masks.shape).sum(0) % 8 == 0)
    assert "mirrored" not in (mask_fit(masks).fault(specks) or "")
    half_shuffled = np.r_[masks[:10], np.roll(masks[10:], 1, axis=0)]
    own = mask_fit(half_shuffled).clearly_own(predictions, predictions)
    assert own[:10].all() and own[10:].sum() <= 4


def test_only_a_classifiers_own_labels_fit():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=(40, 1)).astype(float)
    scores = 2 * truth + rng.normal(size=(40, 1))
    assert ClassFit(truth, 0, None).fits(scores) and not ClassFit(rng.permutation(truth), 0, None).fits(scores)
    assert "swapped" in ClassFit(1 - truth, 0, None).fault(scores)
