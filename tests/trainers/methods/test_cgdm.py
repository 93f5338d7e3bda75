import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.methods.cgdm import (
    ENCODER,
    HEADS,
    JOINT,
    SOURCE_ONLY,
    discrepancy,
    gradient_discrepancy,
    information_loss,
    pseudo_label_loss,
)
from fairdomain_hf.trainers.methods.clustering import centroid_labels
from tests.trainers.methods.gradients import changed_by_each_phase, gradient
from tests.trainers.tiny import TINY_CONFIGS, differing, prepared, trained

LN2 = math.log(2)


def test_the_discrepancy_is_the_mean_absolute_difference():
    assert discrepancy(torch.tensor([[[0.75, 0.25]], [[0.5, 0.5]]]).log()).item() == pytest.approx(0.25)


def test_the_information_loss_is_lowest_for_sure_and_varied_predictions():
    varied, collapsed = torch.tensor([[200.0, 0], [0, 200]]), torch.tensor([[200.0, 0], [200, 0]])
    assert information_loss(torch.stack([varied, varied])).item() == pytest.approx(-2 * LN2)
    assert information_loss(torch.stack([collapsed, torch.zeros(2, 2)])).item() == pytest.approx(0, abs=1e-6)


def test_sure_images_weigh_more_in_the_pseudo_label_loss():
    # The weights are 1 + 1 for the sure image, whose loss is 0, and 1 + 1/2 for the guess, whose loss is ln 2.
    logits = torch.tensor([[200.0, 0], [0, 0]]).expand(2, 2, 2)
    assert pseudo_label_loss(logits, torch.tensor([0, 1])).item() == pytest.approx(2 * 1.5 * LN2 / 3.5)


def test_the_gradient_discrepancy_is_one_minus_a_cosine_and_reaches_the_features():
    weight, features = nn.Parameter(torch.ones(2)), torch.tensor([3.0, 4.0], requires_grad=True)
    apart = gradient_discrepancy(weight[0], weight @ features, [weight])  # (1, 0) against (3, 4)
    assert apart.item() == pytest.approx(0.4)
    assert gradient(apart, [features]).tolist() == pytest.approx([-16 / 125, 12 / 125])


@pytest.fixture
def blobs():
    torch.manual_seed(0)
    truth = torch.arange(200) % 2
    return 4 * F.one_hot(truth, 8) + 0.3 * torch.randn(200, 8), truth


def test_clustering_recovers_two_blobs_from_noisy_predictions(blobs):
    features, truth = blobs
    logits = F.one_hot(truth) + torch.randn(200, 2)
    assert (logits.argmax(1) != truth).sum() > 20
    assert torch.equal(centroid_labels(features, logits), truth)
    never_predicted = F.pad(logits, (0, 1), value=-3.0)
    assert torch.equal(centroid_labels(features, never_predicted), truth)


def test_clustering_recovers_them_when_a_shift_makes_every_prediction_the_same(blobs):
    features, truth = blobs
    assert torch.equal(centroid_labels(features, F.one_hot(truth) + torch.tensor([200.0, 0])), truth)


def test_each_phase_changes_only_its_own_weights(tmp_path):
    run = prepared(tmp_path, "classifier", "cgdm", max_steps=2, source_only=0.5, encoder_steps=2)
    names = {name for name, _ in run.trainer.model.named_parameters()}
    heads = {name for name in names if name.startswith("network.head.")}
    assert changed_by_each_phase(run) == [
        (SOURCE_ONLY, names),
        (JOINT, names),
        (HEADS, heads),
        *[(ENCODER, names - heads)] * 2,
    ]


def test_each_phase_has_the_papers_terms_once_the_first_round_is_over(tmp_path):
    trainer = prepared(tmp_path, "classifier", "cgdm", source_only=0, rounds=2).trainer
    network, batch = trainer.network.eval(), trainer.next_batch()
    assert set(trainer.losses(batch, JOINT)) == {"source", "information"}
    assert set(trainer.losses(batch, ENCODER)) == {"discrepancy", "information"}

    assert trainer.refresh_steps() == [2]
    trainer.state.global_step = 2
    with torch.no_grad():
        trainer.refresh()
    assert set(trainer.memory.pseudo_labels.tolist()) == {0, 1}
    of_source, of_target = network.head.each(trainer.run(batch.source + batch.target).pooled).chunk(2, 1)
    source = sum(F.cross_entropy(logits, batch.source.labels) for logits in of_source)
    pseudo = pseudo_label_loss(of_target, trainer.memory.pseudo_labels[batch.target.rows])
    apart = gradient_discrepancy(source, pseudo, list(network.head_parameters()))
    expected = {
        JOINT: {"source": source, "pseudo_label": 0.1 * pseudo},
        HEADS: {"heads_source": source, "heads_discrepancy": -discrepancy(of_target)},
        ENCODER: {"discrepancy": discrepancy(of_target), "gradient": 0.01 * apart},
    }
    for phase, terms in expected.items():
        losses = trainer.losses(batch, phase)
        torch.testing.assert_close(losses, terms | {"information": 0.01 * information_loss(of_target)})
    assert gradient(losses["gradient"], network.encoder_parameters()).any()


def test_identical_heads_do_not_disagree(tmp_path):
    trainer = prepared(tmp_path, "classifier", "cgdm").trainer
    (first, second), batch = trainer.network.eval().head, trainer.next_batch()
    assert trainer.losses(batch, ENCODER)["discrepancy"] > 0
    second.load_state_dict(first.state_dict())
    assert trainer.losses(batch, ENCODER)["discrepancy"] == 0


def test_it_starts_from_the_encoder_of_a_model_with_one_head(tmp_path):
    before = trained(tmp_path / "erm", "classifier", fia="gender", max_steps=1).trainer.network
    after = prepared(tmp_path / "cgdm", str(tmp_path / "erm"), "cgdm", model_config=None).trainer.network
    assert (after.config.head_count, len(after.head)) == (2, 2)
    assert differing(before.encoder.state_dict(), after.encoder.state_dict()) == []
    assert differing(before.fia.state_dict(), after.fia.state_dict()) == []


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": "daformer"}, "the method is for classification"),
        ({"model_config": TINY_CONFIGS["classifier"] | {"head_count": 1}}, "head_count = 2"),
        ({"gradient_accumulation_steps": 2}, "cannot accumulate"),
    ],
)
def test_what_cannot_work_is_refused_before_training(changes, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        prepared(tmp_path, **{"model": "classifier", "method": "cgdm"} | changes)
