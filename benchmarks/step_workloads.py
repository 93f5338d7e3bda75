"""The runs that `steps.py` times. Their weights are random and their images simulated, so nothing is downloaded."""

import string
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModel, BertTokenizer

from fairdomain_hf.trainers import METHODS, Batch, FairTrainer, Losses, Run
from fairdomain_hf.trainers.methods.fairvlm import FairVLMTrainer, prompt_regularisation

COUNTERFACTUALS = 3

# The small encoders are as deep as the real ones, so a step calls as many operators, but they are narrow.
MIT_B5 = {"model_type": "segformer", "depths": [3, 6, 40, 3], "hidden_sizes": [64, 128, 320, 512]}
NARROW_MIT = MIT_B5 | {"hidden_sizes": [8, 16, 20, 32]}
SWIN_B = {"model_type": "swin", "depths": [2, 2, 18, 2], "embed_dim": 128, "num_heads": [4, 8, 16, 32]}
NARROW_SWIN = SWIN_B | {"embed_dim": 8, "num_heads": [1, 1, 2, 4], "window_size": 2, "image_size": 64}
# SAM's own initial weights, of about 1e-10, give subnormal numbers, with which a CPU is slow.
VIT_B = {"initializer_range": 0.02}
NARROW_VIT = VIT_B | {"hidden_size": 24, "mlp_dim": 96, "output_channels": 32, "num_pos_feats": 16, "image_size": 256}
SAM_VIT_B = {"model_type": "sam", "vision_config": VIT_B}
NARROW_SAM = SAM_VIT_B | {
    "vision_config": NARROW_VIT,
    "mask_decoder_config": {"hidden_size": 32, "mlp_dim": 64},
    "prompt_encoder_config": {"hidden_size": 32},
}
MINI_LM = {"model_type": "bert", "num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
NARROW_BERT = MINI_LM | {"hidden_size": 24, "intermediate_size": 96, "vocab_size": 128}
RESNET_18 = {"model_type": "resnet", "layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}

DAFORMER = {"model": "daformer", "method": "daformer", "fia": "gender", "source_only": 0}
IRM = {"model": "classifier", "method": "irm", "environments": "single"}
FAIRVLM = {"model": "samed", "method": "fairvlm", "attributes": "gender,race", "srcp": False, "text_length": 64}


def sized(backbone: dict[str, Any], image_size: int, batch_size: int, **others: Any) -> dict[str, Any]:
    return {"backbone": backbone, "image_size": image_size, "per_device_train_batch_size": batch_size, **others}


FULL = {
    "daformer-fia": DAFORMER | sized(MIT_B5, 512, 2),
    "irm-fia": IRM | sized(SWIN_B, 224, 64, fia="gender"),
    "fairvlm": FAIRVLM | sized(SAM_VIT_B, 512, 8, text_encoder=MINI_LM),
    "overhead": {"model": "daformer", "augment": False, "flip": False} | sized(RESNET_18, 128, 8),
    "counterfactuals": FAIRVLM | sized(SAM_VIT_B, 224, 2, text_encoder=MINI_LM),
}
SMALL = {
    "daformer-fia": DAFORMER | sized(NARROW_MIT, 64, 2),
    "irm-fia": IRM | sized(NARROW_SWIN, 64, 8, fia="gender"),
    "fairvlm": FAIRVLM | sized(NARROW_SAM, 64, 2, text_encoder=NARROW_BERT),
    "overhead": FULL["overhead"] | sized(RESNET_18 | {"hidden_sizes": [8, 16, 32, 64]}, 64, 2),
    "counterfactuals": FAIRVLM | sized(NARROW_SAM, 64, 2, text_encoder=NARROW_BERT),
}
# What the plain baseline does otherwise. `steps.py` also holds it to unfused attention.
PLAIN = {"bf16": False, "optim": "adamw_torch"}
SEPARATE_PASSES = {"daformer-fia": {"joint_pass": False}, "fairvlm": {"method": "plain-fairvlm"}}


class PlainFairVLM(FairVLMTrainer):
    """FairVLM's loss, with the whole network run once for each prompt."""

    def losses(self, batch: Batch, phase: str) -> Losses:
        source, each = batch.source, []
        for texts in zip(*(self.rewrites[row] for row in batch.source_rows), strict=True):
            each.append(self.sample_losses(self.run(replace(source, **self._tokens(list(texts)))), source))
        cpr = sum(prompt_regularisation(losses, len(source)) for losses in each)
        return FairTrainer.losses(self, batch, phase) | {"cpr": self.settings.cpr_weight * cpr}


def saved(config: dict[str, Any], folder: Path) -> str:
    AutoModel.from_config(AutoConfig.for_model(**config)).save_pretrained(folder)
    if config["model_type"] == "bert":
        letters = string.ascii_lowercase + string.digits
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
        BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    return str(folder)


def rotations(prompt: str) -> list[str]:
    """Stand-ins for SRCP's rewrites, which are made before training. A step costs the same whatever they say."""
    words = prompt.split()
    return [" ".join(words[turn:] + words[:turn]) for turn in range(1, 1 + COUNTERFACTUALS)]


def make_trainer(settings: dict[str, Any], folder: Path) -> Any:
    """The trainer that `fairdomain train` makes of the settings, whose encoders are given as configs."""
    encoders = {name: saved(settings[name], folder / name) for name in ("backbone", "text_encoder") if name in settings}
    patients = max(20, 2 * settings["per_device_train_batch_size"])
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "output_dir": folder / "run"}
    METHODS["plain-fairvlm"] = PlainFairVLM
    try:
        run = Run.prepare(
            data=f"simulated:patients={patients},size={settings['image_size']}", **settings | encoders | quiet
        )
    finally:
        del METHODS["plain-fairvlm"]
    if isinstance(run.trainer, FairVLMTrainer):
        run.trainer.rewrites = [rotations(prompt) for prompt in run.trainer.source.prompts]
    return run.trainer
