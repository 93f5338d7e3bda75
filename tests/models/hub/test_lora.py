"""LoRA on every transformer that the models take: what it trains, the merged model, and the adapter alone."""

import json
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModel

from fairdomain_hf import InputError
from fairdomain_hf.models import Classifier
from fairdomain_hf.models.adapters import load_adapter
from fairdomain_hf.models.parts.lora import add_lora, has_lora, merged
from tests.models.hub.checkpoints import DEIT, DINO, HYBRID, MIT, SWIN, saved_backbone
from tests.models.hub.stand_in import Repo
from tests.trainers.tiny import RESNET, SAM, VIT, Interrupt, differing, prepared, state_of, text_encoder

DECODER = {"decoder_widths": [8, 8, 8, 4, 4]}
PROJECTION, CNN = "encoder.backbone.embeddings.patch_embeddings", "encoder.cnn"
# A model, its backbone, its settings, and the parts of its encoder that no checkpoint fills.
CASES = {
    "mit": ("daformer", MIT, {"head_width": 8}, ()),
    "swin pyramid": ("daformer", SWIN, {"head_width": 8}, ()),
    "dinov2 pyramid": ("daformer", DINO, {"head_width": 8}, ()),
    "swin": ("classifier", SWIN, {}, ()),
    "vit": ("classifier", VIT, {}, ()),
    "dinov2": ("classifier", DINO, {}, ()),
    "cdtrans deit": ("cdtrans", DEIT, {"stochastic_depth": 0}, ()),
    "transunet": ("transunet", VIT, DECODER, ()),
    "transunet, hybrid checkpoint": ("transunet", HYBRID, DECODER, ()),
    "transunet, new cnn": ("transunet", VIT, DECODER | {"hybrid": True}, (PROJECTION, CNN)),
    "transunet, pretrained cnn": ("transunet", VIT, DECODER | {"cnn": RESNET}, (PROJECTION,)),
    "sam": ("samed", SAM, {}, ()),
}
# No weight decay, or a weight would move without ever getting a gradient.
SETTINGS = {"lora": True, "fia": "race", "weight_decay": 0.0, "learning_rate": 0.02, "image_size": 64}
SETTINGS |= {"per_device_train_batch_size": 4, "max_steps": 3}


def lora_run(folder, case, method="erm", **changes):
    """A prepared run, and the folders that it starts from."""
    model, backbone, config, _ = CASES[case]
    bases = {"backbone": saved_backbone(folder / "backbone", backbone)}
    if "cnn" in config:
        bases["cnn"] = saved_backbone(folder / "cnn", config["cnn"])
        config = config | {"cnn": bases["cnn"]}
    if model == "samed":
        bases["text_encoder"] = text_encoder()
    settings = SETTINGS | {"backbone": bases["backbone"], "model_config": config} | changes
    return prepared(folder / "run", model, method, **settings), bases


@torch.no_grad()
def logits(model, run):
    images = [run.roles.audited[row]["image"] for row in range(2)]
    return model.eval()(**run.trainer.processor(images, [{"race": "Black"}, {}])).logits


@pytest.mark.parametrize("case", CASES)
def test_only_what_is_new_is_trained_and_the_merged_model_and_the_adapter_predict_the_same(tmp_path, case):
    run, bases = lora_run(tmp_path, case, dafn="race", gradient_checkpointing=True)
    network = run.trainer.network
    before = state_of(network)
    run.fit()
    moved, weights = set(differing(before, state_of(network))), dict(network.named_parameters())
    adapters = {name for name in weights if "lora_" in name}
    in_encoder = {name for name in weights if name.startswith(("encoder.", "text_encoder."))}
    assert moved & in_encoder == adapters | {name for name in weights if name.startswith(CASES[case][3])}
    assert {name for name, weight in weights.items() if weight.requires_grad} <= moved
    assert {name for name in weights if name.startswith("fia.")} <= moved
    assert any(name.startswith("head.") for name in moved & weights.keys())

    expected, saved = logits(network, run), AutoModel.from_pretrained(run.folder / "model")
    assert adapters and not has_lora(saved)
    torch.testing.assert_close(logits(saved, run), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(load_adapter(run.folder / "adapter", **bases).state_dict(), saved.state_dict())
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in (run.folder / "adapter").iterdir())
    kept = load_file(run.folder / "adapter" / "adapter_model.safetensors")
    assert not {f"base_model.model.{name}" for name in in_encoder - moved} & kept.keys()


def test_merging_adds_the_product_of_the_adapters_and_leaves_the_original_as_it_is():
    model = Classifier.from_backbone(backbone_config=VIT)
    add_lora(model, 2)
    layer = model.encoder.backbone.layers[0].attention.v_proj
    layer.base_layer.weight.data.fill_(1)
    layer.lora_A.default.weight.data.fill_(2)
    layer.lora_B.default.weight.data.fill_(3)
    plain = merged(model)
    assert plain.encoder.backbone.layers[0].attention.v_proj.weight.unique().tolist() == [1 + 2 * (2 * 3)]
    assert layer.base_layer.weight.unique().tolist() == [1]
    assert all(weight.requires_grad for weight in plain.parameters())


