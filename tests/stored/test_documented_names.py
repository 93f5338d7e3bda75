"""Every import, command and flag that the manual showed at commit 284161c still exists, or has its upgrade step."""

import re
from contextlib import chdir
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import evaluate
import pytest
import yaml

import fairdomain_hf
from fairdomain_hf.cli import main
from fairdomain_hf.data import describe
from tests.stored.uses import open_copy

DOCUMENTED = yaml.safe_load(Path(__file__).with_name("documented_names.yaml").read_text())
SECTIONS = ("modules", "results", "help", "unlisted")


def kept(section, key):
    return [entry for entry in DOCUMENTED[section][key] if f"{key}: {entry}" not in DOCUMENTED["removed"]]


def missing_from(owner, names):
    missing = []
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            missing.append(name)
    return missing


def words_of(text):
    return set(re.findall(r"[\w-]+", text))


@pytest.mark.parametrize("module", DOCUMENTED["modules"])
def test_a_module_has_its_names(module):
    if names := kept("modules", module):
        assert missing_from(import_module(module), names) == []


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    open_copy(folder := tmp_path_factory.mktemp("results"))
    on_cpu = {"max_steps": 1, "use_cpu": True}
    with chdir(folder):
        run = fairdomain_hf.train(data="cohort", model="runs/two-classes", output_dir="run", **on_cpu)
        return {
            "adapt()": fairdomain_hf.adapt("runs/two-classes", "cohort", "mended", target="slo", **on_cpu),
            "audit()": fairdomain_hf.audit("tables/scores.csv", ["sex"], resamples=100),
            "benchmark()": fairdomain_hf.benchmark("grid.yaml", "grid"),
            "compare()": fairdomain_hf.compare({"first": "audits/masks", "later": "audits/masks-later"}),
            "describe()": describe(fairdomain_hf.load_dataset("cohort")),
            "evaluate_model()": fairdomain_hf.evaluate_model("runs/two-classes", "cohort", "evaluated", resamples=100),
            "load('equity_scaled')": evaluate.load(str(Path(__file__).parents[2] / "metrics" / "equity_scaled")),
            "load('group_disparity')": evaluate.load(str(Path(__file__).parents[2] / "metrics" / "group_disparity")),
            "plan()": fairdomain_hf.plan("tables/unlabelled-scores.csv", attributes=["sex"], labels=60),
            "predict()": fairdomain_hf.predict("runs/two-classes", "pictures", "predicted"),
            "train()": run,
            "train().trainer": run.trainer,
        }


@pytest.mark.parametrize("call", DOCUMENTED["results"])
def test_a_result_has_its_members(call, results):
    assert missing_from(results[call], kept("results", call)) == []


@pytest.mark.parametrize("command", DOCUMENTED["help"])
def test_a_command_lists_its_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # or a name may be broken at its hyphen
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    shown = capsys.readouterr().out
    # A flag counts only where it heads an entry, since another's description may still speak of it.
    flags = words_of(" ".join(re.findall(r"(?m)^  (-\S+(?: \S+)*)", shown)))
    others = {word for word in words_of(shown) if not word.startswith("-")}
    assert set(kept("help", command)) - flags - others == set()


@pytest.mark.parametrize("command", DOCUMENTED["unlisted"])
def test_a_command_takes_its_unlisted_flags(command, capsys, monkeypatch, tmp_path):
    """Each command lacks its data or its folder, so it stops early. Only a flag that it does not know is named."""
    monkeypatch.chdir(tmp_path)
    flags = kept("unlisted", command)
    assert main([*command.split(), *flags]) == 2
    assert words_of(capsys.readouterr().err) & {flag.partition("=")[0] for flag in flags} == set()
    assert main([*command.split(), *flags, "--unheard-of=1"]) == 2
    assert "--unheard-of" in capsys.readouterr().err


def test_the_changelog_names_all_that_was_removed():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    listed = {f"{key}: {entry}" for name in SECTIONS for key, entries in DOCUMENTED[name].items() for entry in entries}
    assert set(DOCUMENTED["removed"]) <= listed
    for removed in DOCUMENTED["removed"]:
        name = removed.partition(": ")[2].partition("=")[0]
        assert re.search(rf"`[^`\n]*(?<![\w-]){re.escape(name)}(?![\w-])[^`\n]*`", changelog), f"{name} needs its step"
