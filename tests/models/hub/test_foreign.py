"""Stock models and wrapped modules are published by the same rules as ours."""

import pytest
import torch
from torch import nn
from transformers import AutoModelForSemanticSegmentation

from fairdomain_hf import InputError, wrap
from fairdomain_hf.models import present
from tests.models.foreign.stock import CLASSES, IMAGE, saved_stock
from tests.models.hub.stand_in import Repo


def test_a_stock_model_goes_privately_and_without_its_paths_or_its_first_card(hub, tmp_path):
    folder = saved_stock(tmp_path / "secret-clinic", "upernet")
    (folder / "README.md").write_text("---\nlicense: mit\n---\nTrained on secret scans.")
    model, processor = present(folder)
    model.network.config.backbone_config._name_or_path = str(folder)
    for part in (model, processor):
        part.push_to_hub("org/stock")
    repo = hub.repos["org/stock"]
    assert repo.private
    assert repo.files.keys() == {"README.md", "config.json", "model.safetensors", "preprocessor_config.json"}
    assert not any(b"secret" in content for content in repo.files.values())
    assert type(AutoModelForSemanticSegmentation.from_pretrained("org/stock")) is type(model.network)
    loaded, again = present("org/stock")
    assert torch.equal(loaded(**again(IMAGE)).logits, model(**processor(IMAGE)).logits)


def test_a_wrapped_module_goes_privately_and_loads_from_the_hub(hub):
    model = wrap(nn.Conv2d(3, 3, 1), "segmentation", CLASSES, 16)
    hub.repos["org/open"] = Repo(False, {})
    with pytest.raises(InputError, match="is public"):
        model.push_to_hub("org/open")
    model.push_to_hub("org/wrapped")
    assert hub.repos["org/wrapped"].private
    assert torch.equal(present("org/wrapped", module=nn.Conv2d(3, 3, 1))[0].network.weight, model.network.weight)
