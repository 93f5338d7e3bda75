"""Cells train once, resume, fail alone, and are never served under other settings."""

import json
import os
import statistics
import weakref

import pytest
from safetensors.torch import load_file

from fairdomain_hf.cli import main
from fairdomain_hf.scoring import read_audit
from fairdomain_hf.trainers import METHODS, FairTrainer, Run, train
from fairdomain_hf.trainers.grid import benchmark, running
from fairdomain_hf.trainers.grid.audits import Scoring
from fairdomain_hf.trainers.objectives import OBJECTIVES
from tests.trainers.grid.grids import BUDGET, SETTINGS, cells_of, command, read_csv, write_grid
from tests.trainers.tiny import Interrupt, differing

ERM, IRM = {"method": "erm"}, {"method": "irm"}


@pytest.fixture
def fits(monkeypatch):
    """The folder of each run that is trained, with the steps that this launch took."""
    found, fit, step = [], Run.fit, FairTrainer.training_step

    def counted_fit(run):
        found.append((run.folder, []))
        fit(run)

    def counted_step(trainer, *args, **kwargs):
        found[-1][1].append(trainer.step)
        return step(trainer, *args, **kwargs)

    monkeypatch.setattr(Run, "fit", counted_fit)
    monkeypatch.setattr(FairTrainer, "training_step", counted_step)
    return found


@pytest.fixture
def registry():
    known = set(METHODS)
    yield METHODS
    for name in set(METHODS) - known:
        del METHODS[name]


def folders(grid, **given):
    return [cell.folder.name for cell in benchmark(grid, grid.parent / "out", dry_run=True, **given).cells]


def test_shards_train_each_distinct_run_once_and_the_tables_hold_the_audits_scores(tmp_path, fits):
    rows = {"Blind": ERM | {"domain": ["source", "target"]}, "FIA": ERM | {"fia": "$attribute"}}
    out, settings = tmp_path / "out", {"data": "simulated:patients=100,size=32"}  # enough to disclose an AUC
    grid = write_grid(tmp_path, rows, attributes=["gender", "age"], seeds=[0, 1], settings=settings)
    assert command(grid, out, "--shard", "2/2") == 0
    assert len(fits) == 3
    assert "1 (1 not run)" in (out / "tiny" / "tables.md").read_text()
    assert command(grid, out, "--shard", "1/2") == 0
    assert len(fits) == len({folder for folder, _ in fits}) == 2 + 2 * 2
    cells = cells_of(out / "tiny")
    assert [cell["state"] for cell in cells] == ["done"] * 8

    def audited(cell):
        results = read_audit(out / cell["audit"])["results"]
        key = ("slo", "auc", "age")
        return next(each["overall"] for each in results if (each["domain"], each["metric"], each["attribute"]) == key)

    by_seed = [audited(cell) for cell in cells if (cell["row"], cell["attribute"]) == ("FIA", "age")]
    scores = read_csv(out / "tiny" / "scores.csv")
    (line,) = scores.query(
        "row == 'FIA' and attribute == 'age' and domain == 'slo' and figure == 'overall'"
    ).itertuples()
    assert (line.mean, line.sd) == pytest.approx((statistics.mean(by_seed), statistics.stdev(by_seed)), abs=1e-6)
    assert "(pooled)" in set(scores.query("row == 'Blind'")["attribute"]) - set(
        scores.query("row == 'FIA'")["attribute"]
    )
    for path in (out / "tiny").iterdir():
        assert str(tmp_path) not in path.read_text() and "sim_0" not in path.read_text()

    # Another grid with another attribute audits the blind runs anew, and trains nothing.
    other = write_grid(tmp_path, {"Blind": ERM}, "other", attributes=["race"], settings=settings)
    assert command(other, out) == 0
    assert len(fits) == 6
    assert read_audit(out / cells_of(out / "other")[0]["audit"])["settings"]["attributes"] == ["race"]


