import json

import pytest
import torch
from torch import nn
from transformers import AutoModel

from fairdomain_hf import InputError, wrap
from fairdomain_hf.models import present
from fairdomain_hf.models.parts.lora import add_lora
from tests.models.foreign.stock import CLASSES, GROUPS, IMAGE, shaken

PIXELS = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    """It has a buffer that is not saved, and two layers that share their weights."""

    def __init__(self, channels=3, logits=3, width=4):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channels, width, 3, 2, 1), nn.BatchNorm2d(width))
        self.first = self.second = nn.Conv2d(width, width, 1)
        self.out = nn.Conv2d(width, logits, 1)
        self.register_buffer("gain", torch.tensor(3.0), persistent=False)

    def forward(self, images):
        return self.gain * self.out(self.second(self.first(self.stem(images)).relu()))


def test_wrapping_changes_nothing_of_the_module():
    net = Net()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    model = wrap(net, task="segmentation", class_names=CLASSES, image_size=16)
    assert net.training and not model.has_features
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    outputs = model.eval()(PIXELS, full_size=False)
    assert torch.equal(outputs.logits, net(PIXELS)) and outputs.take(slice(1)).pooled is None
    assert model(PIXELS).logits.shape == (2, 3, 16, 16)
    with pytest.raises(InputError, match=r"g2dm needs features.*features="):
        model.require_features("g2dm")


def test_a_grey_network_with_one_logit():
    net = Net(channels=1, logits=1).eval()
    model, processor = present(wrap(net, "segmentation", ["background", "lung"], 16, image_mean=0.5, image_std=0.25))
    grey = IMAGE[:16, :16, 0]
    chances = model.task.probabilities(model(**processor(grey), full_size=False).logits)
    torch.testing.assert_close(chances[:, 1:], net((torch.tensor(grey)[None, None] / 255 - 0.5) / 0.25).sigmoid())


def test_it_is_saved_without_code_and_loads_into_a_new_module(tmp_path):
    model = wrap(Net(), "segmentation", CLASSES, 16, pad=True, features="stem").with_fia(GROUPS).with_dafn(GROUPS)
    add_lora(model, 2)
    ids = torch.tensor([[1], [2]])
    expected = shaken(model).eval()(PIXELS, ids)
    assert expected.pooled.shape == (2, 4) and not torch.allclose(expected.logits, model(PIXELS).logits)
    model.save_pretrained(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"config.json", "model.safetensors", "modeling_fairdomain.py"}
    loaded, processor = present(tmp_path, module=Net())
    torch.testing.assert_close(loaded(PIXELS, ids).logits, expected.logits, atol=1e-4, rtol=1e-4)
    assert (processor.image_size, processor.pad, processor.attribute_groups) == (16, True, GROUPS)
    with pytest.raises(InputError, match=r"module=Net\(\.\.\.\)"):
        present(tmp_path)
    with pytest.raises(InputError, match="do not fit this module"):
        present(tmp_path, module=Net(width=8))


def test_monais_unet_loads_from_its_folder_alone_and_a_config_can_build_nothing_else(tmp_path):
    networks = pytest.importorskip("monai.networks.nets")
    unet = networks.UNet(2, 1, 3, channels=(4, 8), strides=(2,), num_res_units=1, norm="batch")
    model = wrap(unet, "segmentation", CLASSES, 16).eval()
    model.save_pretrained(tmp_path)
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(PIXELS).logits, model(PIXELS).logits)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"module_name": "FlexibleUNet"}))
    with pytest.raises(InputError, match="holds no code"):
        present(tmp_path)


