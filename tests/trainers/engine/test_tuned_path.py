"""What a CPU can show of the path that a GPU takes."""

import traceback
from contextlib import ExitStack

import pytest
import torch
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel, TrainerCallback

from fairdomain_hf.trainers.engine import defaults, phases
from tests.trainers.lineup import LINEUP, MIT, SWIN
from tests.trainers.tiny import VIT, Interrupt, differing, prepared, state_of, trained

# Operators whose result, or its shape, the host must wait for.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_consecutive", "bincount"}
TO_HOST = {"cpu", "numpy", "tolist", "__array__"}
FACTORIES = {"arange", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn", "randperm", "zeros"}


class Watch(TrainerCallback):
    """Notes all that would make the host wait for a GPU in a step, and the types that operators work in."""

    def __init__(self):
        self.waits, self.operators = set(), set()
        watch = self

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                name, result = operator.overloadpacket.__name__, operator(*args, **kwargs or {})
                indices = args[1] if name in ("index", "index_put", "index_put_") else ()
                if name in WAITING or any(index is not None and index.dtype == torch.bool for index in indices):
                    watch.note(name)
                watch.operators.add((name, getattr(result, "dtype", None)))
                return result

        class Calls(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                name, kwargs = function.__name__, kwargs or {}
                on_host = name in ("tensor", "as_tensor") or (name in FACTORIES and kwargs.get("device") is None)
                if on_host or name in TO_HOST:
                    watch.note(name)
                return function(*args, **kwargs)

        self.modes = (Operators(), Calls())

    def note(self, name):
        callers = [frame for frame in traceback.extract_stack() if not frame.name.startswith(("__torch", "note"))]
        # A refresh is meant to reach the host, and a pool fills its batch there.
        if {frame.name for frame in callers}.isdisjoint({"refresh", "_stop_if_broken", "_planes"}):
            self.waits.add(f"{name} from {[f'{frame.name}:{frame.lineno}' for frame in callers[-5:]]}")

    def start(self):
        with ExitStack() as stack:
            for mode in self.modes:
                stack.enter_context(mode)
            return stack.pop_all()

    def on_step_begin(self, *_, **__):
        self.watching = self.start()

    def on_step_end(self, *_, **__):
        self.watching.close()


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: x + torch.tensor([1.0, 2.0], device=x.device),
        lambda x: x[torch.arange(2)],
    ],
)
def test_the_watch_sees_each_kind_of_wait(wait):
    watch, values = Watch(), torch.ones(2)
    with watch.start():
        wait(values)
    assert watch.waits


BACKBONES = {
    "mit": LINEUP["daformer"] | {"model": "daformer", "model_config": {"backbone_config": MIT, "head_width": 8}},
    "swin": {"model": "classifier", "method": "irm", "model_config": {"backbone_config": SWIN}},
}
EVERY_TERM = {
    "daformer": {"feature_distance_weight": 0.1},
    "pixmatch": {"fourier_weight": 0.1, "cutmix_weight": 0.1},
    "aadg": {"policies": 2, "ppo_updates": 1, "source_only": 0, "max_steps": 6},
    "cgdm": {"source_only": 0.25, "rounds": 2, "per_device_eval_batch_size": 28, "max_steps": 4},
    "cbst": {"rounds": 1, "max_steps": 2, "per_device_eval_batch_size": 28},
    "cdtrans": {"rounds": 1, "per_device_eval_batch_size": 28},
}
# How many terms show that a method has entered its last stage.
TERMS = {"daformer": 3, "pixmatch": 4, "aadg": 3, "cgdm": 7, "cbst": 2, "cdtrans": 3, "fairvlm": 2}


@pytest.mark.parametrize("name", LINEUP | BACKBONES)
def test_steps_under_bf16_keep_losses_in_float32_and_never_wait_for_the_device(tmp_path, name):
    settings = (LINEUP | BACKBONES)[name]
    settings = settings | EVERY_TERM.get(settings["method"], {})
    run = prepared(
        tmp_path, **{"image_size": 32, "per_device_train_batch_size": 3, "max_steps": 3} | settings, bf16=True
    )
    trainer, watch, types = run.trainer, Watch(), set()
    losses, reduce = trainer.model._losses, trainer.accelerator.reduce

    def noted(tensors):
        types.update(tensor.dtype for tensor in tensors.values())
        return tensors

    trainer.model._losses = lambda *inputs: noted(losses(*inputs))
    trainer.accelerator.reduce = lambda statistic, how: reduce(noted({"": statistic})[""], how)
    trainer.add_callback(watch)
    try:
        trainer.train()
    finally:
        watch.watching.close()
    assert watch.waits == set()
    assert len(trainer._loss_log.take_means()) >= TERMS.get(name, 1)
    assert types | {tensor.dtype for tensor in trainer.model.state_dict().values() if tensor.is_floating_point()} == {
        torch.float32
    }
    assert {("convolution", torch.bfloat16), ("_fused_adamw_", None)} <= watch.operators
    assert watch.operators.isdisjoint({(name, torch.bfloat16) for name in ("_log_softmax", "log", "grid_sampler_2d")})


