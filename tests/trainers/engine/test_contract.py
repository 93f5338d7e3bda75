"""What every valid pair of model and method must do. A newly registered one is tested without being listed."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from fairdomain_hf import load_dataset
from fairdomain_hf.models import MODELS, SEGMENTATION
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES
from tests.trainers.tiny import DATA, PAIRS, Interrupt, differing, prepared, state_of, trained

STEPS = 8
# No weight decay, or a weight would move without ever getting a gradient.
SETTINGS = {"target": "slo", "fia": "race", "max_steps": STEPS, "weight_decay": 0.0, "learning_rate": 0.005}
# The prompted models differ only inside, so they take turns at the methods that were not made for them.
TURNS = [pair for pair in PAIRS if MODELS[pair[0]].prompted and pair[1] not in ("erm", "fairvlm")]
# So do the two that are an encoder's pyramid under a head.
TURNS += [pair for pair in PAIRS if pair[0] in ("fpn", "daformer") and pair[1] != "erm"]
SKIPPED = {pair for pair in TURNS if (pair[0] in ("lvit", "fpn")) == (list(METHODS).index(pair[1]) % 2 == 0)}
CASES = [
    *((model, method, {}) for model, method in PAIRS if (model, method) not in SKIPPED),
    *(("daformer", "daformer", {"objective": name}) for name in OBJECTIVES),
    *(("classifier", "erm", {"objective": name}) for name in OBJECTIVES if name != "febs"),
    ("transunet", "daformer", {"dafn": "race"}),
    ("cdtrans", "cdtrans", {"dafn": "race"}),
    ("wrapped", "daformer", {"fia": ""}),
    ("wrapped", "gin-ipa", {"fia": "", "objective": "fcl", "attributes": "race"}),
    ("stock", "g2dm", {}),
]


def write_cohort(folder, scramble_labels=False, scramble_target_images=False, keep_text=False):
    """The cohort as a user's folder. Scrambling ruins whatever the method must not see."""
    rng, table = np.random.default_rng(0), []
    for split, rows in load_dataset(DATA).items():
        for row in rows:
            image, mask, label, race = np.asarray(row["image"]), np.asarray(row["mask"]), row["label"], row["race"]
            is_target = row["domain"] == "slo"
            if scramble_labels and (is_target or split == "test"):
                mask, label = rng.integers(4, size=mask.shape, dtype=np.uint8), 1 - label  # and a class of its own
            if (scramble_labels and split == "test") or (scramble_target_images and is_target):
                image, race = rng.integers(256, size=image.shape, dtype=np.uint8), "a group of its own"
            name = f"{len(table)}.png"
            Image.fromarray(image).save(folder / name)
            Image.fromarray(mask).save(folder / f"mask-{name}")
            known = {"patient_id": f"{row['domain']} {row['patient_id']}", "domain": row["domain"]}
            known |= {"split": split, "race": race}
            # A model that reads text may read that of the images it sees, and nothing else may read any.
            hidden = scramble_labels and (not keep_text or split == "test" or (is_target and scramble_target_images))
            text = (
                "scrambled" if hidden else f"This image of the left eye shows a small optic cup, label {row['label']}"
            )
            table.append({"file_name": name, "mask_file_name": f"mask-{name}", "label": label, "text": text} | known)
    pd.DataFrame(table).to_csv(folder / "metadata.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    new = tmp_path_factory.mktemp
    return {"clean": write_cohort(new("clean"))} | {
        (adapts, prompted): write_cohort(new("scrambled"), True, not adapts, prompted)
        for adapts in (True, False)
        for prompted in (True, False)
    }


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join([*case[:2], *case[2].values()]))
def case(request):
    model, method, extras = request.param
    small = {"per_device_train_batch_size": 3, "per_device_eval_batch_size": 10}
    segments = model == "wrapped" or (model in MODELS and MODELS[model].task == SEGMENTATION)
    return {"model": model, "method": method} | SETTINGS | extras | (small if segments else {})


