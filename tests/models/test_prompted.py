"""SAMed, LViT and the text side of their processor."""

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoProcessor, BertModel, SamModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import MODELS, ExtraPrompts, FairProcessor, LViT, LViTConfig, SAMed, SAMedConfig
from fairdomain_hf.models.parts.lora import add_lora
from fairdomain_hf.models.parts.text import load_tokenizer
from tests.trainers.tiny import SAM, TINY_CONFIGS, differing, prepared, text_encoder, trained

PROMPTED = ["samed", "lvit"]
IMAGE = torch.arange(40 * 50).view(40, 50).byte().numpy()


def built(name, size=64, **settings):
    torch.manual_seed(0)
    settings = TINY_CONFIGS[name] | {"text_encoder": text_encoder(), "image_size": size, "text_length": 16} | settings
    return MODELS[name].from_backbone(num_labels=3, **settings).eval()


def processor_of(size=64, **settings):
    return FairProcessor(size, **{"text_length": 16, "tokenizer": load_tokenizer(text_encoder())} | settings)


@pytest.fixture(scope="module")
def sam_folder(tmp_path_factory):
    torch.manual_seed(0)
    sam = SamModel(AutoConfig.for_model(**SAM))
    for name, weight in sam.named_parameters():
        if "pos" in name:
            torch.nn.init.normal_(weight)
    sam.save_pretrained(folder := tmp_path_factory.mktemp("sam"))
    return str(folder)


@pytest.mark.parametrize("name", PROMPTED)
@pytest.mark.parametrize(("built_for", "given"), [(64, 64), (112, 112), (50, 50), (64, 80)])
def test_the_logits_have_the_images_size(name, built_for, given):
    assert built(name, built_for)(**processor_of(given)([IMAGE], text="the cup")).logits.shape == (1, 3, given, given)


@pytest.mark.parametrize("name", PROMPTED)
def test_a_late_word_changes_the_logits_and_padding_does_not(name):
    model, start = built(name), "the " * 12
    inputs = processor_of()([IMAGE] * 2, text=[start + "cup", start + "rim"])
    logits = model(**inputs).logits
    assert not torch.equal(*logits)
    inputs["input_ids"][inputs["attention_mask"] == 0] = 9
    torch.testing.assert_close(model(**inputs).logits, logits)


@pytest.mark.parametrize("name", PROMPTED)
def test_extra_prompts_give_what_passes_of_their_own_would_from_one_encoding(name):
    model, processor, encoded = built(name), processor_of(), []
    images, texts = [IMAGE, IMAGE.T.copy()], ["the rim", "optic disc", "left eye"]
    expected = model(**processor([images[1], images[1], images[0]], text=texts)).logits
    model.encoder.register_forward_pre_hook(lambda _, inputs: encoded.append(len(inputs[0])))
    extra = ExtraPrompts(*map(torch.from_numpy, processor.tokenize(texts).values()), torch.tensor([1, 1, 0]))
    outputs = model(**processor(images, text="the cup"), extra_prompts=extra)
    torch.testing.assert_close(outputs.extra_logits, expected)
    assert (encoded, len(outputs.logits)) == ([2], 2)


@pytest.mark.parametrize("name", PROMPTED)
def test_the_text_encoder_is_the_pretrained_one_and_stays_frozen_also_after_loading(name, tmp_path):
    built(name).save_pretrained(tmp_path)
    model, original = AutoModel.from_pretrained(tmp_path).train(), BertModel.from_pretrained(text_encoder())
    tokens = torch.tensor([[2, 80, 81, 3]])
    torch.testing.assert_close(model.text_encoder(tokens, tokens > 0), original(tokens).last_hidden_state)
    assert not any(weight.requires_grad for weight in model.text_encoder.parameters())
    assert text_encoder() not in (tmp_path / "config.json").read_text()


def test_at_sams_own_size_samed_computes_what_sam_does(sam_folder):
    sam, pixels = SamModel.from_pretrained(sam_folder), torch.randn(2, 3, 128, 128)
    model = SAMed.from_backbone(sam_folder, text_encoder(), image_size=128, num_labels=3).eval()
    torch.testing.assert_close(model.encode(pixels)[0], sam.get_image_embeddings(pixels))
    torch.testing.assert_close(model.head.positions(8), sam.get_image_wide_positional_embeddings(), atol=1e-4, rtol=0)
    changed = differing(model.head.decoder.state_dict(), sam.mask_decoder.state_dict())
    assert {name.split(".")[0] for name in changed} == {
        "mask_tokens",
        "output_hypernetworks_mlps",
        "iou_prediction_head",
    }


