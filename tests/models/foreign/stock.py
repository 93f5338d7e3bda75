"""Tiny models of transformers' own, with random weights."""

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForImageClassification, AutoModelForSemanticSegmentation
from transformers.image_processing_utils import BaseImageProcessor

RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
CONVNEXT = {"model_type": "convnext", "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "layer_scale_init_value": 1.0}
SEGFORMER = {"model_type": "segformer", "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "decoder_hidden_size": 8}
SEGFORMER |= {"num_attention_heads": [1] * 4, "initializer_range": 0.3}
VIT = {"model_type": "vit", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SWIN = {"model_type": "swin", "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4, "image_size": 64}
UPERNET = {"model_type": "upernet", "hidden_size": 8, "auxiliary_in_channels": 16, "auxiliary_channels": 8}
SEGMENTERS = {
    "segformer": SEGFORMER,
    "upernet": UPERNET | {"backbone_config": CONVNEXT | {"out_indices": [1, 2, 3, 4]}, "pool_scales": [1, 2]},
}
CLASSIFIERS = {"resnet": RESNET, "convnext": CONVNEXT, "swin": SWIN, "vit": VIT | {"image_size": 64}}
FAMILIES = [*SEGMENTERS, *CLASSIFIERS]
CLASSES = ["background", "rim", "cup"]
GROUPS = {"sex": ["female", "male"]}
IMAGE = np.random.default_rng(0).integers(0, 256, (45, 90, 3), dtype=np.uint8)


def stock_model(family, classes=CLASSES, **settings):
    torch.manual_seed(0)
    auto = AutoModelForSemanticSegmentation if family in SEGMENTERS else AutoModelForImageClassification
    config = (SEGMENTERS | CLASSIFIERS)[family] | {"id2label": dict(enumerate(classes))} | settings
    config = {name: dict(value) if isinstance(value, dict) else value for name, value in config.items()}
    return auto.from_config(AutoConfig.for_model(**config)).eval()


def stock_processor(name="ViT", **settings):
    kind = getattr(transformers, f"{name}ImageProcessorPil")
    if not issubclass(kind, BaseImageProcessor):
        pytest.skip(f"This release of transformers needs torchvision for {name}'s processor.")
    return kind(**settings or {"size": {"height": 64, "width": 64}})


def saved_stock(folder, family, **settings):
    stock_model(family, **settings).save_pretrained(folder)
    stock_processor().save_pretrained(folder)
    return folder


def shaken(module):
    """As training leaves it: nothing is zero any more."""
    with torch.no_grad():
        for weights in module.parameters():
            if weights.requires_grad:
                weights.add_(0.2 * torch.randn_like(weights))
    return module
