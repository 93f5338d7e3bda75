from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from fairdomain_hf import InputError
from fairdomain_hf.models import FairProcessor

IMAGE = np.full((10, 20), 51, np.uint8)
GROUPS = {"sex": ["female", "male"], "age": ["50+", "under 50"]}


@pytest.fixture
def processor(tmp_path):
    FairProcessor(32, [0.1, 0.2, 0.3], [0.5] * 3, GROUPS, {"age": [50]}).save_pretrained(tmp_path)
    return FairProcessor.from_pretrained(tmp_path)


def test_a_path_an_image_and_an_array_give_the_same_standardised_pixels(processor, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "scan.png")
    pixels = processor(images=[tmp_path / "scan.png", Image.fromarray(IMAGE), IMAGE], return_tensors="pt").pixel_values
    torch.testing.assert_close(pixels, torch.tensor([0.2, 0.0, -0.2])[:, None, None].expand(3, 3, 32, 32))


def test_attributes_are_read_as_people_type_them(processor):
    patients = [{"Sex": " Male ", "age": 49.5}, {"sex": "N/A", "age": "50"}, {"sex": "female", "ward": 3}, {}, None]
    assert processor([IMAGE] * 5, patients).attribute_ids.tolist() == [[2, 2], [1, 0], [0, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ([{"sex": "F"}], "It knows: female, male"),
        ([{"gender": "female"}], "reads age, sex"),
        ([{}, {}], "1 images but attributes for 2"),
        ([{"age": "old"}], "not a number"),
    ],
)
def test_attributes_that_would_be_misread_are_refused(processor, attributes, message):
    with pytest.raises(InputError, match=message):
        processor([IMAGE], attributes)


def test_masks_come_back_at_each_images_own_size(processor):
    logits = torch.tensor([[[1.0, 0.0]], [[0.0, 1.0]]]).expand(2, 2, 1, 2)
    masks = processor.post_process_semantic_segmentation(SimpleNamespace(logits=logits), [(2, 4), (1, 6)])
    assert [mask.tolist() for mask in masks] == [[[0, 0, 1, 1]] * 2, [[0, 0, 0, 1, 1, 1]]]