def test_at_another_size_the_position_tables_are_resized_and_not_dropped(sam_folder):
    sam = SamModel.from_pretrained(sam_folder).vision_encoder
    own = SAMed.from_backbone(sam_folder, text_encoder(), image_size=32).encoder.backbone
    # From 8 cells to 2, bilinear sampling lands between the cells 1 and 2. From 15 offsets to 3, on 2, 7 and 12.
    torch.testing.assert_close(own.pos_embed[0, 0, 0], sam.pos_embed[0, 1:3, 1:3].mean((0, 1)))
    torch.testing.assert_close(own.layers[1].attn.rel_pos_h, sam.layers[1].attn.rel_pos_h[[2, 7, 12]])
    torch.testing.assert_close(own.layers[0].attn.rel_pos_w, sam.layers[0].attn.rel_pos_w[1:4])


def test_a_pretrained_sam_is_trained_through_fresh_adapters(sam_folder, tmp_path):
    given = {"backbone": sam_folder, "model_config": None}
    trainer, whole = (
        prepared(tmp_path, "samed", **given).trainer,
        prepared(tmp_path, "samed", lora=False, **given).trainer,
    )
    batch = trainer.next_batch()
    assert torch.equal(trainer.run(batch.source).pooled, whole.run(batch.source).pooled)
    trainer.losses(batch, "main")["source"].backward()
    reached = [name for name, weight in trainer.network.encoder.named_parameters() if weight.grad is not None]
    assert len(reached) == 4
    assert all("qkv.lora_" in name for name in reached)
    assert all(weight.requires_grad for weight in whole.network.encoder.parameters())


def test_the_papers_sizes():
    text = AutoConfig.for_model("bert", num_hidden_layers=1)
    with torch.device("meta"):
        samed = SAMed(
            SAMedConfig(backbone_config=AutoConfig.for_model("sam"), image_size=512, text_encoder_config=text)
        )
        add_lora(samed, 4)
        lvit = LViT(LViTConfig(image_size=224, text_encoder_config=text))
    assert sum(weight.numel() for weight in samed.encoder.parameters() if weight.requires_grad) == 147_456
    assert [level.positions.shape[1:] for level in lvit.head.levels] == [(196, width) for width in (64, 128, 256, 512)]
    assert [layer.out_channels for layer in lvit.head.text.narrow] == [512, 256, 128, 64]
    assert [block[1][0].out_channels for block in lvit.head.blocks] == [64, 64, 128, 256]


def test_missing_text_gets_the_template_and_empty_text_stays_empty():
    processor = processor_of(prompt_template="{ Age } year old {sex}")
    patients = [{"age": 71.0, "Sex": "F"}, {"age": None}, {}]
    assert processor.prompts([None, None, ""], patients) == ["71 year old f", "unknown year old unknown", ""]
    assert processor.prompts_of_rows([{"text": " ", "age": "5"}, {"text": "x"}]) == ["5 year old unknown", "x"]
    with pytest.raises(InputError, match="2 images but text for 1"):
        processor([IMAGE] * 2, text=["the cup"])


def test_truncated_prompts_are_counted(caplog):
    fits, too_long = "the " * 14, "the " * 15
    assert processor_of()([IMAGE] * 3, text=[fits, too_long, ""])["attention_mask"].sum(1).tolist() == [16, 16, 2]
    assert "1 of 3 prompts are cut to 16 tokens" in caplog.text


def test_a_run_reports_cut_prompts_and_saves_its_tokenizer_and_a_template_of_class_names(tmp_path, capsys):
    run = trained(tmp_path, "lvit", max_steps=1)
    assert "28 of 28 prompts are cut to their first 32 tokens" in capsys.readouterr().out
    assert run.trainer.settings.flip is False  # the simulated notes name the eye's side
    processor = AutoProcessor.from_pretrained(tmp_path / "model")
    assert processor.prompt_template == "Segment the rim and the cup in this medical image."
    assert torch.equal(processor([IMAGE])["input_ids"], run.trainer.processor([IMAGE])["input_ids"])


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("lvit", {"backbone": "microsoft/resnet-18"}, "from scratch"),
        ("lvit", {"text_encoder": "./missing"}, "Cannot load the text encoder"),
        ("lvit", {"text_length": 600}, "at most 510"),
        ("lvit", {"prompt_template": "the {label}"}, "no attribute"),
        ("samed", {"model_config": TINY_CONFIGS["classifier"]}, "backbone is a SAM"),
        ("daformer", {"text_encoder": "bert"}, "a model that reads text"),
    ],
)
def test_what_makes_no_sense_is_refused(model, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, model, **changes)
