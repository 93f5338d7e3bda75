"""`fairdomain train` as users meet it: what it leaves, and what it refuses before training."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from transformers import AutoModel, AutoProcessor

from fairdomain_hf import InputError, load_dataset, train
from fairdomain_hf.cli import main
from fairdomain_hf.files import lock_folder
from fairdomain_hf.trainers import Run, read_flags
from fairdomain_hf.trainers.runs.summary import summary
from tests.trainers.tiny import DATA, Interrupt, prepared, trained

QUICK = ["--image-size", "32", "--max-steps", "2", "--disable-tqdm", "true"]


@pytest.fixture
def scans(tmp_path):
    """Twelve patients on two scanners. Each image shows a bright box, which its mask marks."""
    folder, rng, rows = tmp_path / "scans", np.random.default_rng(0), []
    folder.mkdir()
    for number in range(12):
        mask = np.zeros((40, 48), np.uint8)
        mask[8 + number : 28, 10:30] = 1
        Image.fromarray((150 * mask + rng.integers(80, size=mask.shape)).astype(np.uint8)).save(
            folder / f"{number}.png"
        )
        Image.fromarray(mask).save(folder / f"{number}-mask.png")
        sex, split = ["female", "male"][number // 2 % 2], ["train", "train", "test"][number // 4]
        rows.append(
            [f"{number}.png", f"{number}-mask.png", f"patient-{number}", ["old", "new"][number % 2], split, sex]
        )
    columns = ["file_name", "mask_file_name", "patient_id", "domain", "split", "sex"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "metadata.csv", index=False)
    return folder


def command(scans, *flags):
    return ["train", "--data", str(scans), "--target", "new", "--output-dir", str(scans.parent / "run"), *QUICK, *flags]


def edit(scans, row, **cells):
    table = pd.read_csv(scans / "metadata.csv", dtype=str)
    table.loc[row, list(cells)] = list(cells.values())
    table.to_csv(scans / "metadata.csv", index=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


RELOAD = """
import json, sys
import fairdomain_hf
assert "torch" not in sys.modules
import numpy as np
from PIL import Image
from transformers import AutoModel, AutoProcessor
model, processor = AutoModel.from_pretrained("run/model"), AutoProcessor.from_pretrained("run/model")
dice = {}
for number, sex in [(8, "female"), (9, "female"), (10, "male"), (11, "male")]:
    image = Image.open(f"scans/{number}.png")
    outputs = model(**processor(images=[image], attributes=[{"sex": sex}], return_tensors="pt"))
    found = processor.post_process_semantic_segmentation(outputs, [(40, 48)])[0].numpy() == 1
    truth = np.asarray(Image.open(f"scans/{number}-mask.png")) == 1
    dice[f"{number}.png"] = 2 * (found & truth).sum() / (found.sum() + truth.sum())
