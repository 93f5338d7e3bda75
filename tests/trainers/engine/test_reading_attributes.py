"""FIA and DAFN, trained as a run trains them, on labels that no model could learn from the image alone."""

import numpy as np
import pytest
import torch
from datasets import Dataset, DatasetDict
from PIL import Image

from fairdomain_hf.trainers.engine.inputs import labelled_pool
from tests.trainers.tiny import prepared

RULES = {
    # Without the attribute, at best 75% of the cases are right.
    "each sex has its own cut-off": lambda brightness, is_male: brightness > np.where(is_male, 0.75, 0.25),
    # Without it, half are.
    "the sexes have opposite rules": lambda brightness, is_male: (brightness > 0.5) ^ is_male,
}


def patients(count, rule, seed):
    """The two sexes' images are alike. At 32 px the encoder's last map has one cell, as a pooled vector has."""
    rng = np.random.default_rng(seed)
    brightness, is_male = rng.random(count), rng.random(count) < 0.5
    pixels = (60 + 130 * brightness[:, None, None] + rng.normal(0, 12, (count, 32, 32))).clip(0, 255).astype(np.uint8)
    labels, sexes = RULES[rule](brightness, is_male).astype(int), np.where(is_male, "male", "female")
    return Dataset.from_dict({"image": [Image.fromarray(each) for each in pixels], "label": labels, "sex": sexes})


def accuracy(folder, rule, **options):
    data = DatasetDict(train=patients(300, rule, seed=0), test=patients(200, rule, seed=1))
    run = prepared(folder, "classifier", data=data, model_config=None, image_size=32, max_steps=300, **options)
    run.trainer.train()
    pool = labelled_pool(run.roles.audited, run.trainer.network.eval(), run.trainer.processor)
    sample = pool.take(np.arange(len(pool)), torch.device("cpu"))
    return (run.trainer.run(sample).logits.argmax(1) == sample.labels).float().mean()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("part", ["fia", "dafn"])
def test_a_label_that_depends_on_the_attribute_is_learned_in_the_usual_steps(part, rule, tmp_path):
    assert accuracy(tmp_path, rule, **{part: "sex"}) > 0.9


def test_the_papers_forms_cannot_learn_it_even_together(tmp_path):
    assert accuracy(tmp_path, "the sexes have opposite rules", fia="sex", dafn="sex", group_terms=False) < 0.8
