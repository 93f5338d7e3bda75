from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from fairdomain_hf import InputError
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.processing.processor import RARE_GROUPS

IMAGE = np.full((10, 20), 51, np.uint8)
GROUPS = {"sex": ["female", "male"], "age": ["50+", "under 50"]}


@pytest.fixture
def processor(tmp_path):
    FairProcessor(32, [0.1, 0.2, 0.3], [0.5] * 3, GROUPS, {"age": [50]}, pad=False).save_pretrained(tmp_path)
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
        ([{"sex": "intersex"}], "It knows: female, male"),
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


def test_padding_is_black_in_the_image_ignored_in_the_mask_and_cut_from_the_prediction():
    processor = FairProcessor(4, [0] * 3, [1] * 3, pad=True)
    inputs = processor(np.full((6, 12), 255, np.uint8), segmentation_maps=np.ones((6, 12), int))
    assert inputs.pixel_values[0, 0].tolist() == [[0] * 4, [1] * 4, [1] * 4, [0] * 4]
    assert inputs.labels[0].tolist() == [[255] * 4, [1] * 4, [1] * 4, [255] * 4]
    logits = torch.tensor([[9.0, 0, 1, 9], [0, 1, 0, 0]])[None, :, :, None].expand(1, 2, 4, 4)
    (mask,) = processor.post_process_semantic_segmentation(SimpleNamespace(logits=logits), [(6, 12)])
    assert mask.tolist() == [[1] * 12] * 3 + [[0] * 12] * 3


@pytest.mark.parametrize("pad", [False, True])
def test_a_mask_goes_in_and_comes_back_where_it_was(pad):
    rng, processor = np.random.default_rng(0), FairProcessor(96, pad=pad)
    for height, width in [(1, 40), *rng.integers(8, 48, (20, 2))]:
        mask = rng.integers(0, 2, (height, width)).astype(np.uint8)
        shrunk = torch.tensor(processor.shrink_mask(mask))
        restored = processor.restore(torch.stack([shrunk == 0, shrunk == 1]).float(), mask.shape).argmax(0)
        assert np.array_equal(restored, mask)


def test_a_stored_processor_goes_on_as_it_was_trained(tmp_path):
    stored = FairProcessor.from_pretrained(Path(__file__).parents[1] / "fixtures/format-1/run/model")
    stored.replace(image_size=64).save_pretrained(tmp_path)
    again = FairProcessor.from_pretrained(tmp_path)
    assert (again.pad, again.grey_scaling) == (False, "range") and FairProcessor().grey_scaling == "auto"


def test_the_window_is_remembered(tmp_path):
    FairProcessor(2, grey_scaling="window:100,200").save_pretrained(tmp_path)
    shrunk = FairProcessor.from_pretrained(tmp_path).shrink(np.array([[-1000, 0], [200, 3000]], np.int16))
    assert shrunk[0].tolist() == [[0, 0], [255, 255]]


def test_groups_are_found_as_the_model_spells_them_and_rare_ones_share_a_slot():
    groups = {"race": ["declined", "white", RARE_GROUPS], "sex*age": ["f & 60+", "m & 60+"]}
    patients = [{"race": "Declined", "sex": "Male", "age": 70}, {"race": "Black"}, {"race": "unknown"}]
    assert FairProcessor(attribute_groups=groups).attribute_ids(patients).tolist() == [[1, 2], [3, 0], [0, 0]]
