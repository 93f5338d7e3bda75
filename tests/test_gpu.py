"""Training and the commands on a real GPU, under its default precision.

The suite hides every GPU that was not named, so these run with `CUDA_VISIBLE_DEVICES=0 pytest tests/test_gpu.py`.
"""

import traceback
import warnings

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from transformers import TrainerCallback

import fairdomain_hf
from fairdomain_hf.cli import main
from fairdomain_hf.models import MODELS, present
from tests.inference.test_patches import CLASSES, network, save_volume
from tests.models.foreign.stock import stock_model, stock_processor
from tests.trainers.engine.test_patches import cohort as volumes  # noqa: F401
from tests.trainers.lineup import LINEUP
from tests.trainers.tiny import Interrupt, differing, prepared, state_of, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA_VISIBLE_DEVICES names no GPU")

GPU = "cuda"
STEPS = 8
# No weight decay, or a weight would move without ever getting a gradient.
ON_GPU = {"use_cpu": False, "bf16": None, "max_steps": STEPS, "weight_decay": 0.0, "target": "slo"}
LOGGED = {"logging_strategy": "steps", "logging_steps": 1}
SAVED = {"save_strategy": "steps", "save_steps": 5}
FOREIGN = ["stock segmenter", "stock classifier", "wrapped segmenter", "wrapped classifier"]


def losses_of(run):
    return {entry["step"]: entry["loss"] for entry in run.trainer.state.log_history if "loss" in entry}


def interrupted(folder, **settings):
    """A run that was stopped two steps after its checkpoint."""
    run = prepared(folder, **settings)
    run.trainer.add_callback(Interrupt(7))
    with pytest.raises(KeyboardInterrupt):
        run.fit()
    return run


def resumed(folder, **settings):
    run = prepared(folder, **settings)
    run.trainer.add_callback(Interrupt(0))  # it must not simply start again
    run.fit()
    return run


class Waits(TrainerCallback):
    """Notes where CUDA itself says that the host waited for the device within a step."""

    def __init__(self):
        self.places = set()

    def on_step_begin(self, *_, **__):
        torch.cuda.set_sync_debug_mode("warn")

    def on_step_end(self, *_, **__):
        torch.cuda.set_sync_debug_mode("default")

    def note(self, message, *_, **__):
        callers = traceback.extract_stack()
        # A refresh, and the checks of the weights and of what the model draws, are meant to reach the host.
        meant = any(frame.name in ("refresh", "before_keeping", "_stop_if_collapsed") for frame in callers)
        if "called a synchronizing" in str(message) and not meant:
            self.places.add(" > ".join(f"{frame.name}:{frame.lineno}" for frame in callers[-9:-2]))


@pytest.fixture
def waits():
    watch = Waits()
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = watch.note
        yield watch
    watch.on_step_end()


@pytest.mark.parametrize("method", LINEUP)
def test_a_method_trains_every_weight_with_finite_losses(method, tmp_path):
    run = prepared(tmp_path, **LINEUP[method] | ON_GPU | LOGGED)
    before = state_of(run.trainer.network)
    run.fit()
    weights = {name: weight for name, weight in run.trainer.network.named_parameters() if weight.requires_grad}
    assert run.trainer.args.bf16 == torch.cuda.is_bf16_supported(including_emulation=False)
    assert {(weight.device.type, weight.dtype) for weight in weights.values()} == {(GPU, torch.float32)}
    assert len(losses_of(run)) == STEPS and np.isfinite(list(losses_of(run).values())).all()
    assert [name for name, weight in weights.items() if torch.equal(weight, before[name])] == []


@pytest.mark.parametrize("method", LINEUP)
def test_a_resumed_run_repeats_the_steps_that_it_lost(method, tmp_path):
    """A GPU sums gradients in no fixed order, so only the first step after the checkpoint has the very same weights."""
    settings = LINEUP[method] | ON_GPU | LOGGED | SAVED
    first, second = losses_of(interrupted(tmp_path, **settings)), losses_of(resumed(tmp_path, **settings))
    assert len(second) == STEPS
    assert [second[6], second[7]] == pytest.approx([first[6], first[7]], rel=0.02)


@pytest.mark.parametrize("begins_on_cpu", [False, True])
def test_a_run_resumes_on_the_other_kind_of_device(begins_on_cpu, tmp_path):
    settings = LINEUP["daformer"] | ON_GPU | SAVED
    interrupted(tmp_path, **settings | {"use_cpu": begins_on_cpu})
    trainer = resumed(tmp_path, **settings | {"use_cpu": not begins_on_cpu}).trainer
    assert (trainer.step, trainer.network.device.type) == (STEPS, GPU if begins_on_cpu else "cpu")


def test_a_wait_for_the_device_is_noticed(waits):
    ones = torch.ones(2, device=GPU)
    waits.on_step_begin()
    ones.sum().item()
    assert len(waits.places) == 1


@pytest.mark.parametrize("method", LINEUP)
def test_no_step_waits_for_the_device(method, waits, tmp_path):
    trainer = prepared(tmp_path, **LINEUP[method] | ON_GPU).trainer
    trainer.add_callback(waits)
    trainer.train()
    assert waits.places == set()


