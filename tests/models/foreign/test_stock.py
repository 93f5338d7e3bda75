import copy
import json
import pickle

import numpy as np
import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from PIL import Image
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification, AutoProcessor

from fairdomain_hf import InputError
from fairdomain_hf.models import FPN, FairProcessor, StockModel, StockProcessor, present, task_of
from fairdomain_hf.models.adapters import load_adapter, save_adapter
from fairdomain_hf.models.parts.lora import add_lora, add_peft, has_lora
from tests.models.foreign.stock import (
    CLASSES,
    FAMILIES,
    GROUPS,
    IMAGE,
    RESNET,
    saved_stock,
    shaken,
    stock_model,
    stock_processor,
)

PIXELS = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([[1], [2]])
PROCESSORS = {
    "a crop inside the resizing": ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875, "resample": 3}),
    "no square": ("Segformer", {"size": {"height": 32, "width": 64}}),
    "blue first": ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}),
    "from -1 to 1": ("EfficientNet", {"size": {"height": 32, "width": 32}, "rescale_offset": True}),
    "bytes": ("ViT", {"size": {"height": 32, "width": 32}, "do_rescale": False, "do_normalize": False}),
    "any shape": ("ViT", {"do_resize": False}),
}


@pytest.mark.parametrize("case", PROCESSORS)
def test_the_pixels_are_the_stock_processors_own(case):
    stock = stock_processor(PROCESSORS[case][0], **PROCESSORS[case][1])
    ours, expected = StockProcessor(stock), stock(Image.fromarray(IMAGE), return_tensors="pt").pixel_values.float()
    assert ours.shape == (None if case == "any shape" else expected.shape[2:])
    for processor in (ours, pickle.loads(pickle.dumps(ours)), StockProcessor.from_dict(ours.to_dict())):
        torch.testing.assert_close(processor(IMAGE).pixel_values, expected, atol=1e-4, rtol=1e-5)
    assert ours.for_training().shape is not None


def test_a_segmenters_masks_are_those_of_its_own_post_processing(tmp_path):
    network, stock = stock_model("segformer"), stock_processor("Segformer")
    inputs = stock(Image.fromarray(IMAGE), return_tensors="pt")
    (expected,) = stock.post_process_semantic_segmentation(network(**inputs), [(45, 90)])
    stock.save_pretrained(saved_stock(tmp_path, "segformer"))
    model, processor = present(tmp_path)
    assert torch.equal(processor(IMAGE).pixel_values, inputs.pixel_values)
    (mask,) = processor.post_process_semantic_segmentation(model(**processor(IMAGE), full_size=False), [(45, 90)])
    assert len(expected.unique()) > 1 and torch.equal(mask, expected)
    assert model(PIXELS).logits.shape == (2, 3, 64, 64)


