"""What a model stores of its training images, and which images that marks."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset
from PIL import Image

from fairdomain_hf.inference.familiarity import appearance, is_unfamiliar, remember_images, summarise


def scans(count, seed, tint=(1.0, 1.0, 1.0)):
    """A bright disc of any size and place, on noise."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((48, 48))
    for _ in range(count):
        disc = np.hypot(rows - rng.normal(24, 3), columns - rng.normal(24, 3)) < rng.uniform(8, 14)
        grey = rng.normal(60, 8) + 100 * disc + rng.normal(0, 6, disc.shape)
        yield (grey[..., None] * tint).clip(0, 255).astype(np.uint8)


def appearances(pictures):
    return np.array([appearance(picture[None]) for picture in pictures])


def marked(summaries, pictures):
    return np.mean([is_unfamiliar(summaries, case) for case in appearances(pictures)])


def remembered(*parts):
    """Each part is a domain's name, its pictures and its patients."""
    rows = [
        {"image": Image.fromarray(picture), "file_name": "", "domain": domain, "patient_id": str(patient)}
        for domain, pictures, patients in parts
        for picture, patient in zip(pictures, patients, strict=True)
    ]
    model = SimpleNamespace(config=SimpleNamespace(training_images=[]))
    for _ in range(2):
        remember_images(model, Dataset.from_list(rows))
    return json.loads(json.dumps(model.config.training_images))


@pytest.mark.parametrize("patients", [20, 100])
def test_images_like_the_training_ones_pass_and_others_are_marked(patients):
    summaries = [summarise(appearances(scans(patients, 0)))]
    assert marked(summaries, scans(200, 1)) <= 0.03
    assert marked(summaries, scans(20, 1, tint=(1, 0.6, 0.3))) == 1
    assert marked(summaries, [255 - picture for picture in scans(20, 1)]) == 1
    assert marked(summaries, [np.zeros((30, 50), np.uint8)]) == 1


def test_each_domain_is_remembered_once_and_an_image_need_be_like_only_one():
    red = (1, 0.6, 0.3)
    summaries = remembered(("grey", scans(40, 0), range(40)), ("red", scans(20, 1, red), range(20)))
    assert len(summaries) == 2
    assert marked(summaries, [*scans(20, 2), *scans(20, 3, red)]) <= 0.05
    assert marked(summaries, scans(20, 4, (0.3, 0.6, 1))) == 1


def test_nothing_is_stored_of_few_patients_however_many_images_they_have():
    assert remembered(("one", scans(57, 0), [*range(19)] * 3)) == []


def test_a_summary_does_not_give_back_an_odd_patient():
    """Any two very odd patients leave the same trace, and the stored directions are too few to span the patients."""
    usual = appearances(scans(39, 0))
    one, other = (summarise(np.vstack([usual, usual[0] + shift])) for shift in (5.0, np.linspace(3, 9, usual.shape[1])))
    assert (one["mean"], one["spread"], one["directions"]) == (other["mean"], other["spread"], other["directions"])
    assert len(one["directions"]) == 4
    assert one["limit"] < 1.5 * summarise(usual)["limit"]


def test_chest_x_rays_are_unlike_fundus_photographs(real_data):
    def pictures(name, split):
        rows = pd.read_csv(real_data / name / "metadata.csv").query("split == @split").drop_duplicates("patient_id")
        return [np.asarray(Image.open(real_data / name / file)) for file in rows["file_name"][:60]]

    summaries = [summarise(appearances(pictures("odir_glaucoma", "train")))]
    assert marked(summaries, pictures("odir_glaucoma", "validation")) <= 0.05
    assert marked(summaries, pictures("chest_xray_lungs", "train")) == 1
