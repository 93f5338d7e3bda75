"""The refit of a last layer, against scikit-learn and against numerical integration."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fairdomain_hf.trainers.adapt import refitting
from fairdomain_hf.trainers.adapt.refitting import Refit


def cohort(count, width=20, seed=0):
    """The first two directions tell the class."""
    rng = np.random.default_rng(seed)
    embeddings = rng.normal(3, 1, (count, width))
    return embeddings, 1.0 * (rng.random(count) < expit(2 * (embeddings[:, :2] - 3).sum(1)))


def refitted(weights, embeddings, labels, **options):
    change = Refit(weights, embeddings, False, **options).change(embeddings, embeddings @ weights.T, labels[:, None])
    return weights + change.weights, change


def test_without_present_weights_it_is_ridge_logistic_regression(monkeypatch):
    """A change whose deviation is 2 on a typical case gives each weight the variance 4 / (the total variance)."""
    monkeypatch.setattr(refitting, "STRENGTHS", {2.0: 1.0})
    monkeypatch.setattr(refitting, "SPREAD_POWER", 1)
    embeddings, labels = cohort(200)
    ridge = LogisticRegression(C=4 / embeddings.var(0).sum(), tol=1e-8, max_iter=1000).fit(embeddings, labels)
    weights, change = refitted(np.zeros((1, 20)), embeddings, labels)
    assert weights == pytest.approx(ridge.coef_, abs=2e-3) and change.bias == pytest.approx(ridge.intercept_, abs=0.02)


def test_the_evidence_is_the_log_bayes_factor(monkeypatch):
    monkeypatch.setattr(refitting, "STRENGTHS", {0.5: 0.75, 3.0: 0.25})
    embeddings, labels = cohort(100, width=1)
    change = Refit(np.zeros((1, 1)), embeddings, False, has_bias=False).change(
        embeddings - 3, np.zeros((100, 1)), labels[:, None]
    )
    normal, inputs = np.linspace(-30, 30, 20001), (embeddings[:, 0] - 3) / np.sqrt(np.mean(embeddings**2))

    def likelihood(strength):
        margins = np.outer(strength * normal, inputs * (2 * labels - 1))
        return logsumexp(-np.logaddexp(0, -margins).sum(1), b=softmax(-(normal**2) / 2))

    expected = logsumexp([likelihood(0.5), likelihood(3)], b=[0.75, 0.25]) - likelihood(0)
    assert change.evidence == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_few_labels_keep_what_the_layer_knew_and_add_what_it_did_not(seed):
    (embeddings, labels), (fresh, truth) = cohort(60, seed=seed), cohort(3000, seed=9)
    right, half = np.eye(20)[:2].sum(0, keepdims=True) * 2, np.eye(20)[:1] * 2
    kept, mended, unaided = (
        roc_auc_score(truth, fresh @ refitted(start, embeddings, labels)[0][0]) for start in (right, half, 0 * half)
    )
    assert kept > roc_auc_score(truth, fresh @ right[0]) - 0.01 and kept > unaided + 0.015
    assert mended > roc_auc_score(truth, fresh @ half[0]) + 0.03


def test_the_scale_of_the_embeddings_and_the_form_of_two_classes_change_nothing():
    (embeddings, labels), start = cohort(40), np.eye(20)[:1]
    weights, change = refitted(start, embeddings, labels)
    assert refitted(start / 100, embeddings * 100, labels)[0] * 100 == pytest.approx(weights, abs=1e-3)
    pair = np.vstack([-start, start]) / 2
    both = Refit(pair, embeddings, True).change(embeddings, embeddings @ pair.T, np.column_stack([1 - labels, labels]))
    assert np.diff(both.weights, axis=0) == pytest.approx(change.weights, abs=5e-3)
    assert both.evidence == pytest.approx(change.evidence, abs=0.02)


def test_an_unknown_label_counts_for_nothing():
    (embeddings, labels), start = cohort(40), np.eye(20)[:1]
    refit, logits = Refit(start, embeddings, False), embeddings @ start.T
    partly = refit.change(embeddings, logits, np.where(np.arange(40) < 30, labels, np.nan)[:, None])
    assert partly.weights == pytest.approx(
        refit.change(embeddings[:30], logits[:30], labels[:30, None]).weights, abs=2e-3
    )


def test_weights_are_shrunk_where_the_images_hardly_differ():
    """The variances are 99 and 1, so by hand the weights keep 0.45 + 0.55 x 99 / 100.5, 1 / 2.5 and 0 of themselves."""
    embeddings = np.array([[one * 99**0.5, other, 0] for one in (-1, 1) for other in (-1, 1)])
    found = Refit(np.full((1, 3), 2.0), embeddings, False).without_doubtful
    assert found[0] == pytest.approx([1.9836, 1.34, 0.9], abs=1e-4)


@pytest.mark.parametrize("minor_ones_tell", [False, True])
def test_the_labels_decide_whether_weights_of_minor_directions_are_noise(minor_ones_tell, monkeypatch):
    """With a prior too tight to learn anything else, the layer keeps or loses about half of them."""
    monkeypatch.setattr(refitting, "STRENGTHS", {0.01: 1.0})
    rng, spreads = np.random.default_rng(0), np.array([10, *[0.2] * 9])
    embeddings, start = rng.normal(size=(600, 10)) * spreads, np.array([[2, *[0.7] * 9]]) / spreads
    used = 10 if minor_ones_tell else 1
    weights, _ = refitted(start, embeddings, 1.0 * (rng.random(600) < expit(embeddings[:, :used] @ start[0, :used])))
    kept = (weights / start)[0]
    assert kept[1:].mean() / kept[0] == pytest.approx(1 if minor_ones_tell else 0.47, abs=0.03)
