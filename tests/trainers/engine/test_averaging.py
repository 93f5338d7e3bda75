import pytest
import torch
from transformers import TrainerCallback

from fairdomain_hf.models import FPN
from tests.trainers.tiny import Interrupt, differing, prepared, state_of, trained

EIGHT_STEPS = {"model": "fpn", "max_steps": 8}


class Keep(TrainerCallback):
    def __init__(self, network):
        self.network, self.states = network, []

    def on_step_end(self, *_, **__):
        self.states.append(state_of(self.network))


def test_the_saved_weights_and_statistics_are_the_mean_of_the_last_steps(tmp_path):
    plain = prepared(tmp_path / "plain", **EIGHT_STEPS)
    plain.trainer.add_callback(kept := Keep(plain.trainer.network))
    plain.fit()
    trained(tmp_path / "averaged", average_weights=3 / 8, **EIGHT_STEPS)
    for name, found in FPN.from_pretrained(tmp_path / "averaged/model").state_dict().items():
        if found.is_floating_point():
            torch.testing.assert_close(found, torch.stack([state[name] for state in kept.states[5:]]).mean(0))


def test_a_resumed_run_has_the_same_mean(tmp_path):
    options = EIGHT_STEPS | {"average_weights": 0.5, "save_strategy": "steps", "save_steps": 6}
    stopped = prepared(tmp_path / "stopped", **options)
    stopped.trainer.add_callback(Interrupt(7))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    runs = [trained(tmp_path / name, **options) for name in ("stopped", "whole")]
    assert not differing(*(state_of(run.trainer.network) for run in runs))
