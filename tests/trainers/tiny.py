"""Small runs for tests: a few simulated patients, a few steps, and models that need no download."""

import functools
import string
import tempfile

import torch
from transformers import (
    AutoConfig,
    AutoModelForImageClassification,
    BertConfig,
    BertModel,
    BertTokenizer,
    TrainerCallback,
)

from fairdomain_hf.models import MODELS, wrap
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
SAM = {
    "model_type": "sam",
    "vision_config": {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "global_attn_indexes": [1],
        "output_channels": 16,
        "num_pos_feats": 8,
        "window_size": 3,
        "image_size": 128,
        "initializer_range": 0.02,
    },
    "mask_decoder_config": {"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 2, "iou_head_hidden_dim": 8},
    "prompt_encoder_config": {"hidden_size": 16, "image_size": 128},
}
TINY_CONFIGS = {
    "samed": {"backbone_config": SAM},
    "lvit": {"width": 8},
    "daformer": {"backbone_config": RESNET | {"layer_type": "basic"}, "head_width": 8},
    "fpn": {"backbone_config": RESNET | {"layer_type": "basic"}, "head_width": 8},
    "classifier": {"backbone_config": RESNET | {"layer_type": "basic"}},
    "transunet": {"backbone_config": VIT, "decoder_widths": [8, 8, 8, 4, 4]},
    "cdtrans": {"backbone_config": VIT},
}
FOREIGN = ("wrapped", "stock")
PAIRS = [(model, method) for model in MODELS for method in METHODS if not METHODS[method].check_model(MODELS[model])]


_FOLDER = tempfile.TemporaryDirectory(prefix="fairdomain-text-encoder-")


@functools.cache
def text_encoder():
    """The folder of an untrained BERT that spells out every word but a few."""
    letters = string.ascii_lowercase + string.digits
    words = "this segment the and in of is optic disc cup rim left right eye image medical year old glaucoma"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,-", *letters, *(f"##{letter}" for letter in letters)]
    vocabulary = {token: index for index, token in enumerate(tokens + words.split())}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(_FOLDER.name)
    BertTokenizer(vocab=vocabulary).save_pretrained(_FOLDER.name)
    return _FOLDER.name


def options(folder, model="daformer", method="erm", **changes):
    usual = {"data": DATA, "model_config": TINY_CONFIGS.get(str(model)), "max_steps": 4, "save_strategy": "no"}
    usual["pool_rare_groups"] = False  # the cohort is so small that most groups are rare
    quiet = {"disable_tqdm": True, "logging_strategy": "no", "use_cpu": True, "bf16": False}
    if str(model) in MODELS and MODELS[model].prompted:
        usual |= {"text_encoder": text_encoder(), "text_length": 32}
    if model == "lvit":
        usual["image_size"] = 32  # it works at full resolution, which is slow
    if method == "fairvlm":
        usual |= {"attributes": "race", "similarity_encoder": text_encoder(), "min_similarity": 0.0, "max_attempts": 8}
    return (
        usual
        | quiet
        | {"output_dir": folder, "model": foreign(model) if model in FOREIGN else model, "method": method}
        | changes
    )


def foreign(name):
    """A new model of another's, for the simulated cohort. It is the same one each time."""
    torch.manual_seed(0)
    if name == "wrapped":
        classes = ["background", "rim", "cup"]
        return wrap(small_unet(len(classes)), task="segmentation", class_names=classes, image_size=32)
    return AutoModelForImageClassification.from_config(AutoConfig.for_model(**VIT))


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


def small_unet(classes):
    from monai.networks.nets import UNet  # slow to import

    return UNet(2, 3, classes, channels=(4, 8), strides=(2,), norm="batch")
