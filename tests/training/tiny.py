"""Small runs for tests: a few simulated patients, a few steps, and models that need no download."""

import torch
from transformers import TrainerCallback

from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers import METHODS, Run

DATA = "simulated:patients=40,size=64"
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
VIT = {
    "model_type": "vit",
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 64,
    "patch_size": 16,
}
TINY_CONFIGS = {
    "daformer": {"backbone_config": RESNET | {"layer_type": "basic"}, "head_width": 8},
    "classifier": {"backbone_config": RESNET | {"layer_type": "basic"}},
    "transunet": {"backbone_config": VIT, "decoder_widths": [8, 8, 8, 4, 4]},
    "cdtrans": {"backbone_config": VIT},
}
PAIRS = [(model, method) for model in MODELS for method in METHODS if not METHODS[method].check_model(MODELS[model])]


def options(folder, model="daformer", method="erm", **changes):
    usual = {"data": DATA, "model_config": TINY_CONFIGS.get(model), "max_steps": 4, "save_strategy": "no"}
    quiet = {"disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    return usual | quiet | {"output_dir": folder, "model": model, "method": method} | changes


def prepared(folder, model="daformer", method="erm", **changes):
    """A run that has not been trained. Its `trainer` gives batches, losses and memory."""
    return Run.prepare(**options(folder, model, method, **changes))


def trained(folder, model="daformer", method="erm", **changes):
    run = prepared(folder, model, method, **changes)
    run.fit()
    return run


def state_of(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def differing(first, second):
    """The names of the tensors that are not the very same in two states."""
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]


class Interrupt(TrainerCallback):
    """Press Ctrl-C before the given step."""

    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise KeyboardInterrupt
