"""The vectors that are taken from a model's passes."""

import numpy as np
import pytest
import torch
from torch import nn
from transformers import ResNetConfig, ResNetForImageClassification

from fairdomain_hf import wrap
from fairdomain_hf.inference.embeddings import recorded_embeddings
from fairdomain_hf.models.foreign.stock import StockModel
from fairdomain_hf.tasks import CLASSIFICATION

PIXELS = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def recorded(model):
    with recorded_embeddings(model.eval()) as found, torch.no_grad():
        logits = model(PIXELS).logits
    model(PIXELS)
    assert len(found.passes) == 1
    return found.passes[0], found.last_layer, logits


def test_a_stock_classifiers_logits_follow_from_its_embeddings():
    network = ResNetForImageClassification(ResNetConfig(embedding_size=4, hidden_sizes=[6], depths=[1], num_labels=3))
    vectors, layer, logits = recorded(StockModel.around(network, CLASSIFICATION))
    assert layer is network.classifier[1]
    assert torch.allclose(layer(torch.from_numpy(vectors)), logits, atol=1e-6)


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_wrapped_network_needs_no_named_features(task):
    """The layer that runs last counts, and only one that reads a single vector is a last layer to refit."""
    pooled = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 2, 1), nn.Flatten()]
    module = nn.Sequential(*pooled if task == "classification" else [nn.Conv2d(3, 2, 1)])
    vectors, layer, _ = recorded(wrap(module, task, ["background", "sick"], 32))
    assert np.allclose(vectors, PIXELS.mean((2, 3)), atol=1e-6)
    assert layer is (module[1] if task == "classification" else None)