def test_samed_keeps_the_names_that_its_checkpoints_have(tmp_path):
    run, _ = lora_run(tmp_path, "sam", lora=None)
    prefix = "network.encoder.backbone.layers.0.attn.qkv."
    found = {
        name.removeprefix(prefix): weight for name, weight in run.trainer.model.state_dict().items() if prefix in name
    }
    assert set(found) == {"base_layer.weight", "base_layer.bias", "lora_A.default.weight", "lora_B.default.weight"}
    assert found["lora_A.default.weight"].shape == (4, 16)


@pytest.mark.parametrize(("case", "method"), [("mit", "daformer"), ("cdtrans deit", "cdtrans")])
def test_a_method_resumes_to_the_same_weights_with_or_without_gradient_checkpointing(tmp_path, case, method):
    settings = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    whole, bases = lora_run(tmp_path / "whole", case, method, **settings)
    whole.fit()
    settings["gradient_checkpointing"] = True
    stopped, _ = lora_run(tmp_path, case, method, **settings)
    stopped.trainer.add_callback(Interrupt(3))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    resumed, _ = lora_run(tmp_path, case, method, **settings)
    resumed.trainer.add_callback(Interrupt(0))  # it must not simply start again
    resumed.fit()
    state = state_of(resumed.trainer.model)
    torch.testing.assert_close(state, state_of(whole.trainer.model))
    learning = {name.partition(".encoder.")[0] for name in state if "lora_B" in name and state[name].any()}
    assert learning == ({"network", "memory.teacher.copy"} if method == "daformer" else {"network"})
    torch.testing.assert_close(
        logits(load_adapter(resumed.folder / "adapter", **bases), whole), logits(merged(whole.trainer.network), whole)
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run, bases = lora_run(tmp_path_factory.mktemp("lora"), "dinov2", fia=None, lora=None, lora_rank=2)
    run.fit()
    return run, bases


def test_peft_itself_loads_the_adapter(finished):
    run, bases = finished
    base = Classifier.from_backbone(bases["backbone"], image_size=64)
    loaded = PeftModel.from_pretrained(base, run.folder / "adapter")
    torch.testing.assert_close(logits(loaded, run), logits(run.trainer.network, run))


def test_a_trained_model_is_adapted_further(finished, tmp_path):
    first, _ = finished
    run = prepared(tmp_path, str(first.folder), **SETTINGS)
    torch.testing.assert_close(logits(run.trainer.network, run), logits(first.trainer.network, first))
    run.fit()
    loaded = load_adapter(tmp_path / "adapter", model=first.folder)
    torch.testing.assert_close(logits(loaded, run), logits(run.trainer.network, run))
    assert "whole model began as a local checkpoint" in (tmp_path / "model" / "README.md").read_text()


def test_an_adapter_finds_a_backbone_from_the_hub_by_itself(hub, tmp_path):
    saved_backbone(tmp_path / "vit", VIT)
    hub.repos["org/vit"] = Repo(False, {path.name: path.read_bytes() for path in (tmp_path / "vit").iterdir()})
    run, _ = lora_run(tmp_path, "vit", backbone="org/vit")
    run.fit()
    torch.testing.assert_close(logits(load_adapter(run.folder / "adapter"), run), logits(run.trainer.network, run))
    assert ModelCard.load(run.folder / "model" / "README.md").data.base_model == "org/vit"


def test_an_adapter_loads_under_either_name_of_dinov2s_attention(finished, tmp_path):
    run, bases = finished
    file = shutil.copytree(run.folder / "adapter", tmp_path / "adapter") / "adapter_model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    names = [("attention.attention.query", "attention.q_proj"), ("attention.attention.value", "attention.v_proj")]
    for own, other in [pair[::-1] for pair in names] if any("q_proj" in name for name in weights) else names:
        assert any(own in name for name in weights)
        weights = {name.replace(own, other): tensor for name, tensor in weights.items()}
    save_file(weights, file)
    torch.testing.assert_close(logits(load_adapter(file.parent, **bases), run), logits(run.trainer.network, run))


def test_an_adapter_refuses_what_would_not_give_its_model(finished, tmp_path):
    run, bases = finished
    adapter = shutil.copytree(run.folder / "adapter", tmp_path / "adapter")
    for folder, named, words in [
        (adapter, {}, "backbone=FOLDER"),
        (adapter, {"cnn": "any"}, "has no cnn"),
        (adapter, {"backbone": saved_backbone(tmp_path / "other", DINO, seed=1)}, "other weights"),
        (adapter, {"backbone": saved_backbone(tmp_path / "vit", VIT)}, "other weights"),
        (run.folder / "model", bases, "no whole adapter"),
    ]:
        with pytest.raises(InputError, match=words):
            load_adapter(folder, **named)
    (adapter / "bases.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade fairdomain-hf"):
        load_adapter(adapter, **bases)


def test_lora_needs_a_pretrained_encoder(tmp_path):
    with pytest.raises(InputError, match="needs a pretrained one"):
        prepared(tmp_path / "run", "cdtrans", lora=True)
