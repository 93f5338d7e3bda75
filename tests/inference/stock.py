"""Tiny models of transformers' own, whose outputs vary with the image, with their usual processors."""

import torch
from transformers import (
    ConvNextImageProcessorPil,
    ResNetConfig,
    ResNetForImageClassification,
    SegformerConfig,
    SegformerForSemanticSegmentation,
    SegformerImageProcessorPil,
)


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
