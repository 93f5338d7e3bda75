"""Masks, confidence and size from logits, against hand arithmetic and torch's own operations."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fairdomain_hf.inference import answers
from fairdomain_hf.inference.answers import Chances, Mask
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.predictor import Predictor, usable_device
from fairdomain_hf.models import FairProcessor, present
from fairdomain_hf.tasks import CLASSIFICATION, MULTI_LABEL, SEGMENTATION
from tests.inference.stock import resnet

EYE = ["background", "rim", "cup"]
# Four pixels, called background, rim, rim and cup.
CHANCES = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.1, 0.8, 0.1], [0.2, 0.3, 0.5]])


def mask_of(chances):
    return Mask.of(chances.T.reshape(3, 2, 2).log(), (2, 2), SEGMENTATION, FairProcessor(2))


@pytest.mark.usefixtures("either_way")
def test_confidence_is_the_soft_dice_between_probabilities_and_mask():
    expected = {"confidence:rim": 2 * 1.4 / (1.9 + 2), "confidence:cup": 2 * 0.5 / (1.0 + 1)}
    assert mask_of(CHANCES).columns(EYE) == pytest.approx(expected | {"size:rim": 0.5, "size:cup": 0.25})


def test_joined_classes_and_a_volumes_slices_are_summed_before_the_ratio():
    disc = ClassMap.between(["background", "disc"], EYE, True, "disc=rim+cup")
    expected = {"confidence:disc": 2 * 2.6 / (2.9 + 3), "size:disc": 0.75}
    assert mask_of(CHANCES).mapped(disc).columns(disc.names) == pytest.approx(expected)
    empty = mask_of(CHANCES[[0, 0, 0, 0]])
    assert empty.columns(EYE) == dict.fromkeys(["confidence:rim", "confidence:cup", "size:rim", "size:cup"], 0)
    volume = Mask.of_volume([mask_of(CHANCES), empty]).columns(EYE)
    assert (volume["confidence:cup"], volume["size:cup"]) == pytest.approx((2 * 0.5 / (1.4 + 1), 0.125))


def test_padding_counts_for_nothing():
    logits, processor = torch.randn(3, 8, 8), FairProcessor(8, pad=True)
    other = logits.clone()
    other[2, :2] = 50
    assert (
        len({tuple(Mask.of(each, (4, 8), SEGMENTATION, processor).columns(EYE).values()) for each in (logits, other)})
        == 1
    )


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("at_once", [1, 2**17, 2**22])
def test_a_large_mask_is_the_argmax_of_the_resized_logits(at_once, monkeypatch):
    monkeypatch.setattr(answers, "_VALUES_AT_ONCE", at_once)
    logits = torch.randn(7, 16, 16, generator=torch.Generator().manual_seed(0))
    logits[5] = logits[2]  # a tie goes to the first
    expected = F.interpolate(logits[None], (301, 203), mode="bilinear")[0].argmax(0).numpy()
    assert np.array_equal(Mask.of(logits, (301, 203), SEGMENTATION, FairProcessor(16)).values, expected)


def test_a_classifiers_confidence_is_the_probability_of_its_answer():
    assert Chances(np.array([0.8, 0.2]), CLASSIFICATION).columns(["no", "yes"]) == {"score:yes": 0.2, "confidence": 0.8}
    findings = Chances(np.array([0.25, 0.9, 0.6]), MULTI_LABEL)
    assert findings.called() == [1, 2]
    assert [findings.columns(list("abc"))[f"confidence:{name}"] for name in "abc"] == [0.75, 0.9, 0.6]
    joined = ClassMap.of_findings(["x", "unknown to it", "b"], list("abc"), "x=a+c")
    assert (joined.names, findings.mapped(joined).values.tolist()) == (["x", "b"], [0.6, 0.9])


def test_a_prediction_is_not_rounded_to_tf32_and_training_keeps_its_own_setting():
    model, processor = present(*resnet(["a", "b"]))
    convolution, seen = torch.backends.cudnn.conv, []
    model.register_forward_pre_hook(lambda *_: seen.append(convolution.fp32_precision))
    Predictor(model, processor).run({"pixel_values": torch.zeros(1, 3, 32, 32)})
    assert [*seen, convolution.fp32_precision] == ["ieee", "tf32"]


def test_a_mac_predicts_on_its_gpu_by_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert usable_device(None) == torch.device("mps")


def test_a_stock_model_that_mps_cannot_run_moves_to_the_cpu(monkeypatch):
    """No Mac is at hand, so the model only says that it is on one until it is moved."""
    model, processor = present(*resnet(["a", "b"]))
    place = {"type": "mps"}

    def lacking(*_):
        if place["type"] == "mps":
            raise NotImplementedError("no such operator")

    model.register_forward_pre_hook(lacking)
    monkeypatch.setattr(type(model), "device", property(lambda _: SimpleNamespace(**place)))
    monkeypatch.setattr(model, "cpu", lambda: place.update(type="cpu"))
    inputs = {"pixel_values": SimpleNamespace(to=lambda _: torch.zeros(1, 3, 32, 32))}
    with pytest.raises(NotImplementedError):
        Predictor(model, processor).run(inputs)
    assert Predictor(model, processor, is_own=True).run(inputs).logits.shape == (1, 2)
