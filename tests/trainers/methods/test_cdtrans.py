import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.methods import cdtrans
from fairdomain_hf.trainers.methods.cdtrans import distillation_losses, pairs_to_train_on, two_way_pairs
from tests.trainers.methods.gradients import gradient
from tests.trainers.tiny import prepared


@pytest.mark.parametrize("offset", [(0, 0), (100, 0)])
def test_pairs_are_found_from_both_sides_by_cosine_whatever_the_offset_between_the_domains(offset):
    source = torch.tensor([[1.0, -1], [-1, 1]])
    target = torch.tensor([[-1.0, 1], [1, -1], [10, 2], [-10, -2]])  # the last two have the largest products
    pairs = two_way_pairs(source, target + torch.tensor(offset))
    assert pairs.tolist() == [[0, 1], [1, 0], [1, 0], [0, 1], [0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("labels", "pseudo_labels", "kept"),
    [
        ([0, 0, 1, 1], [0, 1, 1, 0], [1, 0, 1, 0]),
        ([0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]),
        ([0, 1], [1, 0], [0, 0]),
        ([0, 1, 1, 2], [0, 1, 0, 0], [1, 1, 0, 1]),
    ],
    ids=["agreeing", "one class", "none", "a class without a pair"],
)
def test_which_pairs_are_trained_on(labels, pseudo_labels, kept):
    assert pairs_to_train_on(np.array(labels), np.array(pseudo_labels)).tolist() == kept


def test_distillation_is_a_soft_cross_entropy_that_trains_both_streams():
    fusion, target = (torch.tensor([chances]).log().requires_grad_() for chances in ([0.75, 0.25], [0.8, 0.2]))
    loss = distillation_losses(fusion, target).sum()
    assert loss.item() == pytest.approx(-0.75 * math.log(0.8) - 0.25 * math.log(0.2))
    assert gradient(loss, [target]).tolist() == pytest.approx([0.05, -0.05], abs=1e-6)
    assert gradient(loss, [fusion]).any()


@pytest.fixture
def trainer(tmp_path):
    trainer = prepared(tmp_path, "cdtrans", "cdtrans", fia="gender", max_steps=10, source_only=0.2, rounds=4).trainer
    trainer.model.eval()
    return trainer


def test_the_source_only_stage_comes_before_the_rounds(trainer):
    assert trainer.refresh_steps() == [2, 4, 6, 8]
    assert set(trainer.losses(trainer.next_batch(), "main")) == {"source"}


def test_batches_are_agreeing_pairs_and_the_loss_has_all_three_terms(trainer):
    with torch.no_grad():
        trainer.refresh()
    assert 0 < trainer.kept.sum() < len(trainer.kept)
    pairs, batch = trainer.pairs[trainer.kept], trainer.next_batch()
    assert trainer.source.labels[pairs[:, 0]].tolist() == trainer.memory.pseudo_labels[pairs[:, 1]].tolist()
    assert set(zip(batch.source.rows.tolist(), batch.target.rows.tolist(), strict=True)) <= set(map(tuple, pairs))

    for block in trainer.network.fia:  # fresh ones would ignore the attributes
        torch.nn.init.normal_(block.output.weight)
    source, target = (trainer.run(sample).logits for sample in (batch.source, batch.target))
    pixel_values = trainer.processor.normalise(torch.cat([batch.source.pixels, batch.target.pixels]))
    fusion = trainer.network.streams(pixel_values, torch.cat([batch.source.attribute_ids, batch.target.attribute_ids]))[
        2
    ]
    expected = {
        "source": F.cross_entropy(source, batch.source.labels),
        "pseudo_label": F.cross_entropy(target, batch.source.labels),
        "distillation": F.cross_entropy(target, fusion.logits.softmax(1)),
    }
    losses = trainer.losses(batch, "main")
    torch.testing.assert_close(losses, expected)
    weights = list(trainer.network.head_parameters())
    torch.testing.assert_close(gradient(sum(losses.values()), weights), gradient(sum(expected.values()), weights))

    trainer.memory.pseudo_labels.copy_(1 - trainer.memory.pseudo_labels)
    disagreeing = trainer.losses(batch, "main")
    assert disagreeing["pseudo_label"] == disagreeing["distillation"] == 0


def test_pairs_of_one_class_are_reported_and_not_trained_on(trainer, monkeypatch, caplog):
    monkeypatch.setattr(cdtrans, "centroid_labels", lambda features, _: torch.zeros(len(features), dtype=torch.long))
    with torch.no_grad():
        trainer.refresh()
    assert "no pair of images agrees on 'glaucoma'" in caplog.text
    assert set(trainer.losses(trainer.next_batch(), "main")) == {"source"}


@pytest.mark.parametrize("model", ["classifier", "daformer"])
def test_a_model_without_the_streams_is_refused(model, tmp_path):
    with pytest.raises(InputError, match="three streams"):
        prepared(tmp_path, model, "cdtrans")