@pytest.fixture(scope="module")
def finished(case, cohorts, tmp_path_factory):
    run = prepared(tmp_path_factory.mktemp("run"), data=cohorts["clean"], **case)
    before = state_of(run.trainer.network)
    run.fit()
    return run, before


def test_every_model_and_method_is_in_some_pair():
    assert {model for model, _ in PAIRS} == set(MODELS)
    assert {method for _, method in PAIRS} == set(METHODS)


def test_every_trainable_weight_moves_and_no_other(case, finished):
    run, before = finished
    weights = dict(run.trainer.network.named_parameters())
    assert run.trainer.step == STEPS
    assert all(weight.isfinite().all() for weight in weights.values())
    assert any("fia" in name for name in weights) == bool(case["fia"])
    assert [name for name, weight in weights.items() if torch.equal(weight, before[name]) == weight.requires_grad] == []


def test_the_saved_model_predicts_the_same_and_heeds_the_attribute(case, finished):
    run, _ = finished
    model, processor = (
        AutoModel.from_pretrained(run.folder / "model"),
        AutoProcessor.from_pretrained(run.folder / "model"),
    )
    images = [run.roles.audited[0]["image"]] * 3
    inputs = processor(images=images, attributes=[{"race": "White"}, {"race": "Black"}, {}], return_tensors="pt")
    white, black, unknown = logits = model(**inputs).logits
    torch.testing.assert_close(logits, run.trainer.network.eval()(**inputs).logits)
    assert [torch.allclose(white, other, rtol=0, atol=0 if case["fia"] else 1e-5) for other in (black, unknown)] == [
        not case["fia"]
    ] * 2
    assert {path.name for path in (run.folder / "model").iterdir()} == {
        "README.md",
        "config.json",
        "model.safetensors",
        "preprocessor_config.json",
        "modeling_fairdomain.py",
    }


def test_nothing_leaks_from_the_target_the_test_split_or_the_text(case, finished, cohorts, tmp_path):
    scrambled = cohorts[METHODS[case["method"]].adapts, finished[0].trainer.network.prompted]
    other = trained(tmp_path, data=scrambled, **case)
    assert differing(state_of(finished[0].trainer.model), state_of(other.trainer.model)) == []


def test_an_interrupted_run_resumes_to_the_same_weights(case, finished, cohorts, tmp_path):
    settings = case | {"data": cohorts["clean"], "save_strategy": "steps", "save_steps": 5}
    stopped = prepared(tmp_path, **settings)
    stopped.trainer.add_callback(Interrupt(6))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    resumed = prepared(tmp_path, **settings)
    resumed.trainer.add_callback(Interrupt(0))  # it must not simply start again
    resumed.fit()
    assert differing(state_of(finished[0].trainer.model), state_of(resumed.trainer.model)) == []


@pytest.mark.parametrize("part", [*({"objective": name} for name in OBJECTIVES), {"dafn": "race"}], ids=str)
def test_an_objective_or_dafn_changes_what_is_learned(part, cohorts, tmp_path):
    plain, changed = (
        dict(
            trained(
                tmp_path / str(len(extra)), data=cohorts["clean"], **SETTINGS | extra
            ).trainer.network.named_parameters()
        )
        for extra in ({}, part)
    )
    shared = {name: changed[name] for name in plain}  # DAFN adds weights of its own
    assert "encoder.backbone.embedder.embedder.convolution.weight" in differing(plain, shared)


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].adapts])
def test_an_adapting_method_learns_from_the_target_images(method, cohorts, tmp_path):
    model = next(model for model, name in PAIRS if name == method)
    first, second = (
        state_of(
            trained(
                tmp_path / str(kept), model, method, data=cohorts[kept, False], **SETTINGS | {"fia": None}
            ).trainer.network
        )
        for kept in (True, False)
    )
    assert any("running" not in name for name in differing(first, second))