@pytest.mark.parametrize(
    ("module", "options", "words"),
    [
        (Net(logits=4), {}, r"returns \(1, 4, 8, 8\)"),
        (Net(), {"task": "classification"}, r"needs \(1, 3\)"),
        (Net(), {"task": "detection"}, "multi-label"),
        (Net(), {"class_names": ["lung"]}, "background included"),
        (Net(), {"features": "stems"}, "Did you mean stem"),
        (Net(channels=4), {}, "cannot take an image"),
        (nn.Conv3d(1, 3, 1), {}, "3-D"),
        (nn.Sequential(Net(logits=1), nn.Sigmoid()).requires_grad_(False), {"class_names": CLASSES[:2]}, "sigmoid"),
        (nn.Sequential(Net(), nn.Softmax(1), nn.Upsample(scale_factor=2)), {}, "softmax"),
    ],
)
def test_a_module_that_does_not_fit_is_refused_at_once(module, options, words):
    with pytest.raises(InputError, match=words):
        wrap(module, **{"task": "segmentation", "class_names": CLASSES, "image_size": 16} | options)


def test_it_is_trained_on_its_classes_in_another_order_but_not_on_others():
    network, pixels = Net().eval(), torch.rand(1, 3, 16, 16)
    own = wrap(network, "segmentation", CLASSES, 16)(pixels).logits
    model, _ = present(wrap(network, "segmentation", CLASSES, 16), training=True, classes=["background", "cup", "rim"])
    assert torch.equal(model(pixels).logits, own[:, [0, 2, 1]])
    with pytest.raises(InputError, match="the data's class_names"):
        present(model, training=True, classes=["background", "cup", "vessel"])


class Ending(nn.Module):
    def __init__(self, last, logits=2):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.last = nn.Conv2d(3, logits, 3, padding=1), last

    def forward(self, images):
        return self.last(self.layer(images))


PROBABILITIES = {
    "clamp": lambda logits: logits.sigmoid().clamp(1e-6, 1 - 1e-6),
    "crop": lambda logits: logits.softmax(1)[..., 2:-2, 2:-2],
    "pad": lambda logits: nn.functional.pad(logits.sigmoid(), (1, 1, 1, 1)),
    "bicubic": lambda logits: nn.functional.interpolate(logits.sigmoid(), scale_factor=2, mode="bicubic"),
    "mean of two views": lambda logits: (logits.sigmoid() + logits.flip(3).sigmoid()) / 2,
    "both sides": lambda logits: torch.cat([1 - logits[:, :1].sigmoid(), logits[:, :1].sigmoid()], 1),
    "written out": lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True),
    "from logarithms": lambda logits: logits.log_softmax(1).exp(),
    "detached": lambda logits: logits.sigmoid().detach().double(),
    "decided": lambda logits: (logits.sigmoid() > 0.5).float(),
    "pooled": lambda logits: logits.mean((2, 3), keepdim=True).softmax(1).clamp(min=1e-6),
}
LOGITS = {
    "gated": lambda logits: logits * logits.sigmoid().flip(1),
    "silu": nn.functional.silu,
    "relu": torch.relu,
    "logarithms": lambda logits: logits.log_softmax(1),
    "and back": lambda logits: logits.sigmoid().logit(1e-6),
    "small": lambda logits: 0.5 + logits / 100,
    "normalised": nn.functional.instance_norm,
    "pooled": lambda logits: logits.mean((2, 3), keepdim=True),
    "constant": lambda logits: 0 * logits,
}


@pytest.mark.parametrize("ending", PROBABILITIES)
def test_probabilities_are_refused_whatever_follows_them(ending):
    with pytest.raises(InputError, match="sigmoid or softmax"):
        wrap(Ending(PROBABILITIES[ending]), "segmentation", CLASSES[:2], 16)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_probabilities_are_noticed_in_torchscript_and_in_inference_mode():
    network = Ending(PROBABILITIES["clamp"], logits=1)
    with pytest.raises(InputError, match="sigmoid"):
        wrap(torch.jit.trace(network, PIXELS), "segmentation", CLASSES[:2], 16)
    with pytest.raises(InputError, match="sigmoid"), torch.inference_mode():
        wrap(network, "segmentation", CLASSES[:2], 16)


@pytest.mark.parametrize("ending", LOGITS)
def test_logits_are_not_taken_for_probabilities(ending):
    network, state = Ending(LOGITS[ending]), torch.get_rng_state()
    model = wrap(network, "segmentation", CLASSES[:2], 16)
    assert torch.equal(model(PIXELS, full_size=False).logits, network(PIXELS))
    assert torch.equal(torch.get_rng_state(), state)
