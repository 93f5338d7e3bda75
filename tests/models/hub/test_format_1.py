"""What format 1 wrote keeps working. See tests/fixtures/format-1/README.md; those files are never written again."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForSemanticSegmentation, AutoProcessor

from fairdomain_hf import InputError, compare, load_dataset
from fairdomain_hf.cli import main
from fairdomain_hf.data import describe
from fairdomain_hf.trainers import Run, read_flags
from tests.trainers.tiny import Interrupt, differing, state_of

STORED = Path(__file__).parents[2] / "fixtures" / "format-1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


@pytest.fixture
def own_run(run):
    """The run as if its cohort had been simulated here. A pixel may round otherwise on another processor."""
    recipe = (run / "recipe.yaml").read_text()
    data = load_dataset(re.search(r"(?m)^data: (.*)", recipe)[1], task="segmentation")
    (run / "recipe.yaml").write_text(re.sub(r"(?<=data_fingerprint: )\w+", repr(describe(data).fingerprint), recipe))
    return run


def flags(run):
    return ["--config", str(run / "recipe.yaml"), "--output-dir", str(run), "--use-cpu", "--disable-tqdm", "true"]


@torch.no_grad()
def assert_gives(source, stored_logits):
    model, processor = AutoModelForSemanticSegmentation.from_pretrained(source), AutoProcessor.from_pretrained(source)
    found = model(**processor([STORED / "image.png"] * 2, [{"race": "Black"}, {}], text=["the left cup", None])).logits
    expected = np.load(STORED / stored_logits)
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("model", "logits"), [("run/model", "run-logits.npy"), ("prompted", "prompted-logits.npy")])
def test_a_model_gives_its_stored_logits(model, logits):
    assert_gives(STORED / model, logits)


def test_the_audit_opens_in_compare(run):
    changes = compare(STORED / "run", run, resamples=100).to_dict()["changes"]
    dice = [change["overall"] for change in changes if change["metric"] == "dice"]
    assert len(dice) == 4  # two classes in two domains
    assert all(0 < change["before"] == change["after"] for change in dice)


def test_files_keep_the_fingerprint_by_which_a_run_knows_its_data(tmp_path):
    shutil.copy(STORED / "image.png", tmp_path)
    Image.fromarray(np.eye(32, dtype=np.uint8)).save(tmp_path / "mask.png")
    (tmp_path / "metadata.csv").write_text(
        "file_name,mask_file_name,patient_id,split,text,sex\nimage.png,mask.png,p1,train,The cup.,F\n"
    )
    released = "de7588073493ed0421e5d525660d01c5"  # what the code of commit b119a41 gives
    assert describe(load_dataset(tmp_path)).fingerprint == released


def test_the_half_finished_run_resumes(own_run):
    run = own_run
    shutil.rmtree(run / "model")
    stopped = Run.prepare(**read_flags(flags(run)))
    stopped.trainer.add_callback(Interrupt(40))
    with pytest.raises(KeyboardInterrupt):
        stopped.fit()
    assert differing(state_of(stopped.trainer.model), load_file(run / "checkpoint-40" / "model.safetensors")) == []
    assert {int(state["step"]) for state in stopped.trainer.optimizer.state.values()} == {40}

    resumed = Run.prepare(**read_flags(flags(run)))
    resumed.trainer.add_callback(Interrupt(0))  # it must not simply start again
    resumed.fit()
    assert resumed.trainer.step == 80
    assert AutoModel.from_pretrained(run / "model").config.fia_groups == {"race": ["asian", "black", "white"]}


def test_the_finished_run_is_published_with_results_and_the_shim(hub, own_run):
    assert main(["train", *flags(own_run), "--push-to-hub", "--hub-model-id", "org/name"]) == 0
    files = hub.repos["org/name"].files
    assert b"modeling_fairdomain.DAFormer" in files["config.json"]
    assert all(
        words in files["README.md"] for words in (b"**simulated**", b"Results on the test split", b"model-index")
    )
    assert_gives("org/name", "run-logits.npy")


def make_newer(path):
    text = path.read_text()
    newer = re.sub(r'(format_version"?: )1', r"\g<1>99", text)
    assert newer != text
    path.write_text(newer)


def test_a_newer_model_is_refused(run, tmp_path, capsys):
    make_newer(run / "model" / "config.json")
    with pytest.raises(InputError, match=r"has format 99.*Upgrade fairdomain-hf"):
        AutoModel.from_pretrained(run / "model")
    assert main(["train", "--model", str(run), "--output-dir", str(tmp_path / "next")]) == 2
    assert "Upgrade fairdomain-hf" in capsys.readouterr().err


def test_a_newer_audit_is_refused(run, capsys):
    make_newer(run / "audit" / "audit.json")
    assert main(["compare", str(STORED / "run"), str(run)]) == 2
    assert "audit.json has format 99" in capsys.readouterr().err


@pytest.mark.parametrize("config_from", ["the newer run", "an older one"])
def test_a_newer_run_is_neither_repeated_nor_resumed(run, config_from, capsys):
    make_newer(run / "recipe.yaml")
    recipe = (run if config_from == "the newer run" else STORED / "run") / "recipe.yaml"
    assert main(["train", "--config", str(recipe), "--output-dir", str(run)]) == 2
    assert "recipe.yaml has format 99" in capsys.readouterr().err


def test_the_files_are_small_and_name_no_folder():
    contents = [path.read_bytes() for path in STORED.rglob("*") if path.is_file()]
    assert sum(map(len, contents)) < 600_000
    assert not any(folder in content for content in contents for folder in (b"/tmp/", b"/home/"))
