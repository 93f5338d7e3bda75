"""The shipped grids resolve."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.grid import shipped_grids
from fairdomain_hf.trainers.grid.cells import plan_cells
from fairdomain_hf.trainers.grid.definition import read_grid
from fairdomain_hf.trainers.methods import fairvlm
from fairdomain_hf.trainers.runs.recipe import split_options
from tests.trainers.grid.grids import cells_of, command, read_csv, write_grid
from tests.trainers.tiny import DATA, TINY_CONFIGS, text_encoder

INPUTS = {
    "fairvlm-table-11": {"manual_prompts": "note", "generated_prompts": "gpt4_summary"},
    "fairvlm-table-12": {"mosmed": "a", "qata": "b", "label_map": "lesion=cup"},
}
# These have the rows of the grid that they extend.
SAME_ROWS = {"fairdomain-table-2", "fairdomain-table-3", "fairvlm-table-10"}
OF_THE_PAPERS = {"restyle": 0, "target_colours": 0, "restyle_source": False, "min_crop_area": 0.2, "views": 3}
DISTINCT_RUNS = {
    "confirmation": 3 + 2,
    "fairdomain-table-1": 9,
    "fairdomain-table-4": 5 + 3 * 3,
    "fairvlm-figure-7": 6,
    "fairvlm-table-9": 10,
    "fairvlm-table-11": 4,
    "fairvlm-table-12": 6,
    "fairvlm-table-13": 4,
    "fairvlm-table-14": 4,
    "fairvlm-table-15": 6,
    "fairvlm-table-16": 10,
    "simulated-classification": 8,
    "simulated-segmentation": 13,
}


@pytest.mark.parametrize("name", shipped_grids())
def test_every_row_of_a_full_grid_has_valid_flags_and_the_one_budget(name):
    for grid in read_grid(name, given={"data": "scans", **INPUTS.get(name, {})}):
        budgets = set()
        for row in (row for row in grid.rows if not row.adapts):
            recipe, settings, arguments, _ = split_options({"attributes": "race"} | next(iter(row.training.values())))
            budgets.add((arguments["max_steps"], arguments["per_device_train_batch_size"], recipe.image_size))
            assert "num_train_epochs" not in arguments
            if name.startswith("fair"):  # whatever the defaults become, the papers' grids keep the papers' choices
                assert recipe.model in ("transunet", "daformer", "classifier", "cdtrans", "samed", "lvit")
                assert recipe.pad is False
                assert settings.roughen is False or recipe.model == "classifier"
                assert recipe.fia_full_attention or not recipe.fia
                assert not recipe.group_terms or not (recipe.fia or recipe.dafn_attributes)
                assert recipe.environments or not METHODS[recipe.method].min_environments
                assert {key: getattr(settings, key, value) for key, value in OF_THE_PAPERS.items()} == OF_THE_PAPERS
        assert len(budgets) == 1


@pytest.mark.parametrize("name", sorted(set(shipped_grids()) - SAME_ROWS))
def test_a_small_preset_resolves_to_its_distinct_runs(name, tmp_path, monkeypatch):
    """With stand-ins for the downloads and for the rewording, which take most of the time."""
    monkeypatch.setattr(fairvlm, "counterfactuals", lambda prompts, _: [[] for _ in prompts])
    grids = read_grid(name, "small")
    for options in (each for grid in grids for row in grid.rows if not row.adapts for each in row.training.values()):
        model = options.get("model", "fpn")
        options["model_config"] = TINY_CONFIGS[model]
        options |= {"text_encoder": text_encoder(), "text_length": 8} if MODELS[model].prompted else {}
    cells = [cell for _, own in plan_cells(grids, tmp_path) for cell in own]
    # With one cohort for every set, the other real shifts repeat the runs of these two.
    fullest = sum(len(grid.rows) for grid in grids if grid.part in ("skin", "malignancy"))
    if fullest:
        fullest += 3  # the rows of `degraded` on DAFormer's network
    assert len({cell.folder for cell in cells}) == (fullest or DISTINCT_RUNS[name])
    assert all(cell.audit.simulated for cell in cells)


@pytest.mark.parametrize(("task", "part"), [("segmentation", "skin"), ("classification", "malignancy")])
def test_the_simulated_and_the_real_grids_have_every_method_that_suits_their_task(task, part):
    suited = {
        name
        for name, method in METHODS.items()
        if any(model.task == task and not method.check_model(model) for model in MODELS.values())
    }
    for (grid,) in (read_grid(f"simulated-{task}"), read_grid("real-shifts", given={"data": "sets", "parts": part})):
        assert {each.get("method", "erm") for row in grid.rows for each in row.training.values()} == suited


@pytest.mark.parametrize(
    "words", ["benchmark --help", "prompts --help", "benchmark simulated-segmentation --output-dir out --mehtod erm"]
)
def test_help_and_a_refused_flag_import_no_torch(words):
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fairdomain_hf", *words.split()], capture_output=True, text=True
    )
    assert "usage:" in ended.stdout or "Did you mean --method?" in ended.stderr
    assert not re.search(r"\| +(torch|transformers)$", ended.stderr, re.MULTILINE)


def test_rows_can_show_one_prompted_model_under_other_prompts_variants_and_data(tmp_path):
    rows = {
        "Usual": {},
        "No DAFN": {"protocol": "dafn-off"},
        "Summaries": {"evaluate": {"columns": "text=summary"}},
        "Elsewhere": {"evaluate": {"data": f"{DATA},seed=1", "label_map": "rim=rim+cup,cup=rim+cup"}, "baseline": None},
    }
    rows["Elsewhere"]["evaluate"] |= {"same_patients": False}
    settings = {"model": "lvit", "model_config": TINY_CONFIGS["lvit"], "text_encoder": text_encoder(), "dafn": "gender"}
    grid = write_grid(tmp_path, rows, settings=settings | {"source": "slo"})
    assert command(grid, tmp_path / "out") == 0
    audits = [Path(cell["audit"]) for cell in cells_of(tmp_path / "out" / "tiny")]
    assert len(set(audits)) == 4 and len({audit.parts[1] for audit in audits}) == 1
    assert audits[1].name == "dafn-off"
    scores = read_csv(tmp_path / "out" / "tiny" / "scores.csv").query("metric == 'dice'")
    assert set(scores.query("row == 'Elsewhere'")["class_name"]) == {"rim+cup"}
