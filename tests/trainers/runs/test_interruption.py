"""Kills, full disks and divergence. That every method resumes exactly is in test_contract.py."""

import multiprocessing
import os
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from fairdomain_hf import InputError
from fairdomain_hf.trainers import METHODS, FairTrainer, Phase
from fairdomain_hf.trainers.engine import checkpoints
from tests.trainers.tiny import Interrupt, differing, prepared, trained

resource = pytest.importorskip("resource")
SAVING = {"method": "cbst", "rounds": 1, "save_strategy": "steps", "save_steps": 2, "save_total_limit": 1}


def published(folder):
    return load_file(folder / "model" / "model.safetensors")


def names(folder):
    return {path.name for path in folder.iterdir() if "lock" not in path.name} - {"seen.json"}


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("whole"), **SAVING).folder


def resumed(folder, not_again):
    run = prepared(folder, **SAVING)
    run.trainer.add_callback(Interrupt(not_again))
    run.fit()
    return published(folder)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="a process that has used a GPU cannot fork")
@pytest.mark.parametrize(
    ("writing", "kept", "not_again"), [("checkpoint-4", "checkpoint-2", 1), ("model", "checkpoint-4", 3)]
)
def test_a_kill_during_a_save_loses_nothing(tmp_path, left_alone, writing, kept, not_again):
    def train_until_killed():
        def fsync(descriptor):
            if (scratch := tmp_path / f".writing-{writing}" / "new").exists():
                os.truncate(scratch / "model.safetensors", 100)
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = fsync
        trained(tmp_path, **SAVING)

    process = multiprocessing.get_context("fork").Process(target=train_until_killed, daemon=True)
    process.start()
    process.join(300)
    assert process.exitcode == -signal.SIGKILL
    assert names(tmp_path) - {"history.json"} == {"recipe.yaml", kept, f".writing-{writing}"}
    assert not differing(resumed(tmp_path, not_again), published(left_alone))
    assert names(tmp_path) == names(left_alone)


@pytest.mark.parametrize("too_large", ["model.safetensors", "optimizer.pt", "pseudo_labels.npy"])
def test_a_disk_that_takes_no_more_is_named_and_loses_no_checkpoint(tmp_path, left_alone, monkeypatch, too_large):
    """The system itself refuses the write, so each library fails in its own way."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    run = prepared(tmp_path, **SAVING)
    owner, name = {
        "model.safetensors": (checkpoints, "save_file"),
        "optimizer.pt": (torch, "save"),
        "pseudo_labels.npy": (checkpoints.np, "save"),
    }[too_large]
    write = getattr(owner, name)

    def cramped(*args):
        if run.trainer.step == 4:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            write(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"checkpoint-4 .* MB free.* same command"):
        patch.setattr(owner, name, cramped)
        run.fit()
    assert names(tmp_path) == {"recipe.yaml", "checkpoint-2"}
    assert not differing(resumed(tmp_path, not_again=1), published(left_alone))


def test_pseudo_labels_that_the_temporary_folder_cannot_hold_are_refused(tmp_path):
    too_many = 2 * shutil.disk_usage(checkpoints.tempfile.gettempdir()).total
    with pytest.raises(InputError, match="TMPDIR"):
        checkpoints.scratch_array((too_many,), "uint8")


class Diverging(FairTrainer):
    """At the third step, one thing stops being finite."""

    spoiled = None

    def phases(self):
        return [Phase("first"), Phase()]

    def losses(self, batch, phase):
        bias, now = self.network.head.bias, self.step == 2
        extra = bias.sum() * (torch.nan if now and self.spoiled == "loss" else 0)
        if now and self.spoiled == f"gradient of {phase}":
            extra = (bias - bias.detach()).sum().sqrt()  # its value is 0, and its slope has no bound
        if now and self.spoiled == "statistic":
            self.memory.statistic.fill_(torch.inf)
        return super().losses(batch, phase) | {"extra": extra}

    def prepare(self):
        self.memory.register_buffer("statistic", torch.zeros(1))


@pytest.mark.parametrize(
    ("spoiled", "settings", "cause"),
    [
        ("loss", {}, "step 3, the extra loss"),
        ("gradient of main", {}, "step 3, the gradient"),
        ("gradient of first", {"max_grad_norm": 0}, "step 3, the gradient"),
        ("statistic", {}, "step 4, the tensor memory.statistic"),
    ],
)
def test_divergence_stops_the_run_with_its_cause_and_is_never_saved(tmp_path, monkeypatch, spoiled, settings, cause):
    monkeypatch.setitem(METHODS, "custom", Diverging)
    monkeypatch.setattr(Diverging, "spoiled", spoiled)
    with pytest.raises(InputError, match=f"{cause} was not finite. The last good state is in .*checkpoint-2"):
        trained(tmp_path, "classifier", "custom", save_strategy="steps", save_steps=2, **settings)
    assert names(tmp_path) == {"recipe.yaml", "checkpoint-2"}


def test_a_weight_that_the_last_step_spoils_is_not_published(tmp_path):
    class Spoil(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            model.network.head.weight.data[0, 0] = torch.nan

    run = prepared(tmp_path, "classifier", max_steps=1)
    run.trainer.add_callback(Spoil())
    with pytest.raises(InputError, match=r"network\.head\.weight was not finite\. Nothing had been saved"):
        run.fit()
    assert names(tmp_path) == {"recipe.yaml"}


def test_saving_each_epoch_saves_each_pass_over_the_source(tmp_path):
    run = trained(tmp_path, "classifier", save_strategy="epoch", per_device_train_batch_size=14, save_total_limit=5)
    assert len(run.trainer.source) == 28
    assert {name for name in names(tmp_path) if "checkpoint" in name} == {"checkpoint-2", "checkpoint-4"}
