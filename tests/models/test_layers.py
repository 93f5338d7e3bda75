import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from fairdomain_hf.models import FPN
from fairdomain_hf.models.parts.layers import DilatedDepthwise, conv_block


@pytest.mark.parametrize(("dilation", "height", "width"), [(2, 8, 8), (6, 13, 20), (18, 5, 40), (3, 1, 1)])
def test_a_dilated_depthwise_convolution_gives_torchs_values_and_gradients(dilation, height, width):
    torch.manual_seed(0)
    layer = conv_block(4, 4, 3, dilation, groups=4)[0].double()
    features = torch.randn(2, 4, height, width, dtype=torch.float64, requires_grad=True)
    expected = F.conv2d(features, layer.weight, padding=dilation, dilation=dilation, groups=4)
    results = [
        (output, *torch.autograd.grad(output.sin().sum(), (features, layer.weight)))
        for output in (layer(features), expected)
    ]
    assert isinstance(layer, DilatedDepthwise)
    torch.testing.assert_close(*results)


def test_the_top_down_head_reads_every_level_at_any_size():
    outputs = FPN.from_backbone(num_labels=3)(torch.randn(2, 3, 70, 45))
    assert outputs.logits.shape == (2, 3, 70, 45) and len(outputs.feature_maps) == 4
    head, maps = FPN.from_backbone().head.eval(), [each.detach().requires_grad_() for each in outputs.feature_maps]
    assert all(gradient.any() for gradient in torch.autograd.grad(head(maps).sum(), maps))


def test_importing_the_models_loads_nothing_that_prediction_may_not_need():
    # transformers 5.17 loads scikit-learn itself.
    script = "import sys; from transformers import AutoModel; theirs = set(sys.modules); "
    script += "import fairdomain_hf.models; print(*set(sys.modules) - theirs)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"peft", "sklearn", "datasets", "monai"} & set(loaded)
    assert [name for name in loaded if ".modeling_" in name and name.startswith("transformers.models.")] == []
