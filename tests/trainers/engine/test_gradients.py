"""Accumulation and checkpointing give the gradient of the plain step, or are refused before any work."""

import math

import pytest
import torch
from torch.overrides import TorchFunctionMode

from fairdomain_hf import InputError
from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES
from tests.trainers.lineup import LINEUP, MIT, SWIN, saved_backbone
from tests.trainers.tiny import PAIRS, SAM, prepared

STEP = 7  # of 8, by which every method has all its terms
FIRST_MODEL = {method: model for model, method in reversed(PAIRS)}


class EachImageAlone(TorchFunctionMode):
    """Without batch norm's statistics and without chance, an image fares alike in whichever batch it is."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("batch_norm", "dropout", "dropout2d"):
            return args[0].clone()
        result = function(*args, **kwargs or {})
        if function.__name__ == "uniform_":
            return result.fill_(0.6 * args[1] + 0.4 * args[2])
        if function.__name__ == "randn":
            return result.copy_(torch.arange(1, 1 + math.prod(result.shape[1:])).sin().view(result.shape[1:]))
        return result.fill_(0.4) if function.__name__ == "rand" else result


def gradient_of_a_step(trainer):
    trainer.state.global_step, parts = STEP, trainer.args.gradient_accumulation_steps
    trainer.create_optimizer()
    trainer.model.zero_grad()
    for part in range(parts):
        trainer.training_step(trainer.model, {"draw": part})
    return {name: weight.grad for name, weight in trainer.model.named_parameters() if weight.grad is not None}


def accumulated_and_whole(trainer):
    """The gradients of one batch of six images, in two halves and at once."""
    if trainer.refresh_steps():
        trainer.state.global_step = trainer.refresh_steps()[0]
        trainer._begin_step()
    trainer.state.global_step, trainer.batch_size = STEP, 6
    batch, reseed = trainer.next_batch(), trainer._reseed
    trainer._reseed = lambda *_: reseed(0)

    def part():
        size = 6 // trainer.args.gradient_accumulation_steps
        rows = slice(trainer.draw * size % 6, trainer.draw * size % 6 + size)
        return type(batch)(*(member if member is None else member[rows] for member in vars(batch).values()))

    trainer.next_batch, start = part, {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    for trainer.args.gradient_accumulation_steps in (2, 1):
        trainer.model.load_state_dict(start)
        with EachImageAlone():
            gradients = gradient_of_a_step(trainer)
        yield gradients | {name: tensor.clone() for name, tensor in trainer.network.dafn.state_dict().items()}


BATCH_WIDE = {"daformer", "gin-ipa", "cgdm", "irm", "group-dro", "g2dm", "cbst", "aadg", "fairvlm"}
HALVES = {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 3, "max_steps": 8, "image_size": 32}
REFUSED = [
    *({"model": FIRST_MODEL[method], "method": method} for method in sorted(BATCH_WIDE)),
    *({"objective": name, "attributes": "race"} for name in OBJECTIVES if not OBJECTIVES[name].accumulates),
    {"dice_weight": 0.5},
    {"method": "daformer-dg", "feature_distance_weight": 0.1},
]
ACCUMULATING = [
    *({"model": model} for model in MODELS),
    *({"model": FIRST_MODEL[method], "method": method} for method in METHODS if method not in {*BATCH_WIDE, "erm"}),
    *({"objective": name} for name in OBJECTIVES if OBJECTIVES[name].accumulates),
    {"method": "gin-ipa", "dice_weight": 0.0},
    {"method": "irm", "penalty_weight": 0.0},
    {"method": "aadg", "ppo_updates": 0},
    {"model": "samed", "method": "fairvlm", "objective": "none"},
]


def named(settings):
    return "-".join(value if isinstance(value, str) else name for name, value in settings.items())


@pytest.mark.parametrize("settings", REFUSED, ids=named)
def test_a_term_of_the_whole_batch_refuses_accumulation(tmp_path, settings):
    with pytest.raises(InputError, match="cannot accumulate"):
        prepared(tmp_path, **settings, **HALVES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", ACCUMULATING, ids=named)
def test_two_halves_give_the_whole_batchs_gradient_and_dafn_statistics(tmp_path, settings):
    halves, whole = accumulated_and_whole(prepared(tmp_path, **settings, **HALVES, fia="race", dafn="race").trainer)
    torch.testing.assert_close(halves, whole, rtol=1e-3, atol=1e-5)


def test_irm_would_indeed_get_another_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr(METHODS["irm"], "batch_wide_term", lambda trainer: None)
    halves, whole = accumulated_and_whole(prepared(tmp_path, "classifier", "irm", **HALVES).trainer)
    assert not torch.allclose(halves["network.head.weight"], whole["network.head.weight"], rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("graphs", ["reduce-overhead", "max-autotune", "cudagraphs"])
def test_cuda_graphs_refuse_accumulation(tmp_path, graphs):
    flag = "torch_compile_backend" if graphs == "cudagraphs" else "torch_compile_mode"
    with pytest.raises(InputError, match="CUDA graphs"):
        prepared(tmp_path, **HALVES, **{flag: graphs})
    assert prepared(tmp_path, **{flag: graphs}).trainer.args.torch_compile


ENCODERS = {"daformer": {"backbone_config": MIT, "head_width": 8}, "classifier": {"backbone_config": SWIN}}
ENCODERS["fpn"] = ENCODERS["daformer"]


@pytest.mark.parametrize("method", METHODS)
def test_checkpointing_runs_layers_again_and_changes_no_gradient_or_statistic(tmp_path, method):
    settings = LINEUP[method] | HALVES | {"gradient_accumulation_steps": 1, "gradient_checkpointing": True}
    if settings["model"] == "lvit":
        settings["model"] = "samed"
    if settings["model"] in ENCODERS:
        settings["model_config"] = ENCODERS[settings["model"]]
    if method == "fairvlm":
        settings |= saved_backbone(tmp_path / "sam", SAM)  # so that it trains through LoRA
    trainer, calls, outcomes = prepared(tmp_path / "run", **settings).trainer, [], []
    start = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    parts = trainer.network.encoder.backbone.named_modules()
    norm = next(part for name, part in parts if name.endswith(("layernorm_before", "layer_norm1")))
    norm.register_forward_hook(lambda *_: calls.append(len(outcomes)))
    for _ in range(2):
        trainer.optimizer = None
        trainer.model.load_state_dict(start)
        gradients = {f"gradient of {name}": gradient for name, gradient in gradient_of_a_step(trainer).items()}
        outcomes.append(gradients | {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()})
        trainer.model.gradient_checkpointing_enable()
    assert calls.count(1) > calls.count(0)
    torch.testing.assert_close(*outcomes)


MOBILEVIT = {"model_type": "mobilevit", "hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": "daformer"}, "no gradient checkpointing"),
        ({"model": "lvit"}, "no gradient checkpointing"),
        ({"model": "classifier", "model_config": {"backbone_config": MOBILEVIT}}, "batch norm twice"),
    ],
    ids=["resnet", "lvit", "mobilevit"],
)
def test_checkpointing_that_would_save_nothing_or_move_batch_norm_twice_is_refused(tmp_path, settings, reason):
    with pytest.raises(InputError, match=reason):
        prepared(tmp_path, **settings, gradient_checkpointing=True)