def test_a_segmenter_sees_the_whole_image_that_its_mask_is_laid_on():
    cropping = stock_processor("MobileViT", size={"shortest_edge": 80}, crop_size={"height": 64, "width": 64})
    image = np.zeros((40, 160), np.uint8)
    image[:, :20] = 255
    processor = present(stock_model("segformer"), cropping)[1]
    assert np.array_equal(processor.shrink(image)[0] > 127, processor.shrink_mask(image // 255) == 1)
    assert not present(stock_model("resnet"), cropping)[1].shrink(image).any()


@pytest.mark.parametrize("family", FAMILIES)
def test_fia_and_dafn_start_as_nothing_are_trained_and_come_back_from_a_folder(family, tmp_path):
    network = stock_model(family)
    plain, processor = present(network, stock_processor())
    model = plain.with_fia(GROUPS).with_dafn(GROUPS)
    torch.testing.assert_close(model(PIXELS, IDS, full_size=False).logits, network(PIXELS).logits)
    before = shaken(model)(PIXELS, IDS).logits
    assert not torch.allclose(before, model(PIXELS, IDS.flip(0)).logits)
    outputs = model.train()(torch.cat([PIXELS, PIXELS + 1, PIXELS * 2, -PIXELS]), IDS.repeat(4, 1))
    outputs.logits.square().sum().backward()
    assert all(block.output.weight.grad.any() for block in model.fia)
    assert all(layer.seen.all() for layer in model.dafn)

    model.eval().save_pretrained(tmp_path)
    processor.replace(attribute_groups=GROUPS).save_pretrained(tmp_path)
    loaded, again = AutoModel.from_pretrained(tmp_path), AutoProcessor.from_pretrained(tmp_path)
    assert isinstance(loaded, StockModel) and task_of(tmp_path) == plain.task
    torch.testing.assert_close(loaded(PIXELS, IDS).logits, model(PIXELS, IDS).logits)
    assert again(IMAGE, {"sex": "M"}).attribute_ids.tolist() == [[2]]
    assert torch.equal(present(tmp_path)[1](IMAGE).pixel_values, processor(IMAGE).pixel_values)


@pytest.mark.parametrize("family", FAMILIES)
def test_after_lora_it_is_saved_as_its_own_class(family, tmp_path):
    start = saved_stock(tmp_path / "start", family)
    model, processor = present(start, training=True, classes=["background", "lesion"])
    add_lora(model, 2)
    trainable = {weights for weights in model.parameters() if weights.requires_grad}
    adapters = {weights for name, weights in model.named_parameters() if "lora_" in name}
    assert adapters and trainable == adapters | set(model.head_parameters()) != adapters
    model.config.training_images = [{"count": 30}]
    expected = shaken(model)(PIXELS, full_size=False).logits
    folder = tmp_path / "model"
    model.save_pretrained(folder)
    processor.replace(grey_scaling="window:40,400").save_pretrained(folder)

    assert {path.name for path in folder.iterdir()} == {"config.json", "model.safetensors", "preprocessor_config.json"}
    for file in folder.glob("*.json"):
        assert "auto_map" not in json.loads(file.read_text()) and str(tmp_path) not in file.read_text()
    own = type(model.network).from_pretrained(folder)
    assert own.config.id2label == {0: "background", 1: "lesion"}
    torch.testing.assert_close(own(PIXELS).logits, expected, atol=1e-3, rtol=1e-3)
    again, remembered = present(folder)
    assert (again.config.training_images, remembered.grey_scaling) == ([{"count": 30}], "window:40,400")
    (adapter := tmp_path / "adapter").mkdir()
    save_adapter(model, adapter, {"model": None})
    torch.testing.assert_close(load_adapter(adapter, model=start).state_dict(), again.state_dict())


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(r=2, target_modules=["query", "value"], modules_to_save=["classifier"]),
        LoraConfig(r=2, target_modules="all-linear", use_dora=True),
        IA3Config(target_modules=["v_proj"], feedforward_modules=[]),
    ],
    ids=["old names", "dora", "ia3"],
)
def test_any_peft_config_is_merged(config, tmp_path):
    network = stock_model("vit")
    start, (model, _) = copy.deepcopy(network), present(network, stock_processor())
    add_peft(model, config)
    assert not network.vit.embeddings.cls_token.requires_grad
    expected = shaken(model.eval())(PIXELS).logits
    model.save_pretrained(tmp_path / "model")
    found = AutoModelForImageClassification.from_pretrained(tmp_path / "model")(PIXELS).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    save_adapter(model, tmp_path, {})
    torch.testing.assert_close(load_adapter(tmp_path, model=start)(PIXELS).logits, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(PeftModel.from_pretrained(start, tmp_path)(PIXELS).logits, expected)


def test_a_peft_model_keeps_its_adapters_until_it_is_saved(tmp_path):
    config = LoraConfig(r=2, target_modules=["convolution"], modules_to_save=["classifier"])
    start = stock_model("resnet")
    adapted = shaken(get_peft_model(copy.deepcopy(start), config)).eval()
    model, _ = present(adapted, stock_processor(), training=True, classes=CLASSES)
    assert has_lora(model) and model(PIXELS).pooled.shape == (2, 16)
    model.save_pretrained(tmp_path / "model")
    save_adapter(model, tmp_path, {})
    for loaded in (type(start).from_pretrained(tmp_path / "model"), load_adapter(tmp_path, model=start)):
        torch.testing.assert_close(loaded(PIXELS).logits, adapted(PIXELS).logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["upernet", "resnet", "ours"])
def test_classes_that_the_head_knew_keep_their_logits(family, caplog):
    ours = family == "ours"
    network = FPN.from_backbone(backbone_config=RESNET, id2label=dict(enumerate(CLASSES))) if ours else None
    model, _ = present(network.eval() if ours else stock_model(family), stock_processor())
    before = model(PIXELS).logits
    after = model.with_classes(["Cup", "vessel", "background", "lesion"])(PIXELS).logits
    torch.testing.assert_close(after[:, [0, 2]], before[:, [2, 0]])
    assert after.shape[1] == 4 and "new head for: vessel, lesion" in caplog.text


def test_the_class_layer_is_told_from_a_hidden_one_as_wide():
    model, _ = present(stock_model("upernet", list("abcdefgh")), stock_processor(), training=True, classes=["x", "y"])
    assert model(PIXELS).logits.shape == (2, 2, 64, 64)


def test_unnamed_classes_are_only_renamed():
    network = stock_model("resnet", ["LABEL_0", "LABEL_1"])
    before = network(PIXELS).logits
    model, _ = present(network, stock_processor(), training=True, classes=["normal", "ill"])
    assert torch.equal(model(PIXELS).logits, before) and network.config.label2id == {"normal": 0, "ill": 1}


def test_one_logit_is_a_sigmoid():
    network = stock_model("resnet", ["ill"])
    model, _ = present(network, stock_processor())
    expected = network(PIXELS).logits.sigmoid()[:, 0]
    assert model.config.class_names == ["not ill", "ill"]
    torch.testing.assert_close(model.task.probabilities(model(PIXELS).logits)[:, 1], expected)


def test_a_classifier_becomes_multi_label_as_transformers_understands_it(tmp_path):
    model, _ = present(stock_model("vit"), stock_processor(), training=True, task="multi-label", classes=["a", "b"])
    model.save_pretrained(tmp_path)
    labels = torch.tensor([[1.0, 1.0], [0.0, 1.0]])
    expected = AutoModelForImageClassification.from_pretrained(tmp_path)(PIXELS, labels=labels).loss
    torch.testing.assert_close(model(PIXELS, labels=labels).loss, expected)
    assert task_of(tmp_path) == "multi-label"


def test_an_encoder_gets_a_head_only_for_training(tmp_path):
    stock_processor("Segformer")
    encoder = stock_model("segformer").segformer
    encoder.save_pretrained(tmp_path)
    assert task_of(tmp_path) is None
    with pytest.raises(InputError, match="has no head"):
        present(tmp_path)
    model, processor = present(tmp_path, training=True, task="segmentation", classes=CLASSES, image_size=64)
    torch.testing.assert_close(model.encoder.state_dict(), encoder.state_dict())
    assert model(**processor(IMAGE)).logits.shape == (1, 3, 64, 64)


def test_what_would_be_misread_is_refused(tmp_path):
    stock_model("resnet").save_pretrained(tmp_path / "bare")
    vit = saved_stock(tmp_path / "vit", "vit")
    poolformer = AutoConfig.for_model("poolformer", hidden_sizes=[4] * 4, depths=[1] * 4)
    other, _ = present(AutoModelForImageClassification.from_config(poolformer), stock_processor())
    for attempt, words in [
        (lambda: present(tmp_path / "bare"), "no preprocessor_config.json"),
        (lambda: present(tmp_path), "Cannot load"),
        (lambda: present(vit, task="segmentation"), "does classification"),
        (lambda: present(vit, training=True, task="segmentation"), "after --backbone"),
        (lambda: present(vit, image_size=32), "cannot take an image of 32 x 32"),
        (lambda: present(stock_model("resnet", problem_type="regression")), "predicts a number"),
        (lambda: present(torch.nn.Conv2d(3, 2, 1)), "wrap"),
        (lambda: present(vit)[0].with_heads(2), "needs 2 heads"),
        (lambda: other.with_fia(GROUPS), "cannot be added to a poolformer"),
        (lambda: FairProcessor.from_pretrained(vit), "no FairProcessor"),
    ]:
        with pytest.raises(InputError, match=words):
            attempt()


def test_a_backbones_trained_head_is_dropped_aloud(tmp_path, caplog):
    stock_model("resnet").resnet.save_pretrained(tmp_path / "encoder")
    FPN.from_backbone(str(tmp_path / "encoder"))
    assert not caplog.text
    FPN.from_backbone(str(saved_stock(tmp_path / "whole", "resnet")))
    assert "head is dropped" in caplog.text


def square(side):
    return {"height": side, "width": side}


MISPLACING = {
    "crops 3%": ("Beit", {"size": square(528), "crop_size": square(512), "do_center_crop": True}),
    "crops 1%": ("Beit", {"size": square(518), "crop_size": square(512), "do_center_crop": True}),
    "crops the longer side": ("MobileNetV2", {"size": {"shortest_edge": 513}, "crop_size": square(513)}),
    "pads to a multiple": ("DPT", {"size": square(500), "do_pad": True, "size_divisor": 32}),
    "only pads": ("DPT", {"do_resize": False, "do_pad": True, "size_divisor": 32}),
}


@pytest.mark.parametrize("case", MISPLACING)
def test_a_mask_lies_on_its_image_however_little_the_processor_crops_or_pads(case):
    processor = present(stock_model("segformer"), stock_processor(MISPLACING[case][0], **MISPLACING[case][1]))[1]
    image = np.zeros((500, 620), np.uint8)
    image[20:470, 30:600] = 255
    drawn = processor.restore(torch.from_numpy(processor.shrink(image)[:1]).float(), image.shape)[0] > 127
    rows, columns = np.nonzero(drawn.numpy())
    assert [rows.min(), rows.max(), columns.min(), columns.max()] == [20, 469, 30, 599]


def test_a_processor_that_only_resizes_is_left_alone(caplog):
    stock = stock_processor("DPT", size=square(64), keep_aspect_ratio=True, ensure_multiple_of=16)
    processor = present(stock_model("segformer"), stock)[1]
    assert processor.shape is None and not caplog.text


def test_a_segmenter_that_was_stored_with_a_slight_crop_keeps_it(tmp_path):
    cropping = StockProcessor(stock_processor("Beit", size=square(66), crop_size=square(64), do_center_crop=True))
    present(stock_model("segformer"), cropping)[0].save_pretrained(tmp_path)
    cropping.save_pretrained(tmp_path)
    assert np.array_equal(present(*present(tmp_path))[1].shrink(IMAGE), cropping.shrink(IMAGE))
    assert not np.array_equal(present(tmp_path, training=True)[1].shrink(IMAGE), cropping.shrink(IMAGE))


def test_the_callers_own_model_saves_its_adapters_merged(tmp_path):
    network = stock_model("vit")
    add_peft(present(network, stock_processor())[0], LoraConfig(r=2))
    for name, each in {"given": network, "copy": shaken(copy.deepcopy(network))}.items():
        expected = shaken(each.eval())(PIXELS).logits
        each.save_pretrained(tmp_path / name)
        found = AutoModelForImageClassification.from_pretrained(tmp_path / name)(PIXELS).logits
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        assert has_lora(each)


def bit(**settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "bit", embedding_size=8, hidden_sizes=[32, 32], depths=[1, 1], num_groups=2, **settings
    )
    return AutoModelForImageClassification.from_config(config).eval()


@pytest.mark.parametrize("padding", [None, "same"])
def test_lora_on_standardised_convolutions_is_merged_as_it_was_trained(padding, tmp_path):
    start = bit(global_padding=padding, embedding_dynamic_padding=bool(padding))
    model, _ = present(copy.deepcopy(start), stock_processor())
    add_lora(model, 2)
    torch.testing.assert_close(model.eval()(PIXELS).logits, start(PIXELS).logits)
    expected = shaken(model)(PIXELS).logits
    expected.square().sum().backward()
    assert all(weights.grad.any() for name, weights in model.named_parameters() if "lora_" in name)
    model.save_pretrained(tmp_path / "model")
    save_adapter(model, tmp_path, {})
    for loaded in (type(start).from_pretrained(tmp_path / "model"), load_adapter(tmp_path, model=start)):
        torch.testing.assert_close(loaded(PIXELS).logits, expected, atol=1e-4, rtol=1e-4)


def test_adapters_that_would_change_on_merging_are_refused_before_training():
    with pytest.raises(InputError, match="plain LoRA"):
        add_peft(present(bit(), stock_processor())[0], LoraConfig(r=2, use_dora=True))
