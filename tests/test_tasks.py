import copy
import json
import math

import pytest
import torch
from transformers import AutoModel

from fairdomain_hf.models import CLASSIFICATION, MODELS, MULTI_LABEL, SEGMENTATION, task_of
from fairdomain_hf.models.losses import image_losses
from tests.trainers.tiny import TINY_CONFIGS


def test_a_task_stands_for_its_name():
    assert SEGMENTATION in ("segmentation",) and type(SEGMENTATION.name) is str
    assert json.dumps(MULTI_LABEL) == '"multi-label"' and copy.deepcopy(SEGMENTATION).metric == "dice"


@pytest.mark.parametrize("unknown", [255, math.nan, -1])
def test_an_unknown_finding_adds_no_loss_and_no_gradient(unknown):
    logits = torch.tensor([[math.log(3), 9.0, 0.0], [1.0, 2.0, 3.0]], requires_grad=True)
    losses = image_losses(MULTI_LABEL, logits, torch.tensor([[1, unknown, 0], [unknown] * 3]))
    assert losses.tolist() == pytest.approx([-(math.log(3 / 4) + math.log(1 / 2)) / 2, 0])
    losses.sum().backward()
    assert logits.grad.flatten().tolist() == pytest.approx([-1 / 8, 0, 1 / 4, 0, 0, 0])


def test_findings_do_not_compete_and_classes_do():
    logits = torch.full((1, 2), math.log(3))
    assert MULTI_LABEL.probabilities(logits)[0].tolist() == pytest.approx([0.75, 0.75])
    assert CLASSIFICATION.probabilities(logits)[0].tolist() == pytest.approx([0.5, 0.5])
    assert MULTI_LABEL.scored_classes(["a", "b"]) == {"a": 0, "b": 1}
    assert CLASSIFICATION.scored_classes(["a", "b"]) == {"b": 1}


@pytest.mark.parametrize("name", ["classifier", "cdtrans"])
def test_a_multi_label_classifier_remembers_its_task(name, tmp_path):
    settings = {"image_size": 64, "num_labels": 3, "problem_type": MULTI_LABEL.problem_type, **TINY_CONFIGS[name]}
    MODELS[name].from_backbone(**settings).save_pretrained(tmp_path)
    model, labels = AutoModel.from_pretrained(tmp_path), torch.tensor([[1.0, 1.0, 0.0]])
    outputs = model(torch.randn(1, 3, 64, 64), labels=labels)
    assert model.task == task_of(tmp_path) == "multi-label"
    torch.testing.assert_close(outputs.loss, torch.nn.BCEWithLogitsLoss()(outputs.logits, labels))