def test_a_killed_grid_resumes_from_its_checkpoint_and_ends_as_a_lone_run_does(tmp_path, fits, monkeypatch):
    grid, out = write_grid(tmp_path, {"ERM": ERM, "IRM": IRM}), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(METHODS["irm"], "prepare", lambda trainer: trainer.add_callback(Interrupt(2)))
        assert command(grid, out) == 130
    assert command(grid, out, "--attributes", "race") == 0
    (erm, _), (irm, before), (again, after) = fits
    assert (again, before, after) == (irm, [0, 1], [2, 3])
    assert erm != irm
    alone = train(**SETTINGS | BUDGET | IRM, seed=0, output_dir=tmp_path / "alone").folder
    assert differing(*(load_file(run / "model" / "model.safetensors") for run in (irm, alone))) == []


def test_a_grid_finishes_a_run_that_another_began_under_other_attributes(tmp_path, fits, monkeypatch):
    row, out = ERM | {"objective": "fcl"}, tmp_path / "out"
    other = write_grid(tmp_path, {"FCL": row | {"objective_attributes": "gender"}}, "other", attributes=["race"])
    with monkeypatch.context() as patch:
        patch.setattr(METHODS["erm"], "prepare", lambda trainer: trainer.add_callback(Interrupt(2)))
        assert command(other, out) == 130
    assert command(write_grid(tmp_path, {"FCL": row}), out) == 0
    assert fits == [(fits[0][0], [0, 1]), (fits[0][0], [2, 3])]


def test_a_failed_cell_is_shown_stops_no_other_leaks_nothing_and_is_tried_again(tmp_path, fits, registry, capsys):
    faults, trainers = ["out of memory"], []

    class Flaky(FairTrainer):
        def prepare(self):
            assert [trainer() for trainer in trainers] == [None] * len(trainers)
            trainers.append(weakref.ref(self.network))

        def before_step(self):
            os.environ["LEFT_BY_A_CELL"] = "1"
            if faults and self.args.seed == 0:
                raise RuntimeError(faults[0])

    registry["flaky"] = Flaky
    grid, out = write_grid(tmp_path, {"Flaky": {"method": "flaky"}}, seeds=[0, 1]), tmp_path / "out"
    assert command(grid, out) == 1
    assert [cell["state"] for cell in cells_of(out / "tiny")] == ["failed", "done"]
    assert "| Flaky | 1 (1 failed) |" in (out / "tiny" / "tables.md").read_text()
    assert "Failed: The computer ran out of memory" in capsys.readouterr().out
    assert "Traceback" in (out / "logs" / f"{fits[0][0].name}.log").read_text()
    assert "LEFT_BY_A_CELL" not in os.environ

    faults.clear()
    assert command(grid, out) == 0
    assert [folder for folder, _ in fits[2:]] == [fits[0][0]]
    assert "| Flaky | 2 |" in (out / "tiny" / "tables.md").read_text()
    assert list(out.glob("logs/*.failed")) == []


def test_a_failed_audit_is_tried_again_without_training_and_changed_settings_get_a_new_cell(
    tmp_path, fits, monkeypatch
):
    grid, out = write_grid(tmp_path, {"ERM": ERM}), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(Scoring, "write", lambda *_: 1 / 0)
        assert command(grid, out) == 1
    assert command(grid, out) == 0
    assert len(fits) == 1
    old = {path: path.stat().st_mtime_ns for path in fits[0][0].rglob("*")}
    assert command(grid, out, "--learning-rate", "0.01", "--tables-only") == 0
    assert "| ERM | 0 (1 not run) | - |" in (out / "tiny" / "tables.md").read_text()
    assert {path: path.stat().st_mtime_ns for path in fits[0][0].rglob("*")} == old