@pytest.mark.parametrize(
    ("method", "mode"), [("daformer", "default"), ("daformer", "reduce-overhead"), ("g2dm", "reduce-overhead")]
)
def test_a_compiled_run_has_the_losses_of_a_plain_one(method, mode, tmp_path):
    """The first method has a teacher, and the second takes several optimiser steps on a batch."""
    settings = ON_GPU | LOGGED | {"model": "fpn" if method == "daformer" else "classifier", "method": method}
    plain = trained(tmp_path / "plain", **settings)
    compiled = trained(tmp_path / "compiled", torch_compile_mode=mode, **settings)
    assert losses_of(compiled) == pytest.approx(losses_of(plain), rel=0.15)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "cohort"
    assert main(["data", "simulate", "--patients", "40", "--size", "64", "--output-dir", str(folder)]) == 0
    return folder


def starting_point(kind):
    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()]
    if kind == "wrapped segmenter":
        module = nn.Sequential(*stem, nn.Conv2d(8, 3, 1))
        return {"model": fairdomain_hf.wrap(module, "segmentation", ["background", "rim", "cup"], 32)}
    if kind == "wrapped classifier":
        module = nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
        return {"model": fairdomain_hf.wrap(module, "classification", ["normal", "glaucoma"], 32)}
    if kind == "stock segmenter":
        return {"model": stock_model("segformer"), "processor": stock_processor()}
    if kind == "stock classifier":
        return {"model": stock_model("resnet", ["normal", "glaucoma"]), "processor": stock_processor()}
    return {"model": kind, "fia": "race", "dafn": "race"}


@pytest.fixture(scope="module", params=[*MODELS, *FOREIGN])
def model(request, cohort, tmp_path_factory):
    """A model that was trained and audited on the GPU: its folder or, where no folder can hold its code, the object."""
    run = prepared(tmp_path_factory.mktemp("run"), data=cohort, **ON_GPU | starting_point(request.param))
    run.fit()
    run.write_audit()
    return run.trainer.network if request.param.startswith("wrapped") else run.folder


def test_predictions_agree_with_the_cpus(model, cohort, tmp_path):
    on_gpu, on_cpu = (
        fairdomain_hf.predict(model, cohort, tmp_path / name, split="test", device=device).table
        for name, device in (("first", GPU), ("second", "cpu"))
    )
    scores = [name for name in on_cpu if name.startswith(("score", "confidence", "size:"))]
    assert scores
    np.testing.assert_allclose(on_gpu[scores].astype(float), on_cpu[scores].astype(float), atol=0.005)
    for file in on_cpu.get("prediction_file_name", []):
        first, second = (np.asarray(Image.open(tmp_path / name / file)) for name in ("first", "second"))
        assert (first == second).mean() > 0.995


def test_an_evaluation_agrees_with_the_cpus(model, cohort, tmp_path):
    flags = {"attributes": "gender", "resamples": 100, "protocols": "none"}
    on_gpu, on_cpu = (
        fairdomain_hf.evaluate_model(model, cohort, tmp_path / name, device=device, **flags).audit.cases
        for name, device in (("first", GPU), ("second", "cpu"))
    )
    scores = [name for name in on_cpu if name.startswith(("dice", "score"))]
    assert scores
    np.testing.assert_allclose(on_gpu[scores].mean(), on_cpu[scores].mean(), atol=0.005)


def test_adapt_scores_its_candidates_and_leaves_the_given_model_alone(model, cohort, tmp_path):
    before = state_of(present(model)[0])
    outcome = fairdomain_hf.adapt(model, cohort, tmp_path / "out", target="slo", attributes="gender", max_steps=2)
    assert len(outcome.record["candidates"]) > 1
    assert np.isfinite([candidate["overall"] for candidate in outcome.record["candidates"]]).all()
    assert differing(before, state_of(present(model)[0])) == []


def test_adapt_saves_a_changed_model(model, cohort, tmp_path):
    outcome = fairdomain_hf.adapt(model, cohort, tmp_path / "out", target="slo", labels=4, unchecked=True, max_steps=2)
    assert outcome.decision == "unchecked" and (tmp_path / "out/model/model.safetensors").is_file()


def test_a_volumes_mask_and_confidence_are_the_cpus(tmp_path):
    file, rule = save_volume(tmp_path / "scan.nii.gz", "LPI"), {"image_size": (12, 8, 8), "intensity": "zscore"}
    model = fairdomain_hf.wrap(network(), "segmentation", CLASSES, spacing=(1.3, 1.3, 1.7), **rule)
    tables = [fairdomain_hf.predict(model, file, tmp_path / device, device=device).table for device in (GPU, "cpu")]
    np.testing.assert_allclose(*(table.filter(like="confidence").astype(float) for table in tables), atol=1e-4)
    first, second = (nibabel.load(tmp_path / device / "masks/scan.nii.gz").get_fdata() for device in (GPU, "cpu"))
    assert (first == second).mean() > 0.999 and len(np.unique(first)) == len(CLASSES)


@pytest.mark.parametrize("method", ["erm", "robust"])
def test_a_3d_network_learns_and_is_adapted(method, volumes, tmp_path):  # noqa: F811
    options = {"model": "unet3d", "model_config": {"width": 8}, "max_steps": 80, "learning_rate": 0.02, "target": "new"}
    run = fairdomain_hf.train(data=volumes, method=method, output_dir=tmp_path / "run", **options)
    assert run.trainer.network.device.type == GPU and run.audit.cases.filter(like="dice:").to_numpy().min() > 0.8
    outcome = fairdomain_hf.adapt(run.folder, volumes, tmp_path / "out", target="new", unchecked=True, max_steps=2)
    assert outcome.decision == "unchecked"
