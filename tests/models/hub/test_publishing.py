"""What reaches the Hub, who can see it, and that it loads from there."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from transformers import AutoModel, AutoModelForImageClassification, AutoModelForSemanticSegmentation, AutoProcessor
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from fairdomain_hf import InputError, train
from fairdomain_hf.cli import main
from fairdomain_hf.models import Classifier, FairProcessor
from fairdomain_hf.trainers.engine.base import FairTrainer
from tests.models.hub.checkpoints import saved_backbone
from tests.models.hub.stand_in import READ_TOKEN, TOKEN, Repo
from tests.trainers.tiny import RESNET, SAM, options, prepared, text_encoder

FILES = {"README.md", "config.json", "model.safetensors", "modeling_fairdomain.py", "preprocessor_config.json"}
IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A clinic's folder, in which every private word starts with `secret`."""
    folder, rng, rows = tmp_path_factory.mktemp("secret-clinic"), np.random.default_rng(0), []
    for number in range(20):
        mask = np.zeros((32, 32), np.uint8)
        mask[8 : 12 + number, 8:20] = 1
        name = f"secret-scan-{number}.png"
        Image.fromarray(mask * 150 + rng.integers(100, size=mask.shape, dtype=np.uint8)).save(folder / name)
        Image.fromarray(mask).save(folder / f"mask-{name}")
        rows.append(
            {
                "file_name": name,
                "mask_file_name": f"mask-{name}",
                "patient_id": f"secret-patient-{number}",
                "split": "train" if number < 8 else "test",
                "text": f"secret note {number}",
                "sex": ["female", "male"][number % 2],
                "ward": f"secret-ward-{number}",
            }
        )
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    return folder


def settings(scans, **changes):
    small = {"data": scans, "image_size": 32, "max_steps": 2, "fia": "sex", "attributes": "sex,ward"}
    return options(scans.with_name("secret-run"), **small | changes)


def flags(keywords):
    texts = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in keywords.items()}
    return ["train", *(f"--{name}={text}" for name, text in texts.items() if text is not None)]


@pytest.fixture(scope="module")
def finished(scans):
    return train(**settings(scans, save_strategy="steps", save_steps=1, save_total_limit=2))


@pytest.fixture
def run(finished, scans, tmp_path):
    """The settings of a copy of the finished run."""
    folder = shutil.copytree(finished.folder, tmp_path / "secret-run")
    return settings(scans, output_dir=folder)


def logits(source, **inputs):
    model, processor = AutoModel.from_pretrained(source), AutoProcessor.from_pretrained(source)
    return model(**processor([IMAGE], [{"sex": "male"}], **inputs)).logits


def assert_nothing_private_was_sent(hub, scans):
    uploaded = [content for repo in hub.repos.values() for content in repo.files.values()]
    pixels = np.asarray(Image.open(scans / "secret-scan-0.png"))[0].tobytes()
    for private in (b"secret", str(scans.parent).encode(), text_encoder().encode(), b"\x89PNG", pixels, b"dice:"):
        assert not any(private in sent for sent in hub.received + uploaded), private
    assert not any(TOKEN.encode() in content for content in uploaded)


def test_adding_the_flag_publishes_a_finished_runs_model_alone_and_privately(hub, run, scans, monkeypatch, capsys):
    folder = run["output_dir"] / "model"
    shutil.copy(run["output_dir"] / "audit" / "cases.csv", folder)
    shutil.copy(scans / "secret-scan-0.png", folder)
    (folder / "modeling_fairdomain.py").write_text("# a secret in a file that is on the list")
    monkeypatch.delattr(FairTrainer, "losses")  # so that no step can be taken
    monkeypatch.delenv("HF_TOKEN")
    assert main([*flags(run), "--push-to-hub", "--hub-model-id", "org/name", "--hub-token", f"{TOKEN}\n"]) == 0
    repo = hub.repos["org/name"]
    assert (repo.private, set(repo.files), repo.revisions) == (True, FILES, ["main"])
    assert all(repo.files[name] == (folder / name).read_bytes() for name in ("README.md", "model.safetensors"))
    assert b"female (6)" in repo.files["README.md"]
    assert "cases.csv, secret-scan-0.png" in capsys.readouterr().out
    assert_nothing_private_was_sent(hub, scans)
    assert not any(TOKEN.encode() in path.read_bytes() for path in run["output_dir"].rglob("*.*"))
    with pytest.raises(OSError, match="private"):
        AutoModel.from_pretrained("org/name")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert torch.equal(logits("org/name"), logits(folder))


