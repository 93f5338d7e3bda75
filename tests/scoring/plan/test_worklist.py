"""What `predict` and `plan` write, as a labeller may hand it back. The sheet gives the labels and nothing else."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch import nn

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.scoring.cases.reading import open_table
from tests.scoring.cohorts import classified, report

COUNT = 40


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """The model draws each scan's bright square. The labeller's square overlaps half of it, so Dice is 0.5."""
    root, square = tmp_path_factory.mktemp("planned"), np.zeros((16, 16), np.uint8)
    square[4:12, 4:12] = 1
    for number in range(COUNT):
        (root / f"scans/v{number}").mkdir(parents=True)
        Image.fromarray(square * (200 + number)).save(root / f"scans/v{number}/image.png")
    table = pd.DataFrame({"file_name": [f"scans/v{number}/image.png" for number in range(COUNT)]})
    table.assign(patient_id=[f"{number:03}" for number in range(COUNT)], sex=["f", "m"] * 20).to_csv(root / "t.csv")
    network = nn.Conv2d(1, 1, 1)
    network.weight.data.fill_(20), network.bias.data.fill_(-10)
    model = fairdomain_hf.wrap(network, "segmentation", ["background", "lesion"], 16)
    fairdomain_hf.predict(model, root / "t.csv", root / "new")
    fairdomain_hf.plan(root / "new/predictions.csv", "sex", labels=12).save(root / "new")
    for name in pd.read_csv(root / "new/plan.csv")["prediction_file_name"]:  # named as the model's own are
        (root / "labeller" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(square, 4, 0)).save(root / "labeller" / name)
    return root, model


@pytest.fixture
def sheet(planned, tmp_path, monkeypatch):
    """The worklist, filled in for the folder `labeller`. Reading it with pandas takes the zeros off its ids."""
    shutil.copytree(planned[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    masks = pd.read_csv("new/plan.csv", index_col="plan_case")["prediction_file_name"]
    rows = pd.read_csv("new/worklist.csv").assign(plan_file_name=str(tmp_path / "new/plan.csv"))
    return rows.assign(mask_file_name=masks[rows["plan_case"]].to_numpy())


def saved(rows, path="labeller/done.csv"):
    rows.to_excel(path, index=False) if path.endswith("xlsx") else rows.to_csv(path, index=False)
    return path


def counts_and_dice(path):
    found = report(path, "sex")
    groups = found["results"][0]["groups"]
    return [(group["n"], group["n_labelled"], round(group["value"], 6)) for group in groups.values()]


RIGHT = [(20, 6, 0.5)] * 2


@pytest.mark.filterwarnings("ignore:.*is not read")
@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows.sort_values("patient_id"),
        lambda rows: rows.drop(columns=["file_name", "patient_id"]),
        lambda rows: rows.assign(file_name=["D:\\copy\\" + name[9:].replace("/", "\\") for name in rows["file_name"]]),
        lambda rows: rows.assign(comment="hard", domain="mine", split="test", spacing=0, mrn=[1, 2] * 6),
        lambda rows: rows.assign(sex="f", confidence="high", prediction_values="0=lesion,1=background"),
        lambda rows: rows.assign(label_chance=1, to_label=True),
    ],
)
def test_what_else_the_labeller_does_changes_no_score(sheet, edit):
    assert counts_and_dice(saved(edit(sheet), "labeller/done.xlsx")) == RIGHT


def test_an_edited_column_of_the_plan_is_named(sheet):
    with pytest.warns(UserWarning, match="its sex is not the plan's"):
        open_table(saved(sheet.assign(sex="f")))


def test_the_plans_paths_hold_wherever_it_is_put(sheet):
    path = saved(sheet, "labeller/done.csv.gz")
    shutil.copy("new/plan.csv", "labeller")
    assert counts_and_dice(path) == RIGHT
    os.remove("new/plan.csv")
    with pytest.raises(InputError, match="the model's own prediction"):  # it seems to have moved with its masks
        counts_and_dice(path)
    moved = sheet.assign(mask_file_name="../labeller/" + sheet["mask_file_name"])
    shutil.copy("labeller/plan.csv", "scans")
    assert counts_and_dice(saved(moved, "scans/done.csv")) == RIGHT
    shutil.move("new", "archived")
    shutil.copy("labeller/plan.csv", "archived")
    assert counts_and_dice(saved(moved, "archived/done.csv")) == RIGHT


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows.assign(mask_file_name="../new/" + rows["mask_file_name"]), "the model's own prediction"),
        (lambda rows: rows.assign(mask_file_name=rows["file_name"]), "an image of the plan"),
        (lambda rows: rows.assign(prediction_file_name=rows["mask_file_name"].str.upper() + "x"), "gives only labels"),
        (lambda rows: rows.drop(columns="patient_id").assign(plan_case=sorted(rows["plan_case"])), "sort all"),
        (lambda rows: rows.drop(columns="file_name").assign(plan_case=sorted(rows["plan_case"])), "sort all"),
        (lambda rows: pd.concat([rows, rows[:1].assign(plan_case="")]), "is not in the plan"),
    ],
)
def test_every_command_refuses_a_sheet_that_would_mislead(planned, sheet, edit, cause):
    path, model = saved(edit(sheet)), planned[1]
    for command in (
        lambda: fairdomain_hf.audit(path),
        lambda: fairdomain_hf.evaluate_model(model, path, "evaluated"),
        lambda: fairdomain_hf.adapt(model, path, "adapted"),
    ):
        with pytest.raises(InputError, match=cause):
            command()


def planned_sheet(table, folder, labels=60):
    fairdomain_hf.plan(table, "race", labels=labels).save(folder)
    return pd.read_csv(folder / "worklist.csv")


@pytest.mark.parametrize("name", ["subject_id", "path", "note"])
def test_a_sheet_sorted_without_its_key_is_noticed_whatever_names_its_cases(name, tmp_path):
    table = classified(200).rename(columns={"patient_id": name})
    rows = planned_sheet(table.drop(columns="label"), tmp_path)
    shown = rows.columns[1]
    assert shown == ("row" if name == "note" else name)
    truth = table["label"] if name == "note" else table.set_index(name)["label"]
    rows = rows.assign(label=truth[rows[shown]].to_numpy())
    found = open_table(saved(rows.sort_values(shown), f"{tmp_path}/done.csv"))
    assert ((found["label"] == "") | (found["label"] == table["label"].astype(str).to_numpy())).all()
    with pytest.raises(InputError, match="sort all the columns"):
        open_table(
            saved(rows.sort_values(shown).assign(plan_case=rows["plan_case"].to_numpy()), f"{tmp_path}/done.csv")
        )


def test_a_label_that_the_plan_holds_is_neither_erased_nor_replaced(tmp_path):
    table = classified(200)
    rows = planned_sheet(table, tmp_path)
    assert open_table(tmp_path / "worklist.csv")["label"].tolist() == table["label"].astype(str).tolist()
    with pytest.raises(InputError, match="but the plan holds '0'"):
        open_table(saved(rows.assign(label=1), f"{tmp_path}/done.csv"))


def test_a_plan_with_a_repeated_row_is_refused(sheet):
    plan = Path("new/plan.csv")
    pd.concat([pd.read_csv(plan)] * 2).to_csv(plan, index=False)
    with pytest.raises(InputError, match=r"plan\.csv, row \d+: the plan_case .* repeats"):
        open_table(saved(sheet))


def test_a_column_that_values_names_is_a_label(sheet):
    path = saved(sheet.drop(columns="mask_file_name").assign(rating=4))
    assert report(path, "sex", values="rating", higher_is_better="rating")["results"][0]["overall"] == pytest.approx(4)


def test_a_worklist_in_memory_loads_with_its_plan(sheet):
    rows = fairdomain_hf.load_dataset(sheet.assign(mask_file_name="labeller/" + sheet["mask_file_name"]))["train"]
    assert (len(rows), sum(map(float, rows["label_chance"]))) == (COUNT, pytest.approx(12))


def test_a_compressed_table_is_predicted_and_loaded(planned, sheet):
    for name in ("t.csv.gz", "t.csv.zip"):
        pd.read_csv("t.csv", index_col=0).assign(label=[0, 1] * 20).to_csv(name, index=False)
        assert sum(fairdomain_hf.load_dataset(name).num_rows.values()) == COUNT
        fairdomain_hf.predict(planned[1], name, f"from-{name}")
        assert pd.read_csv(f"from-{name}/predictions.csv")["sex"].tolist() == ["f", "m"] * 20


def test_a_deleted_row_or_column_of_findings_is_not_healthy(sheet):
    table = pd.read_csv("t.csv", index_col=0)
    scores = np.random.default_rng(0).random((COUNT, 4))
    table[["score:edema", "score:mass", "confidence:edema", "confidence:mass"]] = scores
    fairdomain_hf.plan(table, "sex", labels=30).save("findings")
    rows = pd.read_csv("findings/worklist.csv").assign(
        **{"label:edema": ["1", "", ""] * 10, "label:mass": ["", "1", ""] * 10}
    )
    path = saved(rows[:21], "findings/done.csv")
    with pytest.raises(InputError, match="9 of the 30 chosen have none"):
        report(path, "sex", blank_labels="negative")
    assert report(path, "sex", blank_labels="negative", skip_missing=True)["domains"][0]["n_labelled"] == 21
    labels = fairdomain_hf.load_dataset(path, blank_labels="negative")["train"]["label"]
    assert sum(each is not None for each in labels) == 21
    fairdomain_hf.plan(path, "sex", labels=5).save("more")
    rows = pd.read_csv("more/worklist.csv").drop(columns="label:mass").assign(**{"label:edema": 1})
    with pytest.raises(InputError, match="no column label:mass"):
        report(saved(rows, "more/done.csv"), "sex", blank_labels="negative")


def test_a_patient_in_the_path_keeps_to_one_split_unless_a_stored_run_says_otherwise(sheet):
    names = [f"patient{number // 2}_{number}.png" for number in range(COUNT)]
    for number, name in enumerate(names):
        shutil.copy(f"scans/v{number}/image.png", name)
    path = saved(pd.DataFrame({"file_name": names, "label": [0, 1] * 20}), "paths.csv")
    for in_paths, patients in ((True, 20), (False, 40)):
        splits = fairdomain_hf.load_dataset(path, patients_in_paths=in_paths).values()
        assert sum(len(set(rows["patient_id"])) for rows in splits) == patients


def test_a_second_worklist_names_the_rows_of_the_first_table(tmp_path):
    table = classified(200).drop(columns="patient_id")
    rows = planned_sheet(table.drop(columns="label"), tmp_path)
    path = saved(rows.assign(label=table["label"][rows["row"]].to_numpy()), f"{tmp_path}/done.csv")
    more = planned_sheet(path, tmp_path / "more")
    assert set(more["row"]) <= set(table.index) - set(rows["row"])
    found = open_table(saved(more.assign(label=table["label"][more["row"]].to_numpy()), f"{tmp_path}/more/done.csv"))
    known = (found["label"] != "").to_numpy()
    assert (
        known.sum() == 60 + len(more) and found["label"][known].astype(int).tolist() == table["label"][known].tolist()
    )
