"""A decision rule is published and loaded with its weights, and does not outlive them on the Hub."""

import pytest
from PIL import Image
from transformers import AutoModelForImageClassification, pipeline

from fairdomain_hf import DecisionRule, InputError
from fairdomain_hf.models import Classifier, FairProcessor, present
from fairdomain_hf.scoring.cases.decision import ClassRule
from tests.inference.stock import resnet
from tests.trainers.tiny import TINY_CONFIGS

RULE = DecisionRule("classification", {"sick": ClassRule(1e-6)})


def ours():
    return Classifier.from_backbone(**TINY_CONFIGS["classifier"], id2label={0: "well", 1: "sick"}), FairProcessor(32)


@pytest.mark.parametrize("make", [ours, lambda: resnet(["well", "sick"])], ids=["ours", "stock"])
def test_a_rule_is_on_the_hub_as_long_as_its_weights_are(hub, make):
    model, processor = present(*make())
    model.decision_rule = RULE
    model.push_to_hub("org/ruled")
    processor.push_to_hub("org/ruled")
    assert present("org/ruled")[0].decision_rule == RULE
    first, _ = pipeline("image-classification", model="org/ruled")(Image.new("RGB", (32, 32)))
    assert (first["label"], first["called"]) == ("sick", True)
    present(model, processor, training=True)[0].push_to_hub("org/ruled")
    assert "decision.json" not in hub.repos["org/ruled"].files


@pytest.mark.parametrize("earlier", [RULE, None])
def test_a_stock_model_never_gets_the_rule_of_a_later_revision(hub, earlier):
    model, processor = present(*resnet(["well", "sick"]))
    model.decision_rule, repository = earlier, f"org/revised-{bool(earlier)}"
    model.push_to_hub(repository)
    pinned = AutoModelForImageClassification.from_pretrained(repository)
    model.decision_rule = DecisionRule("classification", {"sick": ClassRule(0.9)})
    model.push_to_hub(repository)
    if earlier is None:
        assert present(pinned, processor)[0].decision_rule is None
    else:
        with pytest.raises(InputError, match="not the latest model"):
            pipeline("image-classification", model=pinned, image_processor=resnet(["well", "sick"])[1])
