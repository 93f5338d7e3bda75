"""A finished cell is found again after any change of the library, and never after a change of the user's code."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from fairdomain_hf import InputError
from fairdomain_hf.cli.benchmark import _add_methods
from fairdomain_hf.tasks import CLASSIFICATION, SEGMENTATION
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.grid import revisions
from fairdomain_hf.trainers.grid.identity import adaptation_name
from fairdomain_hf.trainers.objectives import OBJECTIVES
from tests.trainers.grid.grids import cells_of, command, read_csv, write_grid

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "grids-format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


@pytest.fixture(autouse=True)
def own_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(METHODS, "mine", METHODS["erm"])  # so that it is taken out again
    yield
    forget_helpers()


def forget_helpers():
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "old")


def run(old, name, *flags):
    return command(old / f"{name}.yaml", old, "--method-file", str(old / "mine.py"), *flags)


@pytest.mark.parametrize(("name", "count"), [("classifiers", 2), ("segmenters", 1)])
def test_the_cells_of_an_earlier_release_are_finished_and_reported(old, name, count):
    stored = {path: path.read_bytes() for path in old.glob("cells/**/*.*")}
    assert run(old, name) == 0
    assert {path: path.read_bytes() for path in old.glob("cells/**/*.*")} == stored
    cells = cells_of(old / name)
    assert [cell["state"] for cell in cells] == ["done"] * count
    audit = yaml.safe_load((old / cells[0]["audit"] / "audit.json").read_text())
    first = next(each for each in audit["results"] if each["domain"] == "slo")
    scores = read_csv(old / name / "scores.csv").query("domain == 'slo' and figure == 'overall'")
    assert scores["mean"].iloc[0] == pytest.approx(first["overall"], abs=1e-6)


def test_a_grid_of_an_earlier_release_keeps_its_defaults_for_a_new_row_and_seed(old):
    grid = old / "segmenters.yaml"
    grid.write_text(grid.read_text().replace("  model: daformer\n", "  model: null\n") + "  ERM: {method: erm}\n")
    assert run(old, "segmenters", "--seeds", "0,1") == 0
    folders = [(old / cell["audit"]).parent for cell in cells_of(old / "segmenters")]
    recipes = [yaml.safe_load((folder / "recipe.yaml").read_text()) for folder in folders]
    assert folders[0].name in {path.name for path in (FORMAT_1 / "cells").iterdir()}
    assert [(each["model"], each["pad"], each["fia_full_attention"]) for each in recipes[1:]] == [
        ("daformer", False, True)
    ] * 3
    assert "An earlier release began these cells" in (old / "segmenters" / "tables.md").read_text()


def test_a_grid_keeps_the_defaults_that_were_mended_after_it_began(tmp_path):
    old = shutil.copytree(FORMAT_2, tmp_path / "old")
    stored = {path.name for path in (old / "cells").iterdir()}
    assert command(old / "grid.yaml", old, "--seeds", "0,1") == 0
    new = [path for path in (old / "cells").glob("*/recipe.yaml") if path.parent.name not in stored]
    recipes = {(each["method"], each["model"]): each for each in (yaml.safe_load(path.read_text()) for path in new)}
    assert len(new) == 3 and {each["seed"] for each in recipes.values()} == {1}
    daformer = recipes["daformer", "fpn"]
    assert [daformer[name] for name in ("teacher_statistics", "hold_statistics", "soft_dice_weight")] == ["batch", 0, 0]
    assert recipes["robust", "fpn"]["match_proportions"] == 0
    names = ("encoder_lr_factor", "restyle", "enlarge", "average_weights")
    assert [recipes["robust", "classifier"][name] for name in names] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "flags", [["--learning-rate", "0.1"], ["--pad", "true"], ["--data", "simulated:patients=99,size=32"]]
)
def test_an_earlier_cell_does_not_stand_in_for_other_settings(old, flags, capsys):
    assert run(old, "classifiers", "--dry-run", "--rows", "ERM", *flags) == 0
    assert "of which 0 finished" in capsys.readouterr().out


def test_an_earlier_cell_does_not_stand_in_for_edited_code_or_a_new_revision(old, capsys, monkeypatch):
    monkeypatch.setitem(revisions.REVISIONS, "FairTrainer", ["2"])
    (old / "mine.py").write_text((old / "mine.py").read_text().replace("pass", "weight = 2"))
    revisions.revision_of.cache_clear()
    assert run(old, "classifiers", "--dry-run") == 0
    revisions.revision_of.cache_clear()
    assert "of which 0 finished" in capsys.readouterr().out


def test_a_new_revision_of_adapt_for_classifiers_leaves_a_segmenters_cells(monkeypatch):
    def names():
        return [adaptation_name(Path("erm"), AdaptSettings(), task) for task in (SEGMENTATION, CLASSIFICATION)]

    segmenter, classifier = names()
    monkeypatch.setitem(revisions.REVISIONS, "adapt of a classifier", [])
    assert names() == [segmenter, segmenter] and classifier != segmenter


def test_every_shipped_method_and_objective_declares_a_revision():
    shipped = [registry[name] for registry in (METHODS, OBJECTIVES) for name in registry]
    assert {kind.__name__ for kind in shipped} <= revisions.REVISIONS.keys()


@pytest.mark.parametrize(
    ("declared", "deciding"),
    [
        ("pass", ["mine.py", "my_base.py"]),
        ("revision = my_helper.VERSION", ["mine.py", "my_base.py", "my_helper.py"]),
        ("revision = ['1', Path(__file__).with_name('my_table.py')]", ["mine.py", "my_base.py", "my_table.py"]),
    ],
)
def test_a_method_is_known_by_its_own_files_and_by_what_it_declares(tmp_path, declared, deciding):
    files = {
        "mine.py": "from pathlib import Path\nimport my_base, my_helper\nfrom fairdomain_hf.trainers import METHODS\n"
        f"class Mine(my_base.Base):\n    {declared}\nMETHODS['mine'] = Mine\n",
        "my_base.py": "from fairdomain_hf.trainers import FairTrainer\nclass Base(FairTrainer):\n    pass\n",
        "my_helper.py": "VERSION = 1\n",
        "my_table.py": "",
    }
    found = {}
    for edited in (None, *files):
        for name, text in files.items():
            (tmp_path / name).write_text(f"{text}VERSION = 2\n" if name == edited else text)
        forget_helpers()
        _add_methods(tmp_path / "mine.py")
        found[edited] = revisions.revision_of(METHODS["mine"])
    assert [name for name in files if found[name] != found[None]] == deciding


def test_a_revision_that_names_no_file_is_refused(tmp_path):
    class Mine(METHODS["erm"]):
        revision = tmp_path / "gone.py"

    with pytest.raises(InputError, match="which is no file"):
        revisions.revision_of(Mine)


def test_a_run_that_may_train_on_the_attributes_is_not_shared_between_them(tmp_path, capsys):
    class Mine(METHODS["erm"]):
        pass

    METHODS["mine"] = Mine
    best = {"load_best_model_at_end": True, "metric_for_best_model": "worst_score"}
    grid = write_grid(tmp_path, {"ERM": {}, "Mine": {"method": "mine"}, "Best": best})
    listed = []
    for attribute in ("gender", "age"):
        assert command(grid, tmp_path / "out", "--dry-run", "--attributes", attribute) == 0
        listed.append(capsys.readouterr().out.splitlines()[-3:])
    assert [one == other for one, other in zip(*listed, strict=True)] == [True, False, False]