def test_a_shard_that_holds_only_an_adapted_row_trains_its_start_and_parts_share_a_page(tmp_path, fits):
    rows = {"ERM": ERM, "Adapted": {"adapts": "ERM", "labels": 20}}
    changes = {"adapt": {"max_steps": 1}, "parts": {"one": {}, "two": {"attributes": []}}}
    grid = write_grid(tmp_path, rows, tables=[{"columns": ["overall", "adapted", "cpu_minutes"]}], **changes)
    out = tmp_path / "out"
    assert command(grid, out, "--parts", "one", "--shard", "2/2") == 0
    start, adapted = cells_of(out / "tiny" / "one")
    assert (start["state"], adapted["state"]) == ("not run", "done")
    decision = json.loads(((out / adapted["audit"]).parent / "adaptation.json").read_text())["decision"]
    scores = read_csv(out / "tiny" / "one" / "scores.csv").set_index("figure")["mean"]
    assert scores["adapted"] == (decision == "adapted") and scores["cpu_minutes"] > 0
    assert command(grid, out, "--parts", "two", "--rows", "ERM") == 0
    assert [folder for folder, _ in fits] == [(out / start["audit"]).parent]
    page = (out / "tiny" / "tables.md").read_text()
    assert page.index("## one") < page.index("| Adapted | 1 |") < page.index("## two")


def test_a_cell_is_known_by_its_resolved_settings(tmp_path):
    (recipe := tmp_path / "recipe.yaml").write_text("method: irm\npenalty_weight: 2\nmax_steps: 999\n")
    rows = {
        "plain": IRM,
        "spelled out": IRM | {"penalty-weight": "1.0", "target": "SLO", "save_steps": 3},
        "by recipe": {"recipe": "recipe.yaml"},
        "by hand": IRM | {"penalty_weight": 2},
    }
    plain, spelled_out, by_recipe, by_hand = folders(write_grid(tmp_path, rows))
    assert plain == spelled_out != by_recipe == by_hand
    recipe.write_text("method: irm\npenalty_weight: 3\n")
    assert folders(write_grid(tmp_path, {"by recipe": {"recipe": "recipe.yaml"}})) != [by_recipe]
    assert not (tmp_path / "out").exists()


def test_where_the_best_checkpoint_is_kept_a_cell_is_known_by_the_steps_that_are_saved(tmp_path):
    rows = {
        f"every {steps}": {"load_best_model_at_end": True, "eval_steps": 1, "save_steps": steps} for steps in (1, 2)
    }
    assert len(set(folders(write_grid(tmp_path, rows)))) == 2


def test_an_edited_objective_gets_a_new_cell(tmp_path, monkeypatch):
    class Edited(OBJECTIVES["fcl"]):
        pass

    grid = write_grid(tmp_path, {"FCL": ERM | {"objective": "fcl"}})
    before = folders(grid)
    monkeypatch.setitem(OBJECTIVES, "fcl", Edited)
    assert folders(grid) != before


def test_a_cell_is_known_by_the_content_of_its_data_and_its_starting_weights(tmp_path, fits):
    assert main(["data", "simulate", "--patients", "20", "--size", "32", "--output-dir", str(tmp_path / "a")]) == 0
    grid = write_grid(tmp_path, {"ERM": ERM})
    before = folders(grid, data=tmp_path / "a")
    data = (tmp_path / "a").rename(tmp_path / "b")
    assert folders(grid, data=data) == before
    table = data / "metadata.csv"
    table.write_bytes(table.read_bytes().replace(b",female,", b",male,", 1))
    assert folders(grid, data=data) != before

    encoder = Run.prepare(**SETTINGS, output_dir=tmp_path / "none").trainer.network.encoder.backbone
    found = []
    for _ in range(2):
        next(encoder.parameters()).data += 1
        encoder.save_pretrained(tmp_path / "encoder")
        found.append(folders(grid, backbone=tmp_path / "encoder", model_config=None))
    assert found[0] != found[1]


