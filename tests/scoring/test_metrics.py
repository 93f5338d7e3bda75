"""A metric needs nothing but its entry in the registry."""

import subprocess
import sys
from pathlib import Path

import evaluate
import numpy as np
import pandas as pd
import pytest

import fairdomain_hf
from fairdomain_hf.reports import print_audit, save_audit
from fairdomain_hf.reports.grid.results import GridResults, Layout, Line, figures_of, score_frame, table_metrics
from fairdomain_hf.reports.grid.tables import score_tables
from fairdomain_hf.scoring import score_masks
from fairdomain_hf.scoring.metrics import METRICS, ClassMetric, MaskMetric, Metric
from fairdomain_hf.tasks import TASKS
from tests.scoring.cohorts import pick

SPILL = Metric(
    "spill",
    "Spill",
    "The share of the outline that lies outside the reference.",
    "spills over more",
    MaskMetric(lambda structure: (structure.prediction & ~structure.reference).sum() / (structure.in_prediction or 1)),
    better="lower",
)
BRIER = Metric(
    "brier",
    "Brier score",
    "The mean squared error of the probabilities.",
    "is further from the truth",
    ClassMetric(lambda cases: (cases.score - cases.positive) ** 2, needs="probabilities"),
    better="lower",
)
GROUPS = ["a"] * 40 + ["b"] * 40


def masks():
    """Each outline is 10 pixels long. Those of group a spill by 0 or 1 of them, and those of b by 4 or 5."""
    spills = [0, 1] * 20 + [4, 5] * 20
    references = [(np.arange(12) < 10 - spill)[None].repeat(2, 0) for spill in spills]
    predictions = [(np.arange(12) < 10)[None].repeat(2, 0)] * 80
    scores = [score_masks(*pair, ["background", "organ"]) for pair in zip(references, predictions, strict=True)]
    return pd.DataFrame(scores), {"predictions": predictions, "references": references}


def labels():
    """The probabilities of group a are off by 0.1 or 0.2, and those of b by 0.3 or 0.4."""
    label, error = np.array([0, 0, 1, 1] * 20), np.array([0.1, 0.2] * 20 + [0.3, 0.4] * 20)
    score = np.abs(label - error)
    return pd.DataFrame({"label": label, "score": score}), {"predictions": score, "references": label}


@pytest.mark.parametrize(
    ("metric", "task", "cases", "expected"),
    [(SPILL, "segmentation", masks, (0.05, 0.45)), (BRIER, "classification", labels, (0.025, 0.125))],
    ids=["mask", "classifier"],
)
def test_a_registered_metric_is_everywhere(metric, task, cases, expected, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(METRICS, metric.name, metric)
    table, inputs = cases()
    table = table.assign(race=GROUPS, patient_id=range(80))

    audit = fairdomain_hf.audit(table, "race", resamples=100)
    results = audit.to_dict()["results"]
    result = pick(results, metric=metric.name)
    assert [result["groups"][name]["value"] for name in "ab"] == pytest.approx(expected)
    assert (result["higher_is_better"], result["worst_group"], result["verdict"]) == (False, "b", "disparity")

    # It is a ceiling, since lower is better, and only group b lies above it.
    required = fairdomain_hf.audit(table, "race", resamples=100, require={metric.name: 1.2 * np.mean(expected)})
    missed = pick(required.to_dict()["headline"]["degraded"], kind="floor", metric=metric.name)
    assert missed["group"] == "b"

    print_audit(required, full=True)
    assert f"model's {metric.title}" in " ".join(capsys.readouterr().out.split())
    save_audit(audit, tmp_path)
    assert f"{metric.meaning} Lower is better." in (tmp_path / "report.html").read_text("utf-8")

    assert metric.name in table_metrics(task)
    scores = score_frame([figure | {"row": "Base", "seed": 0} for figure in figures_of(results, "race")])
    layout, line = Layout([metric.name], ["worst"]), Line("Base", "race", "all", "Base", [], 1, 0)
    grid = GridResults("Grid", [], True, ["race"], [0], [layout], [], [line], scores, pd.DataFrame(), [], [])
    (shown,) = score_tables(grid)
    assert (shown.header[-1], shown.sections[0][0][-1]) == (f"Worst-group {metric.title}", f"{expected[1]:.3f}")

    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    for name in ("equity_scaled", "group_disparity"):
        module = evaluate.load(str(Path(__file__).parents[2] / "metrics" / name), keep_in_memory=True)
        found = module.compute(**inputs, groups=GROUPS, metric=metric.name, resamples=100)
        assert (found["overall"], found["worst_group"]) == (pytest.approx(np.mean(expected)), "b")


def test_a_gap_is_told_in_the_metrics_own_words(monkeypatch, capsys):
    monkeypatch.setitem(METRICS, BRIER.name, BRIER)
    print_audit(fairdomain_hf.audit(labels()[0].assign(race=GROUPS), "race", resamples=100))
    assert "is further from the truth for race “b” than for “a”" in " ".join(capsys.readouterr().out.split())


def test_each_task_is_judged_by_its_one_primary_metric():
    for task in TASKS.values():
        assert [name for name, metric in METRICS.items() if metric.is_primary and task in metric.tasks] == [task.metric]


def test_the_registry_is_light_to_import():
    code = "import sys, fairdomain_hf.scoring.metrics; sys.exit('pandas' in sys.modules or 'PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
