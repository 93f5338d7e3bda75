import numpy as np
import pytest
import torch

from fairdomain_hf import InputError
from fairdomain_hf.trainers import METHODS, FairTrainer, Phase
from tests.trainers.tiny import VIT, Interrupt, differing, prepared, state_of, trained


@pytest.fixture
def method(monkeypatch):
    """Register a trainer class as the method `custom`."""
    return lambda trainer_class: monkeypatch.setitem(METHODS, "custom", trainer_class)


def test_each_phase_is_an_optimiser_step_on_its_own_parameters(tmp_path, method):
    seen = []

    @method
    class Alternating(FairTrainer):
        def phases(self):
            encoder = Phase("encoder", list(self.network.encoder_parameters()))
            return [Phase("head", list(self.network.head_parameters())), encoder, encoder]

        def losses(self, batch, phase):
            seen.append({name: weight.clone() for name, weight in self.network.named_parameters()})
            return super().losses(batch, phase)

    trained(tmp_path, "classifier", "custom", max_steps=2)
    moved = [{name.split(".")[0] for name in differing(*seen[step : step + 2])} for step in range(5)]
    assert moved == [{"head"}, {"encoder"}, {"encoder"}, {"head"}, {"encoder"}]
    with pytest.raises(InputError, match="cannot accumulate"):
        prepared(tmp_path / "other", "classifier", "custom", gradient_accumulation_steps=2)


def test_a_refresh_sweeps_every_row_and_what_it_stores_survives_a_resume(tmp_path, method):
    refreshed = []

    @method
    class Remembering(FairTrainer):
        def prepare(self):
            self.stored = self.disk_array("stored", (len(self.source),), np.int64)

        def refresh_steps(self):
            return [self.step_at(0.25)]

        def refresh(self):
            refreshed.append((self.step, self.network.training, torch.is_grad_enabled()))
            self.stored[:] = torch.cat([rows for (rows,) in self.sweep(self.source, lambda sample: (sample.rows,))])

    settings = {"method": "custom", "save_strategy": "steps", "save_steps": 2, "per_device_eval_batch_size": 5}
    stopped = prepared(tmp_path, **settings)
    stopped.trainer.add_callback(Interrupt(3))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    resumed = trained(tmp_path, **settings).trainer
    assert refreshed == [(1, False, False)]
    assert resumed.stored.tolist() == list(range(len(resumed.source)))


def test_every_row_is_drawn_once_before_any_is_drawn_again(tmp_path):
    trainer, drawn = prepared(tmp_path).trainer, []
    for trainer.draw in range(5):
        drawn += trainer.next_rows(np.arange(10), 0, count=4).tolist()
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert drawn[:10] != drawn[10:]


def test_accumulated_batches_give_the_weights_of_one_large_batch(tmp_path):
    plain = {"model_config": {"backbone_config": VIT}, "augment": False, "flip": False, "optim": "sgd", "max_steps": 2}
    large = trained(tmp_path / "large", "classifier", **plain, learning_rate=0.1, per_device_train_batch_size=8)
    small = trained(
        tmp_path / "small",
        "classifier",
        **plain,
        learning_rate=0.1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
    )
    torch.testing.assert_close(state_of(small.trainer.network), state_of(large.trainer.network))


def test_gradient_checkpointing_changes_no_weight(tmp_path):
    transformer = {"model": "classifier", "model_config": {"backbone_config": VIT}, "fia": "race"}
    frugal = trained(tmp_path / "frugal", **transformer, gradient_checkpointing=True).trainer.network
    assert frugal.is_gradient_checkpointing
    torch.testing.assert_close(state_of(frugal), state_of(trained(tmp_path / "plain", **transformer).trainer.network))


def test_the_seed_decides_the_result(tmp_path):
    first, again, other = (
        state_of(trained(tmp_path / str(n), seed=seed).trainer.model) for n, seed in enumerate([1, 1, 2])
    )
    assert not differing(first, again)
    assert differing(first, other)


@pytest.mark.parametrize("steps", [{}, {"eval_steps": 1, "save_steps": 3}], ids=["saved anyway", "between saves"])
def test_the_best_checkpoint_is_chosen_on_source_validation_rows(tmp_path, monkeypatch, steps):
    scores, states = iter([0.2, 0.9, 0.5, 0.4]), []

    def score(trainer, cases):
        assert set(cases["domain"]) == {"en-face"}
        assert set(cases["file_name"]).isdisjoint(run.roles.audited["file_name"])
        states.append(state_of(trainer.network))
        return {"score": next(scores)}

    monkeypatch.setattr(FairTrainer, "_group_metrics", score)
    run = prepared(tmp_path, load_best_model_at_end=True, save_strategy="steps", save_total_limit=1, **steps)
    run.fit()
    assert not differing(state_of(run.trainer.network), states[1])
    assert [path.name for path in tmp_path.glob("*checkpoint*")] == ["checkpoint-2"]
    assert run.resolved["record"]["checkpoint_kept"] == "best on source validation data"


def test_the_head_of_a_pretrained_model_learns_ten_times_as_fast(tmp_path):
    trainer = prepared(tmp_path, head_lr_factor=10, learning_rate=1e-4).trainer
    groups = {id(weight): group for group in trainer.create_optimizer().param_groups for weight in group["params"]}
    head, stem = trainer.network.head.classifier, next(trainer.network.encoder.parameters())
    assert [groups[id(weight)]["lr"] for weight in (head.weight, stem)] == [1e-3, 1e-4]
    assert [groups[id(weight)]["weight_decay"] for weight in (head.weight, head.bias)] == [0.01, 0]
