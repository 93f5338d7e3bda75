"""`adapt` from end to end, on blobs that a new scanner shows fainter."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset
from PIL import Image
from torch import nn
from transformers import AutoConfig, AutoModelForSemanticSegmentation, ViTImageProcessorPil

import fairdomain_hf
from fairdomain_hf.cli import main
from fairdomain_hf.models import present
from fairdomain_hf.reports.adapt.terminal import print_adaptation
from fairdomain_hf.scoring import group_scores
from fairdomain_hf.trainers.adapt.candidates import FineTuned
from tests.trainers.adapt.test_choice import blobs
from tests.trainers.lineup import MIT
from tests.trainers.tiny import DATA, differing, state_of, trained

QUICK = {"max_steps": 15, "learning_rate": 0.05, "use_cpu": True}


def network():
    """It calls lesion what is brighter than 0.6, and so misses half of the new scanner's."""
    module = nn.Sequential(nn.Conv2d(1, 2, 1))
    module[0].weight.data, module[0].bias.data = torch.tensor([-4.0, 4]).view(2, 1, 1, 1), torch.tensor([2.4, -2.4])
    return module


def wrapped(module):
    return fairdomain_hf.wrap(module, task="segmentation", class_names=["background", "Lesion"], image_size=32)


def pictures(masks, level):
    return (masks * level + 50 + np.random.default_rng(0).integers(-25, 25, masks.shape)).astype(np.uint8)


