"""The package as it is installed and imported."""

import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_file_and_registers_the_models_after_transformers_is_imported(tmp_path):
    source = tmp_path / "source"
    for folder in ("fairdomain_hf", "trainers", "metrics", "examples"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "setup.cfg", "pyproject.toml"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(tmp_path / "site")
    walked = os.walk(source / "fairdomain_hf", followlinks=True)
    assert packed == {
        (Path(folder) / name).relative_to(source).as_posix() for folder, _, names in walked for name in names
    }

    script = (
        "import transformers, fairdomain_hf, fairdomain_hf.trainers as trainers;"
        "print(transformers.AutoConfig.for_model('fairdomain-daformer').model_type, trainers.__file__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "site", text=True)
    assert printed.split() == ["fairdomain-daformer", str(tmp_path / "site/fairdomain_hf/trainers/__init__.py")]


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_trains_with_its_own_defaults_and_exits_cleanly_on_bad_input(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, "--data", "simulated:patients=20,size=64", "--max_steps", "2"])
    runpy.run_path(script, run_name="__main__")
    assert len(list(tmp_path.glob("runs/*/audit/report.html"))) == 1
    monkeypatch.setattr(sys, "argv", [script.name, "--data", "./missing"])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(script, run_name="__main__")
