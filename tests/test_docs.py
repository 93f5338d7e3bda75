"""The manual is true: its Python runs, its links lead somewhere, and its commands and recipes are accepted."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from fairdomain_hf.cli import main
from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers import METHODS, Run, read_flags
from fairdomain_hf.trainers.runs.recipe import split_options
from tests.trainers.tiny import DATA, TINY_CONFIGS, text_encoder

EVERY_GROUP = "simulated:patients=100,size=64"  # fewer patients would all be of one ethnicity
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "metrics").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registered, namespace = set(METHODS), {"__name__": "__main__"}
    try:
        for block in blocks(page, "python"):
            exec(compile(block, name_of(page), "exec"), namespace)
    finally:
        for name in set(METHODS) - registered:
            del METHODS[name]


def test_every_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [(name_of(page), link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_method_has_a_page():
    assert set(METHODS) <= {page.stem for page in (ROOT / "docs" / "methods").iterdir()}


def test_every_training_command_has_valid_flags(monkeypatch):
    monkeypatch.chdir(ROOT)
    shell = "\n".join(block for page in PAGES for block in blocks(page, "bash")).replace("\\\n", " ")
    commands = re.findall(r"(?:fairdomain train|examples/train_\w+\.py)( .*)", shell)
    assert commands
    for flags in commands:
        assert "output_dir" in split_options(read_flags(shlex.split(flags, comments=True)))[2], flags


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
    ours = ("hold_statistics", "restyle", "target_colours", "match_proportions")
    assert not any(run.resolved.get(name) for name in ours if name != "target_colours" or run.trainer.adapts)
    assert run.trainer.network.prompted or not (
        run.trainer.network.task.has_masks and run.resolved.get("soft_dice_weight")
    )


def test_the_results_page_shows_the_committed_scores():
    page = (ROOT / "docs" / "reference" / "results.md").read_text()
    assert "| `erm` |" in page
    assert runpy.run_path(ROOT / "benchmarks" / "results_page.py")["with_tables"](page) == page


def test_the_engineers_guide_works_and_the_demo_follows_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = "".join(blocks(ROOT / "docs" / "guides" / "engineer.md", "bash")).splitlines()
    smaller = {"prepare": "--patients 40 --max-steps 2", "plan": "--labels 12", "adapt": "--max-steps 1"}
    for line in lines:
        program, *words = line.split()
        words += next((flags.split() for word, flags in smaller.items() if word in words), [])
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        else:
            assert main(words) == 0, line
    assert all(Path(name).is_file() for name in ("audit/report.html", "mended/adaptation.json", "onnx/model.onnx"))
    demo = re.findall(r"\$\(FAIRDOMAIN\) (.*)", re.sub(r'--note ".*" ', "", (ROOT / "Makefile").read_text()))
    assert len(demo) == 4 and {f"fairdomain {command}" for command in demo} <= set(lines)