def test_a_prompted_model_from_local_folders_loads_from_the_hub_without_them(hub, scans, tmp_path):
    backbone = saved_backbone(tmp_path / "secret-sam", SAM)
    changes = {"output_dir": tmp_path / "run", "backbone": backbone, "model_config": None, "dafn": "sex"}
    run = train(**settings(scans, model="samed", push_to_hub=True, hub_model_id="name", **changes))
    shutil.rmtree(backbone)
    assert set(hub.repos["someone/name"].files) == FILES
    assert b"It reads a text prompt" in hub.repos["someone/name"].files["README.md"]
    assert b"equity-scaled" in hub.repos["someone/name"].files["README.md"]
    assert_nothing_private_was_sent(hub, scans)
    assert torch.equal(logits("someone/name", text="the cup"), logits(run.folder / "model", text="the cup"))
    assert not torch.equal(logits("someone/name", text="the cup"), logits("someone/name", text="the left eye"))
    tokens = AutoImageProcessor.from_pretrained("someone/name")([IMAGE], text="the cup").input_ids
    assert torch.equal(tokens, run.trainer.processor([IMAGE], text="the cup").input_ids)


def test_the_trainer_publishes_the_model_and_not_the_run(hub, finished, scans, tmp_path):
    assert (finished.folder / "checkpoint-2").is_dir()
    finished.trainer.push_to_hub("First", repo_id="org/name", revision="draft", tags="eyes")
    repo = hub.repos["org/name"]
    assert (repo.private, set(repo.files), repo.revisions) == (True, FILES, ["draft"])
    assert "eyes" in ModelCard(repo.files["README.md"].decode()).data.tags
    assert_nothing_private_was_sent(hub, scans)
    with pytest.raises(InputError, match="repo_id="):
        finished.trainer.push_to_hub()
    with pytest.raises(InputError, match="Train it first"):
        prepared(tmp_path, hub_model_id="org/name").trainer.push_to_hub()


@pytest.mark.parametrize("order", [1, -1], ids=["model first", "processor first"])
@pytest.mark.parametrize("by_saving", [False, True])
def test_a_model_and_its_processor_are_published_with_the_card(hub, finished, tmp_path, order, by_saving):
    folder = finished.folder / "model"
    (tmp_path / "notes.txt").write_text("secret")
    for part in [AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)][::order]:
        if by_saving:
            part.save_pretrained(tmp_path, push_to_hub=True, repo_id="org/name")
        else:
            part.push_to_hub("org/name")
        assert hub.repos["org/name"].private
        assert b"research use only" in hub.repos["org/name"].files["README.md"]
    assert set(hub.repos["org/name"].files) == FILES
    assert hub.repos["org/name"].files["README.md"] == (folder / "README.md").read_bytes()
    assert torch.equal(logits("org/name"), logits(folder))


def test_scores_travel_with_a_model_only_while_it_is_unchanged(hub, finished):
    finished.trainer.network.push_to_hub("org/name")
    copy, tuned, switched = (AutoModel.from_pretrained("org/name") for _ in range(3))
    tuned.head.classifier.bias.data += 1
    switched.config.use_dafn = False
    for model, is_scored in [(copy, True), (tuned, False), (switched, False)]:
        model.push_to_hub("org/other", tags=["eyes"])
        card = ModelCard(hub.repos["org/other"].files["README.md"].decode())
        assert (bool(card.data.eval_results), "Dice" in card.text) == (is_scored, is_scored)
        assert "research use only" in card.text
        assert "eyes" in card.data.tags


def test_a_model_made_by_hand_gets_a_card_and_loses_its_backbones_path(hub, tmp_path):
    config = AutoModel.from_pretrained(saved_backbone(tmp_path / "secret", RESNET)).config
    Classifier.from_backbone(backbone_config=config).push_to_hub("org/name")
    files = hub.repos["org/name"].files
    assert b"not recorded" in files["README.md"]
    assert b"secret" not in files["config.json"]
    assert type(AutoModelForImageClassification.from_pretrained("org/name")) is Classifier
    with pytest.raises(ValueError, match="Unrecognized configuration"):
        AutoModelForSemanticSegmentation.from_pretrained("org/name")


def test_a_public_repository_takes_the_users_word(hub, run, finished):
    hub.repos["org/open"] = Repo(private=False)
    for private in (None, True):
        for part in (finished.trainer.network, finished.trainer.processor):
            with pytest.raises(InputError, match="is public"):
                part.push_to_hub("org/open", private=private)
    assert hub.repos["org/open"].files == {}
    finished.trainer.network.push_to_hub("org/open", private=False)
    assert "model.safetensors" in hub.repos["org/open"].files
    assert main([*flags(run), "--push-to-hub", "--hub-model-id=org/new", "--hub-private-repo", "false"]) == 0
    assert not hub.repos["org/new"].private