def cohort(masks=None, level=100, count=18):
    true = blobs(0, count)
    columns = {"image": pictures(true, level), "mask": true if masks is None else masks}
    columns = {name: [Image.fromarray(each) for each in column] for name, column in columns.items()}
    return Dataset.from_dict(columns | {"age": [40, 70] * (count // 2)})


def saved_weights(outcome):
    return state_of(present(outcome.folder, module=network())[0])


def test_it_mends_a_model_and_never_scores_a_patient_that_it_trained_on(tmp_path, monkeypatch):
    model, trained_on, tune = wrapped(network()), [], FineTuned.trained
    before = state_of(model)
    monkeypatch.setattr(
        FineTuned,
        "trained",
        lambda self, cases, *rest: trained_on.append(set(cases.frame["patient_id"])) or tune(self, cases, *rest),
    )
    outcome = fairdomain_hf.adapt(model, cohort(), tmp_path / "out", attributes=["age"], **QUICK)
    record = json.loads((tmp_path / "out/adaptation.json").read_text())
    assert record == outcome.record and outcome.decision == "adapted"
    scores = {each["name"]: each for each in record["candidates"]}
    assert set(scores["untouched"]["groups"]["age"]) == {"under 60", "60+"}
    assert scores[record["chosen"]]["worst"] > scores["untouched"]["worst"] + 0.1
    assert record["gain"]["overall"]["interval"][0] > 0
    assert [len(each) for each in trained_on] == [12] * 6 and not set.intersection(*trained_on[:3])
    assert not differing(before, state_of(model))
    assert (tmp_path / "out/adaptation.json").stat().st_mode & 0o077 == 0

    fresh = blobs(1)
    mended, processor = present(outcome.folder, module=network())
    logits = mended(**processor(list(pictures(fresh, 100))))
    found = torch.stack(processor.post_process_semantic_segmentation(logits, [(64, 64)] * len(fresh))).numpy()
    assert 2 * (found * fresh).sum() / (found.sum() + fresh.sum()) > 0.9


@pytest.mark.parametrize(
    ("masks", "level", "reason"),
    [
        (np.roll(blobs(0, 18), 1, axis=0), 100, "not shown to fit|fit other images"),
        (blobs(0, 18)[:, ::-1], 170, "mirrored"),
        (blobs(0, 18)[:, ::-1], 100, "not shown to fit"),
        (1 - blobs(0, 18), 100, "swapped"),
    ],
)
def test_labels_that_do_not_fit_leave_the_model_as_it_was(masks, level, reason, tmp_path):
    outcome = fairdomain_hf.adapt(wrapped(network()), cohort(masks, level), tmp_path / "out", **QUICK)
    assert outcome.decision == "kept" and outcome.record["gain"] is None
    assert pd.Series([outcome.record["reason"]]).str.contains(reason).all()
    assert not differing(state_of(wrapped(network())), saved_weights(outcome))


def test_training_that_does_harm_is_thrown_away(tmp_path, capsys, monkeypatch):
    harmed = network()
    harmed[0].bias.data *= 1.4  # it now misses much of every lesion
    monkeypatch.setattr(FineTuned, "trained", lambda *_: wrapped(harmed).state_dict())
    outcome = fairdomain_hf.adapt(wrapped(network()), cohort(level=170), tmp_path / "out")
    assert outcome.decision == "kept" and "Kept: the model is as it was" in capsys.readouterr().out
    assert not differing(state_of(wrapped(network())), saved_weights(outcome))


def test_a_stock_segformer_stays_its_own_class(tmp_path):
    config = AutoConfig.for_model(**MIT, decoder_hidden_size=8, id2label={0: "background", 1: "lesion"})
    torch.manual_seed(0)
    stock = AutoModelForSemanticSegmentation.from_config(config)
    nn.init.zeros_(stock.decode_head.classifier.weight)  # it draws nothing, where a random one may draw the inverse
    stock.save_pretrained(tmp_path / "stock")
    ViTImageProcessorPil(size=64, image_std=[0.2] * 3).save_pretrained(tmp_path / "stock")
    outcome = fairdomain_hf.adapt(
        tmp_path / "stock", cohort(), tmp_path / "out", **QUICK | {"learning_rate": 0.003, "max_steps": 40}
    )
    assert outcome.decision == "adapted"
    assert type(AutoModelForSemanticSegmentation.from_pretrained(tmp_path / "out/model")) is type(stock)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for model in ("fpn", "classifier"):
        trained(folder / model, model, target="slo", image_size=32)
    return folder


def test_without_labels_it_stops_unless_unchecked(runs, tmp_path, capsys):
    command = ["adapt", str(runs / "fpn"), "--data", DATA, "--labels", "0", "--output-dir", str(tmp_path / "out")]
    assert main(command) == 2
    assert "About 10 to 40 patients would do" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main([*command, "--unchecked"]) == 0
    record = json.loads((tmp_path / "out/adaptation.json").read_text())
    assert (record["decision"], record["target"], record["n_labelled_patients"]) == ("unchecked", ["slo"], 0)
    moved = differing(*(state_of(present(folder)[0]) for folder in (runs / "fpn", tmp_path / "out")))
    assert moved and all("running_" in name for name in moved)
    assert main([*command, "--unchecked"]) == 2  # the folder is taken


def test_a_classifiers_test_labels_play_no_part(runs, tmp_path):
    data = fairdomain_hf.load_dataset(DATA, task="classification")
    flipped = data.copy() | {"test": data["test"].map(lambda label: {"label": 1 - label}, input_columns="label")}
    first, second = (
        fairdomain_hf.adapt(runs / "classifier", rows, tmp_path / name, target="slo", max_steps=1, use_cpu=True).record
        for name, rows in (("first", data), ("second", flipped))
    )
    assert first["metric"] == "auc" and first["candidates"] == second["candidates"]
    assert first["n_labelled_patients"] == list(data["train"]["domain"]).count("slo")


def test_a_class_that_no_label_has_is_not_trained_away(runs, tmp_path):
    with pytest.raises(fairdomain_hf.InputError, match="class cup, so adapting would unlearn it"):
        fairdomain_hf.adapt(runs / "fpn", cohort(), tmp_path / "out")


def test_it_reads_a_worklist_and_reports_what_the_old_scanner_loses(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    masks, names = blobs(0, 40), [f"{case}.png" for case in range(40)]
    for folder, images in (("new", pictures(masks, 100)), ("old", pictures(masks[::-1], 170)), ("masks", masks)):
        (tmp_path / folder).mkdir()
        for name, image in zip(names, images, strict=True):
            Image.fromarray(image).save(f"{folder}/{name}")
    model = wrapped(network())
    pd.DataFrame({"file_name": [f"new/{name}" for name in names], "age": [40, 70] * 20}).to_csv("new.csv", index=False)
    fairdomain_hf.predict(model, "new.csv", "predicted")
    assert main(["plan", "predicted/predictions.csv", "--attributes", "age", "--labels", "20"]) == 0
    worklist = pd.read_csv("predicted/worklist.csv")
    worklist["mask_file_name"] = worklist["file_name"].str.replace("new/", "masks/")
    worklist.to_csv("predicted/labelled.csv", index=False)
    record = fairdomain_hf.adapt(model, "predicted/labelled.csv", "mended", attributes="age", **QUICK).record
    assert (record["decision"], record["n_labelled_patients"], record["n_unlabelled_cases"]) == ("adapted", 20, 20)
    assert record["source"] is None

    rows = [(f"new/{name}", f"masks/{name}", "new") for name in names[:12]]
    rows += [(f"old/{name}", f"masks/{mask}", "old") for name, mask in zip(names[:10], names[::-1], strict=False)]
    pd.DataFrame(rows, columns=["file_name", "mask_file_name", "domain"]).to_csv("both.csv", index=False)
    with pytest.raises(fairdomain_hf.InputError, match="--target"):
        fairdomain_hf.adapt(model, "both.csv", "both")
    source = fairdomain_hf.adapt(model, "both.csv", "both", target="new", **QUICK).record["source"]
    assert source["n_patients"] == 10 and 0.9 < source["before"]["overall"] != source["after"]["overall"]
    assert "On the old scanner, Dice changes by" in capsys.readouterr().out


def write_scans(count):
    """Lesions of every brightness, so that a plan has hard and easy cases. The larger ones are sick."""
    masks, rng = blobs(0, count), np.random.default_rng(1)
    for folder, images in (("new", pictures(masks, rng.uniform(90, 135, (count, 1, 1)))), ("masks", masks)):
        Path(folder).mkdir()
        for case, image in enumerate(images):
            Image.fromarray(image).save(f"{folder}/{case}.png")
    sizes = masks.sum((1, 2)) + rng.normal(0, 400, count)
    cases = pd.DataFrame({"file_name": [f"new/{case}.png" for case in range(count)], "age": [40, 70] * (count // 2)})
    cases.assign(patient_id=range(count)).to_csv("new.csv", index=False)
    return np.where(sizes > np.median(sizes), "sick", "normal")


def brightness_classifier():
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(1, 2, 1), nn.Flatten())
    module[1].weight.data = torch.tensor([-20.0, 20]).view(2, 1, 1, 1)
    module[1].bias.data = torch.tensor([4.8, -4.8])
    return fairdomain_hf.wrap(module, task="classification", class_names=["Normal", "Sick"], image_size=32)


@pytest.mark.parametrize("metric", ["dice", "auc"])
def test_on_a_planned_worklist_the_untouched_model_has_the_audits_scores(metric, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels, model = write_scans(120), wrapped(network()) if metric == "dice" else brightness_classifier()
    fairdomain_hf.predict(model, "new.csv", "predicted")
    assert main(["plan", "predicted/predictions.csv", "--attributes", "age", "--labels", "40"]) == 0
    worklist = pd.read_csv("predicted/worklist.csv")
    if metric == "dice":
        worklist["mask_file_name"] = worklist["file_name"].str.replace("new/", "masks/")
    else:
        worklist["label"] = labels[worklist["patient_id"]]
    worklist.to_csv("predicted/labelled.csv", index=False)

    audit = fairdomain_hf.audit("predicted/labelled.csv", "age", resamples=100)
    audited = next(each for each in audit.to_dict(withhold=False)["results"] if each["metric"] == metric)
    record = fairdomain_hf.adapt(model, "predicted/labelled.csv", "out", attributes="age", max_steps=1).record
    untouched = record["candidates"][0]
    assert untouched["overall"] == pytest.approx(audited["overall"], abs=1e-7)
    expected = {name: group["value"] for name, group in audited["groups"].items()}
    assert untouched["groups"]["age"] == pytest.approx(expected, abs=1e-7)
    # The unlabelled cases count: the labelled ones alone, each by its chance, give other scores.
    alone = group_scores(audit.cases[audit.cases["to_label"] == "true"], "age")
    assert alone.groups["age"] != pytest.approx(expected, abs=1e-4)


def test_a_stored_record_still_prints(capsys):
    folder = Path(__file__).parents[2] / "fixtures/format-2-work/runs/mended"
    record = json.loads((folder / "adaptation.json").read_text())
    print_adaptation(record, folder)
    printed = " ".join(capsys.readouterr().out.split())
    assert record["reason"] in printed
    assert all(f"{each['overall']:.3f}" in printed for each in record["candidates"]) and record["candidates"]


@pytest.mark.parametrize("column", ["skin", "domain"])
def test_the_datas_groups_are_protected_without_being_named(column, tmp_path, monkeypatch):
    """A lower threshold finds the faint lesions of most patients, and floods the bright skin of a few."""
    masks, bright = blobs(0, 30), np.arange(30) < 6
    images = pictures(masks, 100)
    images[bright] = pictures(masks, 110)[bright] + 70
    rows = {"image": list(map(Image.fromarray, images)), "mask": list(map(Image.fromarray, masks))}
    data = Dataset.from_dict(rows | {column: np.where(bright, "b", "a").tolist()})
    lowered = network()
    lowered[0].bias.data *= 0.75
    monkeypatch.setattr(FineTuned, "trained", lambda *_: wrapped(lowered).state_dict())
    flags = {"target": "a,b"} if column == "domain" else {}
    record = fairdomain_hf.adapt(wrapped(network()), data, tmp_path / "default", **flags).record
    assert (record["decision"], record["attributes"]) == ("kept", [column])
    assert record["candidates"][1]["objection"] == f"the group {column} = b is shown to lose"
    assert (
        fairdomain_hf.adapt(wrapped(network()), data, tmp_path / "none", attributes=[], **flags).decision == "adapted"
    )


def test_a_second_round_trains_on_the_first_labels_and_scores_only_new_ones(tmp_path, monkeypatch):
    data, sizes, tune = cohort(count=32), [], FineTuned.trained
    assert fairdomain_hf.adapt(wrapped(network()), data.take(20), tmp_path / "first", **QUICK).decision == "adapted"
    first = present(tmp_path / "first", module=network())[0]
    with pytest.raises(fairdomain_hf.InputError, match=r"^No patients .* learned from 20 labelled patients already"):
        fairdomain_hf.adapt(first, data.take(20), tmp_path / "again")
    monkeypatch.setattr(FineTuned, "trained", lambda *given: sizes.append(len(given[1])) or tune(*given))
    record = fairdomain_hf.adapt(first, data.shuffle(seed=0), tmp_path / "second", max_steps=1).record
    assert record["n_labelled_patients"] == 12 and set(sizes) == {20 + 8}

    (tmp_path / "first/seen.json").unlink()
    moved = fairdomain_hf.adapt(present(tmp_path / "first", module=network())[0], data, tmp_path / "moved", max_steps=1)
    assert "not known whether it has learned" in " ".join(moved.record["notes"])


def test_labels_that_the_plan_did_not_ask_for_are_trained_on_but_not_scored(tmp_path, monkeypatch):
    sizes, asked = [], np.arange(30) < 12
    monkeypatch.setattr(
        FineTuned, "trained", lambda self, cases, _: sizes.append(len(cases)) or self.base.copy().state_dict()
    )
    monkeypatch.chdir(tmp_path)
    write_scans(30)
    table = pd.read_csv("new.csv").assign(label_chance=0.4, to_label=asked)
    table.assign(mask_file_name=table["file_name"].str.replace("new/", "masks/")[1:18]).to_csv("done.csv", index=False)
    record = fairdomain_hf.adapt(wrapped(network()), "done.csv", "out", attributes=[]).record
    assert record["n_labelled_patients"] == 11 and sum(sizes) == 2 * 17
    assert [note.partition(".")[0] for note in record["notes"]] == [
        "The plan chose 1 case without a label",
        "The plan did not choose 6 labelled cases",
    ]
