import json

import pytest
import torch
from transformers import AutoModel

from fairdomain_hf.models import DAFN, MODELS
from fairdomain_hf.models.parts.dafn import TERM_SCALE
from tests.trainers.tiny import TINY_CONFIGS, differing, prepared, state_of

IDS = torch.tensor([[1]] * 4 + [[2]] * 4)


def learn(layer, features, ids, mask=None):
    layer.update(layer.moments(features, ids, mask))
    return layer


def two_groups():
    """One channel: 0 and 2 in the first group, 6 and 14 in the second. Together, mean 5.5 and variance 28.75."""
    return torch.tensor([[0.0, 2.0]] * 4 + [[6.0, 14.0]] * 4)[:, :, None]


def test_hand_worked_forms():
    def result(**options):
        return learn(DAFN(1, [2], **options), two_groups(), IDS)(two_groups(), IDS)[[0, 4], :, 0].flatten().tolist()

    # The first group's deviation, 1, is below a fifth of everyone's, which stands in for it.
    first = 5 / 28.75**0.5
    assert result(restore_scale=False) == pytest.approx([-first, first, -1, 1], abs=1e-4)
    assert result() == pytest.approx([0.5, 10.5, 5.5 - 28.75**0.5, 5.5 + 28.75**0.5], abs=1e-4)
    assert result(groups="shared", restore_scale=False) == pytest.approx([-2.2, -1.4, 0.2, 3.4], abs=1e-4)


@pytest.mark.parametrize(("groups", "aligned"), [("own", True), ("shared", False)])
def test_only_own_statistics_take_out_a_shift_between_groups(groups, aligned):
    torch.manual_seed(0)
    features = torch.randn(8, 3, 5, 5) + 3 * IDS[:, :, None, None]
    first, second = learn(DAFN(3, [2], groups), features, IDS)(features, IDS).chunk(2)
    assert torch.allclose(first.mean((0, 2, 3)), second.mean((0, 2, 3)), atol=1e-4) == aligned


def test_known_attributes_are_averaged_and_with_none_all_groups_are():
    layer = DAFN(1, [2, 2], restore_scale=False)
    layer.mean[:4, 0], layer.seen[:3] = torch.tensor([1.0, 2.0, 6.0, 99.0]), True
    ids = torch.tensor([[1, 1], [2, 0], [2, 2], [0, 2], [0, 0]])
    assert layer(torch.zeros(5, 1, 1), ids).flatten().tolist() == pytest.approx([-3.5, -2, -2, -3, -3], abs=1e-4)
    assert layer(torch.zeros(1, 1, 1)).item() == pytest.approx(-3, abs=1e-4)


def test_the_terms_of_a_patients_known_groups_add_up_and_act_on_the_standardised_features():
    layer = DAFN(1, [2, 2], restore_scale=False)
    layer.mean[:], layer.deviation[:], layer.seen[:] = 1.0, 2.0, True
    layer.terms.data = torch.tensor([[1.0, 3.0], [-2.0, 0.0], [0.5, -1.0], [0.0, 0.0]]) / TERM_SCALE
    ids = torch.tensor([[1, 0], [2, 2], [1, 1], [0, 0]])
    assert layer(torch.full((4, 1, 1), 5.0), ids).flatten().tolist() == pytest.approx([7, -2, 7, 2], abs=1e-4)


def test_the_terms_learn_at_the_heads_rate(tmp_path):
    trainer = prepared(tmp_path, "classifier", dafn="gender", learning_rate=0.001, head_lr_factor=7).trainer
    assert trainer.learning_rates()[trainer.network.dafn[0].terms] == pytest.approx(0.007)


