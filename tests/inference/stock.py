"""Tiny models of transformers' own, whose outputs vary with the image, and a wrapped one."""

import torch
from transformers import (
    ConvNextImageProcessorPil,
    ResNetConfig,
    ResNetForImageClassification,
    SegformerConfig,
    SegformerForSemanticSegmentation,
    SegformerImageProcessorPil,
)

from fairdomain_hf import wrap


def resnet(names, **settings):
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1], "layer_type": "basic"}
    model = ResNetForImageClassification(ResNetConfig(**sizes, id2label=dict(enumerate(names)), **settings))
    return model.eval(), ConvNextImageProcessorPil(size={"shortest_edge": 32})


def segformer(names):
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8, 8], "depths": [1, 1], "num_attention_heads": [1, 1], "num_encoder_blocks": 2}
    config = SegformerConfig(**sizes, decoder_hidden_size=16, initializer_range=0.5, id2label=dict(enumerate(names)))
    return SegformerForSemanticSegmentation(config).eval(), SegformerImageProcessorPil(size={"height": 48, "width": 64})


def thresholding():
    """A network of one channel and one logit, which draws what is brighter than mid-grey."""
    network = torch.nn.Conv2d(1, 1, 1)
    network.weight.data[:], network.bias.data[:] = 20, -10
    return wrap(network, task="segmentation", class_names=["background", "spot"], image_size=8)
