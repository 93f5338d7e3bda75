"""Tiny checkpoints in the formats of the pretrained encoders."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, BitModel

from fairdomain_hf.models.architectures.transunet_encoder import bit_config
from tests.trainers.tiny import VIT

MIT = {
    "model_type": "segformer",
    "hidden_sizes": [8, 8, 16, 16],
    "depths": [1, 1, 1, 1],
    "num_attention_heads": [1, 1, 2, 2],
    "sr_ratios": [2, 2, 1, 1],
}
SWIN = {"model_type": "swin", "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2, "image_size": 32}
DEIT = VIT | {"model_type": "deit"}
DINO = {"model_type": "dinov2", "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
DINO |= {"image_size": 32}
HYBRID = VIT | {"model_type": "vit-hybrid", "patch_size": 1, "layer_norm_eps": 1e-12}


def saved_backbone(folder, config, seed=0):
    torch.manual_seed(seed)
    if config is HYBRID:
        return _saved_hybrid(folder)
    AutoModel.from_config(AutoConfig.for_model(**config)).save_pretrained(folder)
    return str(folder)


def _saved_hybrid(folder):
    saved_backbone(folder, VIT | {"image_size": 4, "patch_size": 1, "num_channels": 128})
    cnn, weights = BitModel(bit_config(8, [1, 1, 1])), load_file(folder / "model.safetensors")
    weights |= {f"embeddings.patch_embeddings.backbone.bit.{key}": value for key, value in cnn.state_dict().items()}
    save_file({f"vit.{key}": value for key, value in weights.items()}, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(HYBRID | {"backbone_config": cnn.config.to_dict()}))
    return str(folder)
