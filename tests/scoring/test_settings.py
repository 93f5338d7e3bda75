"""The flags and Python's keywords are one set of options, and `audit.json` keeps its keys."""

import subprocess
import sys

import pytest

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.cli import main
from fairdomain_hf.scoring import read_audit
from fairdomain_hf.scoring.audit.command import load_audit
from tests.scoring.cohorts import classified, report


@pytest.fixture
def table(tmp_path):
    frame = classified(400).assign(age=range(400), weight=range(400, 0, -1), split=["validation", "test"] * 200)
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    ("threshold", "aim"), [("0.3", None), ("sensitivity=0.9", {"metric": "sensitivity", "value": 0.9})]
)
def test_flags_are_saved_under_the_keys_of_the_format_and_read_back(table, tmp_path, threshold, aim):
    flags = "--attributes age --bins age=200 --bins weight=70,90 --margin 0.1,auc=0.2 --resamples 100"
    words = [*flags.split(), "--threshold", threshold, "--note", "One, two.", "--note", "Three."]
    assert main(["audit", "--skip-missing", str(table), *words, "--output-dir", str(tmp_path / "audit")]) == 0
    saved = read_audit(tmp_path / "audit")
    assert saved["notes"][:2] == ["One, two.", "Three."]
    assert load_audit(tmp_path / "audit").record()["settings"] == saved["settings"]
    used = saved["settings"].pop("threshold")
    assert 0 < used < 0.5 if aim else used == 0.3
    assert saved["settings"] == {
        **{"attributes": ["age"], "bins": {"age": [200], "weight": [70, 90]}, "resamples": 100, "seed": 0},
        **{"margin": 0.1, "margins": {"auc": 0.2}, "scaling": "fairdomain", "require": {}, "thresholds": {}},
        **{name: [] for name in ("values", "lower_is_better", "higher_is_better", "source", "target", "adjust_for")},
        **{"aim": aim, "positive_label": None, "blank_labels": None, "uncertain_labels": None},
    }


def test_plan_names_the_audit_with_its_own_groups(table, capsys):
    assert main(["plan", str(table), "--labels", "90", "--attributes", "Race*age", "--bins", "age=200.5,100"]) == 0
    assert capsys.readouterr().out.endswith("worklist.csv --bins age=100,200.5 --attributes 'race*age'\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "--labels, or"), ({"labels": 0}, "at least 1"), ({"labels": 2.5}, "whole"), ({"gap": 5}, "fractions")],
)
def test_a_plan_needs_a_budget_or_a_gap(table, options, cause):
    with pytest.raises(InputError, match=cause):
        fairdomain_hf.plan(table, **options)


@pytest.mark.parametrize(("within", "patients"), [("site", 60), ("table", 30)])
def test_patients_may_be_numbered_within_a_column(within, patients):
    frame = classified(60).assign(patient_id=[*range(30)] * 2, site=["a"] * 30 + ["b"] * 30)
    assert report(frame, (), ids_within=within)["domains"][0]["n_patients"] == patients
    assert fairdomain_hf.plan(frame, labels=10, ids_within=within).groups["patients"].sum() == patients


def test_help_needs_no_numpy():
    code = """
import contextlib, sys, fairdomain_hf.cli
for command in ("audit", "plan", "compare"):
    with contextlib.suppress(SystemExit):
        fairdomain_hf.cli.main([command, "--help"])
assert "numpy" not in sys.modules
"""
    shown = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert all(flag in shown for flag in ("--lower-is-better", "--spread", "--resamples"))