def test_a_model_of_format_2_loads_without_group_terms(tmp_path):
    groups = {"dafn_groups": {"sex": ["f", "m"]}, "group_terms": False}
    MODELS["classifier"].from_backbone(image_size=32, **groups, **TINY_CONFIGS["classifier"]).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"format_version": 2}
    del config["group_terms"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert list(AutoModel.from_pretrained(tmp_path).dafn.parameters()) == []


def test_a_group_waits_for_four_patients_then_is_copied_then_blended_and_never_decays():
    layer, lone = DAFN(1, [2]), torch.tensor([[1]])
    for value in (1.0, 2.0, 3.0):
        learn(layer, torch.tensor([[[value]]]), lone)
    assert layer(torch.tensor([[[7.0]]]), lone).item() == 7
    learn(layer, torch.tensor([[[6.0]]]), lone)
    assert (layer.mean[0].item(), layer.deviation[0].item()) == pytest.approx((3, 3.5**0.5))
    learn(layer, torch.full((4, 1, 1), 13.0), lone.expand(4, 1))
    learn(layer, torch.zeros(8, 1, 1), torch.full((8, 1), 2))
    assert (layer.mean[0].item(), layer.deviation[0].item()) == pytest.approx((6, 0.7 * 3.5**0.5))


def test_padding_is_left_out():
    padded = torch.cat([two_groups(), torch.full((8, 1, 1), 1000.0)], 1)
    layer = learn(DAFN(1, [2]), padded, IDS, torch.tensor([[1, 1, 0]] * 8))
    assert layer.mean.flatten().tolist() == pytest.approx([1, 10, 5.5])


def test_odd_batches_and_dead_channels_stay_bounded():
    torch.manual_seed(0)
    layer = DAFN(4, [3, 2])
    for step in range(60):
        ids = torch.randint(3, (1 + step % 3, 2)) * (step % 5 > 0)
        features = torch.randn(len(ids), 4, 1, 1).relu() * (ids[:, :1, None, None] != 1)
        assert learn(layer, features, ids)(torch.ones_like(features), ids).abs().max() < 20


@pytest.mark.parametrize("name", MODELS)
def test_in_a_model_it_learns_in_training_alone_can_be_switched_off_and_is_saved(name, tmp_path):
    torch.manual_seed(0)
    trainer = prepared(tmp_path, name).trainer
    plain, source = trainer.network.eval(), trainer.next_batch().source[:8]
    source.attribute_ids = IDS
    model = plain.with_dafn({"sex": ["f", "m"]})
    untouched = trainer.run(source, plain).logits
    assert torch.equal(trainer.run(source, model).logits, untouched)

    for layer in model.dafn:
        layer.train()
    model.training = True  # and not its batch norms, so that only DAFN changes
    trainer.run(source, model)
    assert all(layer.seen.all() for layer in model.eval().dafn)
    state, logits = state_of(model), trainer.run(source, model).logits
    assert not torch.allclose(logits, untouched, atol=1e-7)
    torch.testing.assert_close(trainer.run(source[5:6], model).logits, logits[5:6])
    assert differing(state, state_of(model)) == []

    model.save_pretrained(tmp_path / "model")
    assert torch.equal(trainer.run(source, AutoModel.from_pretrained(tmp_path / "model")).logits, logits)
    off = AutoModel.from_pretrained(tmp_path / "model", use_dafn=False)
    assert torch.equal(trainer.run(source, off).logits, untouched)


def test_fia_and_dafn_each_read_their_own_attributes():
    groups = {"fia_groups": {"sex": ["f", "m"]}, "dafn_groups": {"age": ["old", "young"], "site": ["a", "b", "c"]}}
    model, read = MODELS["classifier"].from_backbone(image_size=32, **groups, **TINY_CONFIGS["classifier"]).eval(), []
    for part in (model.fia[0], model.dafn[0]):
        part.register_forward_pre_hook(lambda _, inputs: read.append(inputs[1].tolist()))
    model(torch.zeros(1, 3, 32, 32), torch.tensor([[1, 2, 3]]))
    assert read == [[[2]], [[1, 3]]]


def test_a_trainer_counts_each_labelled_source_image_once_and_no_target_image(tmp_path):
    trainer = prepared(tmp_path, method="daformer", dafn="gender", per_device_train_batch_size=3, source_only=0).trainer
    trainer.losses(trainer.next_batch(), "main")
    assert [layer.pending_patients[-1].item() for layer in trainer.network.dafn] == [3] * 4