def test_a_target_without_rows_in_the_scored_split_leaves_the_source_to_be_shown(tmp_path):
    assert main(["data", "simulate", "--patients", "20", "--size", "32", "--output-dir", str(tmp_path / "a")]) == 0
    table = tmp_path / "a" / "metadata.csv"
    lines = table.read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join(line for line in lines if not (b",slo," in line and b",validation," in line)))
    grid = write_grid(tmp_path, {"ERM": ERM | {"data": str(table), "target": "slo"}})
    shown = {
        split: benchmark(grid, tmp_path / "out", dry_run=True, audit_split=split).cells[0].audit.shown
        for split in ("validation", "test")
    }
    assert shown == {"validation": ["en-face"], "test": ["slo"]}


def test_data_that_changes_while_a_grid_runs_fails_its_cell(tmp_path, fits, monkeypatch):
    name = running.run_name
    monkeypatch.setattr(running, "run_name", lambda recipe: name(recipe | {"record": {"data_fingerprint": "other"}}))
    assert command(write_grid(tmp_path, {"ERM": ERM}), tmp_path / "out") == 1
    assert fits == []


def test_an_edited_method_gets_a_new_cell(tmp_path, registry, capsys):
    grid, printed = write_grid(tmp_path, {"Mine": {"method": "mine"}}), []
    for weight in ("1", "1", "20"):
        (tmp_path / "mine.py").write_text(
            "from fairdomain_hf.trainers import METHODS, FairTrainer\n"
            f"class Mine(FairTrainer):\n    weight = {weight}\nMETHODS['mine'] = Mine\n"
        )
        assert command(grid, tmp_path / "out", "--dry-run", "--method-file", str(tmp_path / "mine.py")) == 0
        printed.append(capsys.readouterr().out)
    assert "mine-seed0-" in printed[0]
    assert printed[0] == printed[1] != printed[2]


@pytest.mark.parametrize(
    ("last", "changes", "message"),
    [
        ({"penalty_wieght": 2} | IRM, {}, "row 'Last': --penalty-wieght is no setting of --method irm"),
        ({"learning_rate": "fast"}, {}, "row 'Last': --learning-rate takes a number"),
        (IRM | {"environments": "gender*label"}, {}, "must be a multiple of 4, not 6"),
        ({"model": "daformer", "model_config": None}, {}, "some rows segment and some classify"),
        ({"full_determinism": True}, {}, "rows cannot differ in it"),
        ({"evaluate": {"splt": "test"}}, {}, "Did you mean --split?"),
        ({"evaluate": {"resamples": "many"}}, {}, "--resamples takes a whole number"),
        ({"evaluate": {"label_map": {"cat": "dog"}}}, {}, "--label-map names 'cat'"),
        ({"adapts": "First", "lables": 5}, {}, "Did you mean --labels?"),
        ({"protocol": "dafn-off"}, {}, "is for a model that has DAFN"),
        ({"protocol": "dafn"}, {}, "there is no protocol 'dafn'"),
        ({"domain": "oct"}, {}, "oct"),
        (ERM, {"attributes": ["rase"]}, "the data has no attribute 'rase'"),
        (ERM, {"tables": [{"metrics": ["dice"]}]}, "For classification, take: auc"),
    ],
)
def test_bad_settings_in_the_last_row_are_refused_before_any_training(tmp_path, capsys, last, changes, message):
    assert command(write_grid(tmp_path, {"First": ERM, "Last": last}, **changes), tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [["--shard", "0/2"], ["--shard", "3/2"], ["--shard", "2"], ["--seeds", "0", "1"]])
def test_bad_flags_are_refused(tmp_path, flags):
    assert command(write_grid(tmp_path, {"ERM": ERM}), tmp_path / "out", *flags) == 2


def test_a_users_own_tables_are_not_replaced(tmp_path, capsys):
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny" / "scores.csv").write_text("mine")
    assert command(write_grid(tmp_path, {"ERM": ERM}), tmp_path) == 2
    assert "was not written by fairdomain" in capsys.readouterr().err
