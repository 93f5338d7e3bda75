"""What the manual states without running it: its commands for real data, its grids, recipes and results."""

import re
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest
from transformers import TrainingArguments

from fairdomain_hf.cli import COMMANDS, benchmark, main
from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers import METHODS, OBJECTIVES, Run, read_flags
from fairdomain_hf.trainers.grid import Outcome
from fairdomain_hf.trainers.grid.cells import plan_cells
from fairdomain_hf.trainers.grid.definition import read_grid
from fairdomain_hf.trainers.runs.recipe import split_options
from tests.docs.runner import PAGES, ROOT, blocks, commands, text_of
from tests.trainers.tiny import DATA, TINY_CONFIGS, prepared, text_encoder

EVERY_GROUP = "simulated:patients=100,size=64"  # fewer patients would all be of one ethnicity
NOT_RUN = [words for page in PAGES for words in commands(page, "sh")]


def test_every_method_has_a_page():
    assert set(METHODS) <= {Path(page).stem for page in PAGES if page.startswith("docs/methods/")}


def test_every_flag_that_the_manual_names_exists(capsys):
    helps = [*COMMANDS, "data inspect", "data export", "data simulate"]
    helps += [f"train --method {name}" for name in METHODS] + [f"train --objective {name}" for name in OBJECTIVES]
    for command in helps:
        with suppress(SystemExit):
            main([*command.split(), "--help"])
    known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    known |= {"--" + field.name.replace("_", "-") for field in fields(TrainingArguments)}
    known |= {"--protected", "--manual-prompts", "--generated-prompts", "--mosmed", "--qata"}  # shipped grids' inputs
    named = [flag for page in PAGES for flag in re.findall(r"`(--[\w-]+)", text_of(page))]
    named += [word for words in NOT_RUN if words[0] == "fairdomain" for word in words if word.startswith("--")]
    assert named and set(named) - known == set()


def test_every_training_command_has_valid_flags(monkeypatch):
    monkeypatch.chdir(ROOT)
    starts = ("train", "examples/train_seg.py")
    flags = [words[words.index(start) + 1 :] for words in NOT_RUN for start in starts if start in words]
    assert flags
    for words in flags:
        assert "output_dir" in split_options(read_flags(words))[2], words


def test_every_benchmark_command_names_a_grid_that_resolves(monkeypatch):
    def read_only(grid, output_dir, preset, shard, dry_run, tables_only, **given):
        assert read_grid(grid, preset, given)[0].rows
        return Outcome(output_dir, [], [])

    monkeypatch.setattr(benchmark, "benchmark", read_only)
    monkeypatch.chdir(ROOT)
    listed = [words[1:] for words in NOT_RUN if words[:2] == ["fairdomain", "benchmark"]]
    assert listed
    assert [main(words) for words in listed] == [0] * len(listed)


def test_the_example_grid_has_four_runs(tmp_path):
    (tmp_path / "grid.yaml").write_text(blocks("docs/reference/benchmark.md", "yaml")[0].code)
    grid = read_grid(tmp_path / "grid.yaml", given={"data": DATA, "image_size": 32, "seeds": [0]})
    assert len({cell.folder for cell in plan_cells(grid, tmp_path)[0][1]}) == 4


@pytest.mark.parametrize("recipe", sorted((ROOT / "examples" / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_is_accepted(recipe, tmp_path):
    """With the simulated cohort and a tiny encoder in place of its downloads."""
    options = read_flags(["--config", str(recipe)])
    architecture = split_options(options)[0]
    stand_ins = {"data": DATA, "backbone": None, "image_size": 64, "output_dir": tmp_path, "use_cpu": True}
    if MODELS[architecture.model].prompted:
        stand_ins |= {"text_encoder": text_encoder(), "srcp": False, "data": EVERY_GROUP}
    model_config = architecture.model_settings() | TINY_CONFIGS[architecture.model]
    run = Run.prepare(**options | stand_ins | {"model_config": model_config})
    assert run.resolved["method"] == architecture.method
    ours = ("hold_statistics", "roughen", "restyle", "target_colours", "match_proportions")
    assert not any(run.resolved.get(name) for name in ours if name != "target_colours" or run.trainer.adapts)
    assert run.trainer.network.prompted or not (run.trainer.source.has_masks and run.resolved.get("soft_dice_weight"))


def test_the_tables_show_the_committed_scores(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    with_tables = import_module("page_tables").with_tables
    assert "| `erm` |" in with_tables("<!-- table: shifts.scores skin -->\n")
    assert [page for page in PAGES if with_tables(text_of(page)) != text_of(page)] == []


def test_no_table_of_figures_is_typed_by_hand():
    figure = re.compile(r"\| \**[+-]?(\d+\.\d\d+|\d+\.\d%|[\d.]+ (ms|s|MB|GB)\b)")
    tables = [(page, *found) for page in PAGES for found in re.findall(r"(?m)^(.*)\n((?:\|.*\n)+)", text_of(page))]
    typed = [page for page, above, table in tables if "<!-- table:" not in above and len(figure.findall(table)) > 1]
    assert typed == []


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("irm", {"environments": "styles"}),
        ("group-dro", {"group_step_size": 30 / 600}),
        # 480 steps follow the source-only fifth. A round has six policies of 8 images each, at 2 images a step.
        ("aadg", {"rounds": 480 // 24, "controller_learning_rate": 0.00035 * 120 / 20}),
    ],
)
def test_the_defaults_that_the_manual_gives_as_formulas(method, expected, tmp_path):
    resolved = prepared(tmp_path, "daformer", method, max_steps=600, per_device_train_batch_size=6).resolved
    assert {name: resolved[name] for name in expected} == pytest.approx(expected)