@pytest.mark.parametrize(
    ("token", "more", "words"),
    [
        (TOKEN, [], "--hub-model-id"),
        (TOKEN, ["--hub-model-id", "org/my model"], "no name for a Hub model"),
        (TOKEN, ["--hub-model-id", "a/b/c"], "no name for a Hub model"),
        (TOKEN, ["--hub-model-id", "ogr/name"], "can under: someone, org"),
        (TOKEN, ["--hub-model-id", "open"], "someone/open exists and is public"),
        (TOKEN, ["--hub-model-id", "org/name", "--hub-strategy", "all_checkpoints"], "--hub-strategy"),
        ("", ["--hub-model-id", "org/name"], "needs a Hub token"),
        ("hf_expired", ["--hub-model-id", "org/name"], "Invalid user token"),
        (READ_TOKEN, ["--hub-model-id", "org/name"], "may only read"),
    ],
)
def test_an_upload_that_must_fail_is_refused_before_training(hub, tmp_path, monkeypatch, capsys, token, more, words):
    hub.repos["someone/open"] = Repo(private=False)
    monkeypatch.setenv("HF_TOKEN", token)
    assert main([*flags(options(tmp_path / "run")), "--push-to-hub", *more]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert list(hub.repos) == ["someone/open"]


def test_a_failed_upload_loses_nothing_and_the_same_command_tries_again(hub, scans, tmp_path, capsys):
    command = [*flags(settings(scans, output_dir=tmp_path)), "--push-to-hub", "--hub-model-id", "org/name"]
    hub.refuses_commits = True
    assert main(command) == 2
    assert "Storage limit reached" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"model", "audit", "recipe.yaml", "history.json", "seen.json"}
    hub.refuses_commits = False
    assert main(command) == 0
    assert "already trained" in capsys.readouterr().out
    assert set(hub.repos["org/name"].files) == FILES


def test_without_the_flag_the_hub_hears_nothing(hub, run):
    assert main([*flags(run), "--hub-model-id", "org/name"]) == 0
    assert hub.received == []


def test_these_tests_can_reach_no_other_server():
    with socket.create_server(("127.0.0.1", 0)) as other, socket.socket() as client:
        address = other.getsockname()
        with pytest.raises(pytest.fail.Exception, match="tried to reach"):
            client.connect(address)


def test_a_processor_saved_alone_loads_without_a_question(tmp_path):
    FairProcessor(image_size=48).save_pretrained(tmp_path)
    assert [auto.from_pretrained(tmp_path).image_size for auto in (AutoProcessor, AutoImageProcessor)] == [48, 48]


def test_how_a_model_was_loaded_is_not_published_with_it(hub, finished, tmp_path):
    how = {"token": TOKEN, "cache_dir": tmp_path / "secret-cache"}
    for auto in (AutoModel, AutoProcessor, AutoImageProcessor):
        auto.from_pretrained(finished.folder / "model", **how).push_to_hub("org/name", tags="eyes")
        files = hub.repos["org/name"].files
        assert not any(word in content for content in files.values() for word in (b"secret", TOKEN.encode()))


WITHOUT_OUR_IMPORT = """
import json, sys
from transformers import AutoModel, AutoModelForSemanticSegmentation, AutoProcessor

sys.modules["fairdomain_hf"] = None  # as if it were not installed
refusals = []
for auto in (AutoModel, AutoProcessor):
    try:
        auto.from_pretrained("org/name", trust_remote_code=True)
    except ImportError as error:
        refusals.append(str(error))
del sys.modules["fairdomain_hf"]

model = AutoModelForSemanticSegmentation.from_pretrained("org/name", trust_remote_code=True)
processor = AutoProcessor.from_pretrained("org/name", trust_remote_code=True)
model.save_pretrained("again")
processor.save_pretrained("again")
print(json.dumps([refusals, model(**processor(["image.png"], [{"sex": "male"}])).logits.tolist()]))
"""


def test_with_trust_it_loads_without_our_import_or_names_the_package(hub, finished, tmp_path):
    finished.trainer.push_to_hub(repo_id="org/name")
    IMAGE.save(tmp_path / "image.png")
    assert os.environ["HF_ENDPOINT"] == hub.url
    command = [sys.executable, "-c", WITHOUT_OUR_IMPORT]
    result = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    refusals, found = json.loads(result.stdout)
    assert ["package fairdomain-hf" in refusal for refusal in refusals] == [True, True]
    torch.testing.assert_close(torch.tensor(found), logits(finished.folder / "model"))
    assert {path.name for path in (tmp_path / "again").iterdir()} == FILES - {"README.md"}
    assert torch.equal(logits(tmp_path / "again"), logits(finished.folder / "model"))