print(json.dumps(dice))
"""


def test_a_run_learns_and_a_new_process_reproduces_its_scores_offline(scans, capsys):
    flags = ["--method", "daformer", "--fia", "sex", "--max_steps", "30", "--mask-values", "0=background,1=box"]
    assert main(command(scans, *flags, "--hub-token", "hf_secret")) == 0
    printed, run = capsys.readouterr().out, scans.parent / "run"
    assert all(word in printed for word in ("old", "new", "female", "box"))
    cases = pd.read_csv(run / "audit" / "cases.csv").set_index("file_name")
    assert cases["dice:box"].mean() > 0.8
    assert not any(b"hf_secret" in content for content in contents(run).values())
    for private in (b"patient-", str(scans.parent).encode(), b"8.png"):
        assert not any(private in content for content in contents(run / "model").values())

    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    reloaded = subprocess.run(
        [sys.executable, "-c", RELOAD], cwd=scans.parent, env=offline, capture_output=True, text=True
    )
    assert reloaded.returncode == 0, reloaded.stderr
    assert json.loads(reloaded.stdout) == pytest.approx(cases["dice:box"].to_dict(), abs=1e-5)


@pytest.mark.parametrize(
    ("spoil", "flags", "words"),
    [
        (lambda scans: (scans / "3.png").unlink(), [], ["3.png"]),
        (lambda scans: (scans / "9.png").write_bytes((scans / "9.png").read_bytes()[:200]), [], ["9.png"]),
        (lambda scans: Image.new("L", (9, 9)).save(scans / "2-mask.png"), [], ["2.png", "9 x 9"]),
        (lambda scans: edit(scans, 8, patient_id="patient-0"), [], ["patient-0", "train", "test"]),
        (lambda scans: edit(scans, 2, mask_file_name=""), [], ["2.png", "no mask"]),
        (lambda scans: edit(scans, slice(0, 7), sex=""), ["--fia", "sex"], ["sex", "No training row"]),
        (lambda scans: edit(scans, 9, age="old"), ["--attributes", "age"], ["9.png", "not a number"]),
        (None, ["--target", "newer"], ["newer", "new, old"]),
        (None, ["--source", "new"], ["both a source and a target"]),
        (None, ["--target", "", "--method", "daformer"], ["--target"]),
        (None, ["--attributes", "race"], ["race", "sex"]),
        (None, ["--fia", "sex*race"], ["race", "sex"]),
        (None, ["--method", "magic"], ["magic", "erm"]),
        (None, ["--model", "unet"], ["unet", "daformer"]),
        (None, ["--model", "classifier", "--method", "daformer"], ["segmentation", "classification"]),
        (None, ["--model", "classifier"], ["label"]),
        (None, ["--model-config", '{"width": 3}'], ["width", "head_width"]),
        (None, ["--environments", "sex"], ["no environments"]),
        (None, ["--learning-rte", "1"], ["--learning-rate?"]),
        (None, ["--method", "daformer", "--source-only", "20"], ["--source-only", "0 to 1"]),
        (None, ["--max-steps", "0"], ["--max-steps"]),
        (None, ["--image-size", "100000"], ["--image-size", "2048"]),
        (None, ["--push-to-hub"], ["--push-to-hub", "RUN/model"]),
        (None, ["--eval-strategy", "steps"], ["validation"]),
        (None, ["--audit-split", "validation"], ["nothing to audit"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(scans, capsys, spoil, flags, words):
    if spoil:
        spoil(scans)
    assert main(command(scans, *flags)) == 2
    message = capsys.readouterr().err.rpartition("fairdomain train:")[2]
    assert [word for word in words if word not in message] == [], message
    assert not contents(scans.parent / "run")


def test_a_folder_with_another_run_or_other_files_is_left_as_it_is(scans, capsys):
    assert main(command(scans)) == 0
    before = contents(scans.parent / "run")
    assert main(command(scans, "--learning-rate", "0.5")) == 2
    assert "--learning-rate was 0.002 and is now 0.5" in capsys.readouterr().err
    Image.new("L", (48, 40)).save(scans / "0.png")
    assert main(command(scans)) == 2
    assert "the data changed" in capsys.readouterr().err
    assert contents(scans.parent / "run") == before
    assert main(command(scans, "--output-dir", str(scans))) == 2
    assert "holds no run" in capsys.readouterr().err


def test_a_runs_recipe_repeats_it_also_when_the_data_has_moved(scans):
    assert main(command(scans, "--method", "daformer", "--fia", "sex", "--flip", "false")) == 0
    moved = shutil.move(scans, scans.with_name("moved"))
    run, again = scans.parent / "run", scans.parent / "again"
    for folder in (again, run):
        assert main(["train", f"--config={run / 'recipe.yaml'}", f"--data={moved}", f"--output-dir={folder}"]) == 0
    assert (again / "model/model.safetensors").read_bytes() == (run / "model/model.safetensors").read_bytes()


def test_running_again_keeps_the_users_own_files_beside_the_audit(scans):
    assert main(command(scans)) == 0
    notes = scans.parent / "run" / "audit" / "notes.txt"
    notes.write_text("mine")
    assert main(command(scans)) == 0
    assert notes.read_text() == "mine"


def test_a_validation_audit_and_then_a_test_audit_share_one_training(tmp_path):
    trained(tmp_path, audit_split="validation").write_audit()
    second = prepared(tmp_path)
    second.trainer.add_callback(Interrupt(0))
    second.fit()
    second.write_audit()
    validation, test = (
        set(pd.read_csv(tmp_path / name / "cases.csv")["file_name"]) for name in ("audit-validation", "audit")
    )
    assert validation and test and validation.isdisjoint(test)
    results = json.loads((tmp_path / "audit" / "audit.json").read_text())["results"]
    cup = {
        each["domain"]: each["overall"] for each in results if (each["metric"], each["class_name"]) == ("dice", "cup")
    }
    cases = pd.read_csv(tmp_path / "audit" / "cases.csv")
    assert cup == pytest.approx(cases.groupby("domain")["dice:cup"].mean().to_dict())


def test_an_unlabelled_target_is_adapted_to_and_a_new_group_is_passed_as_unknown(scans):
    edit(scans, [1, 3, 5, 7, 9, 11], mask_file_name="")
    edit(scans, 8, sex="intersex")
    run = train(**read_flags(command(scans, "--method", "daformer", "--fia", "sex")[1:]), pool_rare_groups=False)
    report = (run.folder / "audit" / "report.html").read_text()
    assert {domain["name"]: domain["labels"] for domain in run.audit.to_dict()["domains"]} == {
        "old": "all",
        "new": "none",
    }
    assert "does not know their sex" in report
    assert {result["domain"] for result in run.audit.to_dict()["results"]} == {"old"}


@pytest.mark.parametrize(
    ("lefts", "names", "flip"), [((2, 30), "", False), ((14, 18), "", True), ((14, 18), "1=left_lobe,2=b", False)]
)
def test_mirroring_is_off_and_says_so_when_classes_would_change_places_or_name_a_side(scans, lefts, names, flip):
    mask = np.zeros((40, 48), np.uint8)
    for value, left in enumerate(lefts, 1):
        mask[4 * value : 40 - 4 * value, left : 48 - left if flip or names else left + 16] = value
    for path in scans.glob("*-mask.png"):
        Image.fromarray(mask).save(path)
    run = Run.prepare(**read_flags(command(scans, *(["--mask-values", names] if names else []))[1:]))
    assert run.trainer.settings.flip is run.resolved["flip"] is flip
    assert ("Mirroring: on" if flip else "Mirroring: off, because") in summary(run)


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    first, other, same = prepared(tmp_path), prepared(tmp_path, learning_rate=0.5), prepared(tmp_path)
    with lock_folder(tmp_path), pytest.raises(InputError, match="Another process"):
        same.fit()
    first.fit()
    before = contents(tmp_path)
    for step in (other.fit, other.write_audit):
        with pytest.raises(InputError, match="holds another run"):
            step()
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("limit", "kept"), [(None, []), (2, ["checkpoint-3", "checkpoint-4"])])
def test_a_finished_run_keeps_checkpoints_only_if_told_how_many(tmp_path, limit, kept):
    trained(tmp_path, "classifier", save_strategy=None, save_total_limit=limit)
    assert sorted(path.name for path in tmp_path.glob("*checkpoint*")) == kept


def test_a_model_names_no_group_of_under_five_patients_and_still_takes_it(tmp_path):
    data = load_dataset(DATA).map(
        lambda _, row: {"race": "Sami" if row < 2 else "White"}, input_columns="race", with_indices=True
    )
    run = trained(tmp_path, "classifier", data=data, fia="race", dafn="race", pool_rare_groups=None)
    assert not any(b"sami" in content.lower() for content in contents(run.folder / "model").values())
    processor = AutoProcessor.from_pretrained(run.folder / "model")
    assert processor.attribute_ids([{"race": "White"}, {"race": "Sami"}, {}]).ravel().tolist() == [1, 2, 0]


def test_a_trained_model_can_be_adapted_and_given_fia(tmp_path):
    first = trained(tmp_path / "first")
    second = prepared(tmp_path / "second", str(first.folder), "daformer", fia="gender")
    inputs = second.trainer.processor(first.roles.audited[0]["image"], {"gender": "male"})
    torch.testing.assert_close(
        second.trainer.network.eval()(**inputs).logits, first.trainer.network.eval()(**inputs).logits
    )
    second.fit()
    assert AutoModel.from_pretrained(second.folder / "model").config.fia_groups == {"gender": ["female", "male"]}
    assert not any(str(tmp_path).encode() in content for content in contents(second.folder / "model").values())
    with pytest.raises(InputError, match="already reads gender"):
        prepared(tmp_path / "third", str(second.folder), fia="race")


def test_a_trained_model_takes_a_new_group_as_unknown_but_refuses_another_spelling_of_them_all(scans):
    assert main(command(scans, "--fia", "sex", "--pool-rare-groups", "false")) == 0
    flags = command(scans, "--model", str(scans.parent / "run"), "--output-dir", str(scans.parent / "next"))[1:]
    edit(scans, 0, sex="intersex")
    assert Run.prepare(**read_flags(flags)).trainer.source.attribute_ids.ravel().tolist() == [0, 2, 1, 2]
    edit(scans, slice(0, 11), sex="2")
    with pytest.raises(InputError, match="knows sex as female, male, but the data has 2"):
        Run.prepare(**read_flags(flags))


def test_a_recipe_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"record": {"format_version": 2}}))
    with pytest.raises(InputError, match="Upgrade"):
        prepared(tmp_path)