@pytest.mark.parametrize(
    ("model", "backbone", "layers"),
    [
        ("daformer", MIT, 4),
        ("daformer", SWIN | {"depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1], "window_size": 2}, 4),
        ("classifier", SWIN, 3),
        ("classifier", VIT, 2),
        ("cdtrans", VIT, 2),
        ("transunet", VIT, 2),
        ("samed", None, 2 + 7 + 1),  # the encoder's, the decoder's and the text's
        ("lvit", None, 8 + 1),
    ],
    ids=lambda value: value["model_type"] if isinstance(value, dict) else None,
)
def test_every_attention_is_the_fused_one_also_after_reloading(tmp_path, model, backbone, layers):
    trainer = prepared(tmp_path, model, **{"model_config": {"backbone_config": backbone}} if backbone else {}).trainer
    trainer.save_model(tmp_path)
    sample = trainer.next_batch().source[:2]
    for network in (trainer.network, AutoModel.from_pretrained(tmp_path).train()):
        with torch.profiler.profile() as profile:
            trainer.run(sample, network)
        assert [event.name for event in profile.events()].count("aten::scaled_dot_product_attention") == layers


@pytest.mark.parametrize(
    ("given", "launcher", "expected"),
    [
        ({}, None, "bf16"),
        ({"fp16": False}, None, "bf16"),
        ({"bf16": False}, None, "no"),
        ({"fp16": True}, None, "fp16"),
        ({}, "fp16", "fp16"),
        ({}, "no", "no"),
        ({"bf16": True}, "no", "bf16"),
    ],
)
def test_bf16_is_the_default_where_the_device_has_it_and_nobody_chose(tmp_path, monkeypatch, given, launcher, expected):
    monkeypatch.setattr(defaults, "has_native_bf16", lambda device: True)
    if launcher:
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    args = defaults.make_arguments({"output_dir": tmp_path, "use_cpu": True} | given)
    assert args.mixed_precision == expected
    (note,) = defaults.precision_note(args)
    assert note.startswith(f"Precision: {expected.replace('no', 'float32')}")
    assert ("accelerate launch" in note) == (launcher == expected == "no")


def test_a_run_that_began_under_the_default_bf16_resumes_on_a_device_without_it(tmp_path, monkeypatch):
    settings = {"model": "classifier", "save_strategy": "steps", "save_steps": 2, "bf16": None}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(defaults, "has_native_bf16", lambda device: True)
        run = prepared(tmp_path, **settings)
        assert run.trainer.accelerator.mixed_precision == "bf16"
        run.trainer.add_callback(Interrupt(3))
        run.fit()
    assert "bf16" not in yaml.safe_load((tmp_path / "recipe.yaml").read_text())
    monkeypatch.setattr(defaults, "has_native_bf16", lambda device: False)
    trainer = trained(tmp_path, **settings).trainer
    assert (trainer.accelerator.mixed_precision, trainer.step) == ("no", 4)
    assert defaults.precision_note(trainer.args) == []


def test_moments_that_were_saved_in_another_layout_stay_with_their_weights(tmp_path):
    settings = {"model": "classifier", "save_strategy": "steps", "save_steps": 2}
    whole, stopped = trained(tmp_path / "whole", **settings), prepared(tmp_path / "stopped", **settings)
    stopped.trainer.add_callback(Interrupt(2))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    saved = torch.load(path := stopped.folder / "checkpoint-2" / "optimizer.pt")
    assert not all(state["exp_avg"].is_contiguous() for state in saved["state"].values())
    for state in saved["state"].values():
        state.update({name: moment.contiguous() for name, moment in state.items()})
    torch.save(saved, path)
    assert not differing(state_of(whole.trainer.model), state_of(trained(stopped.folder, **settings).trainer.model))


def test_torch_compile_takes_the_networks_alone_and_changes_no_weight(tmp_path, monkeypatch):
    graphs, compiled_passes = [], phases.CompiledPasses

    def backend(graph, inputs):
        graphs.append({getattr(node.target, "__name__", None) for node in graph.graph.nodes})
        return graph.forward

    def passes(module, **options):
        assert options == {"backend": "eager"}
        return compiled_passes(module, backend=backend)

    monkeypatch.setattr(phases, "CompiledPasses", passes)
    one_stage = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    small = {"backbone_config": one_stage, "head_width": 8, "dilations": []}
    settings = {"method": "daformer", "fia": "race", "source_only": 0, "model_config": small}
    compiled = trained(tmp_path / "compiled", **settings, torch_compile_backend="eager").trainer
    torch.compiler.reset()
    # In four steps there is one graph of the teacher and one of the student, and neither holds a loss.
    assert [("conv2d" in calls, "cross_entropy" in calls) for calls in graphs] == [(True, False)] * 2
    assert "forward" not in vars(compiled.network)
    assert not differing(state_of(compiled.model), state_of(trained(tmp_path / "plain", **settings).trainer.model))


def test_a_compiled_run_may_move_dafn_before_its_backward_pass(tmp_path, monkeypatch):
    """This backend divides a graph as inductor does: it keeps buffers for the backward pass, to recompute from them."""
    compiled_passes = phases.CompiledPasses
    monkeypatch.setattr(
        phases, "CompiledPasses", lambda module, **_: compiled_passes(module, backend="aot_eager_decomp_partition")
    )
    one_stage = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    settings = {"model": "classifier", "dafn": "race", "model_config": {"backbone_config": one_stage}, "optim": "sgd"}
    compiled = trained(tmp_path / "compiled", **settings, torch_compile_backend="eager").trainer
    torch.compiler.reset()
    plain = trained(tmp_path / "plain", **settings).trainer
    torch.testing.assert_close(state_of(compiled.model), state_of(plain.model), rtol=1e-4, atol=1e-5)
