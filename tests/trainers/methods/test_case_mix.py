import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from fairdomain_hf.trainers.methods.case_mix import matching_weights, proportions
from tests.trainers.tiny import Interrupt, differing, prepared, state_of, trained

COHORT = {"data": "simulated:patients=120,size=32", "target": "slo"}


def pairs(shares):
    return np.column_stack([1 - np.asarray(shares), shares])


def test_proportions_leave_out_the_background_and_ignored_pixels():
    masks = np.array([[[0, 1, 1, 1, 2, 255]], [[0, 0, 0, 0, 0, 255]]], np.uint8)
    assert proportions(masks, 3).tolist() == [[0.75, 0.25], [0, 0]]


def test_the_weights_of_two_kinds_of_mask_by_hand():
    # The deviation is 0.1 and the target 0.02 above the mean, so the slope is 0.02 / 0.1^2, less 0.5% for the floor.
    weights = matching_weights(pairs([0.2, 0.4] * 200), pairs([0.32]), 1)
    odds = math.exp(0.2 * 2 / 1.005)
    assert weights[:2] == pytest.approx([0.1 + 0.9 * 2 / (1 + odds), 0.1 + 0.9 * 2 * odds / (1 + odds)], abs=1e-4)


@pytest.mark.parametrize("strength", [0, 1, 2])
def test_a_normal_source_moves_by_the_strength_less_the_even_share(strength):
    shares = norm.ppf((np.arange(4000) + 0.5) / 4000, 0.4, 0.1)
    weights = matching_weights(pairs(shares), pairs([0.42, 0.44]), strength)
    assert np.average(shares, weights=weights) == pytest.approx(0.4 + 0.9 * strength * 0.03, abs=5e-4)


@pytest.mark.parametrize("seed", range(20))
def test_no_mask_is_dropped_or_drawn_too_often_and_empty_ones_take_no_part(seed):
    rng = np.random.default_rng(seed)
    count, classes = rng.integers(1, 900), rng.integers(2, 6)
    source = rng.dirichlet(rng.uniform(0.1, 50, classes), count) * (rng.random((count, 1)) < 0.8)
    target = rng.dirichlet(rng.uniform(0.1, 5, classes), 9)
    weights = matching_weights(source, target, 4)
    assert weights.mean() == pytest.approx(1)
    assert weights.min() >= 0.1 and weights.max() <= max(1, min(10, count / 32)) + 1e-9
    assert (weights[~source.any(1)] == 1).all()
    assert matching_weights(source, np.vstack([target, 0 * target]), 4) == pytest.approx(weights)
    assert (matching_weights(source, 0 * target, 4) == 1).all()


@pytest.mark.parametrize(("predicted", "sign"), [(2, 1), (1, -1)])
@pytest.mark.parametrize("method", ["robust", "daformer"])
def test_draws_follow_what_the_model_finds_in_the_target(method, predicted, sign, tmp_path):
    trainer = prepared(tmp_path, "fpn", method, per_device_train_batch_size=50, **COHORT).trainer
    cups = np.array([(mask == 2).sum() / (mask > 0).sum() for mask in trainer.source.masks()])
    with torch.no_grad():
        trainer.network.eval().head.classifier.bias[predicted] = 1e4
        trainer.refresh()
    drawn = np.concatenate([trainer.source_rows() for _ in range(40)])
    assert sign * (cups[drawn].mean() - cups.mean()) > 0.4 * cups.std()


@pytest.mark.parametrize(
    "changes", [{"match_proportions": 0}, {"mask_values": "0=background,1=disc,2=disc"}, {"model": "classifier"}]
)
def test_nothing_is_measured_without_proportions_to_match(changes, tmp_path):
    assert not prepared(tmp_path, method="robust", **COHORT | changes).trainer.refresh_steps()


def test_a_run_resumes_with_the_weights_that_it_had_found(tmp_path):
    settings = COHORT | {"max_steps": 20, "save_strategy": "steps", "save_steps": 7}  # between two measurements
    whole = trained(tmp_path / "whole", "fpn", "robust", **settings).trainer
    assert whole.case_weights.std() > 0.1
    stopped = prepared(tmp_path / "parts", "fpn", "robust", **settings)
    stopped.trainer.add_callback(Interrupt(8))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    resumed = trained(tmp_path / "parts", "fpn", "robust", **settings).trainer
    assert not differing(state_of(whole.network), state_of(resumed.network))
