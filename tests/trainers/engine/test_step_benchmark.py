"""The step benchmark at its small size, with fewer layers still."""

import importlib
from pathlib import Path

import pytest

pytest.importorskip("resource")
SHALLOW = {"daformer-fia": [1, 1, 1, 1], "irm-fia": [1, 1, 1, 1]}


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    module = importlib.import_module("steps")
    monkeypatch.setattr(module, "ON_GPU", False)
    for name, settings in module.SMALL.items():
        backbone = settings["backbone"] | ({"depths": SHALLOW[name]} if name in SHALLOW else {})
        if "vision_config" in backbone:
            backbone["vision_config"] = backbone["vision_config"] | {"num_hidden_layers": 2, "global_attn_indexes": [1]}
        monkeypatch.setitem(module.SMALL, name, settings | {"backbone": backbone, "use_cpu": True})
    return module


def one_step(steps):
    return steps.Plan(small=True, laps=1, steps_per_lap=1, warm_up_laps=0)


@pytest.mark.parametrize("workload", ["daformer-fia", "irm-fia", "fairvlm"])
def test_a_workload_is_timed_beside_a_baseline_that_computes_the_same_loss(steps, workload):
    results = steps.time_workload(one_step(steps), workload, {}, steps.time_path)
    plain, tuned = results["plain"], results["tuned"]
    assert tuned["speed_up"] == pytest.approx(plain["step_ms"] / tuned["step_ms"], abs=0.01)
    assert 0 < tuned["data_share"] < 1
    assert tuned["operators"] < plain["operators"]
    # DAFormer's separate passes have their own dropout and batch norm.
    assert tuned["mean_loss"] == pytest.approx(plain["mean_loss"], rel=0.1 if workload == "daformer-fia" else 1e-4)
    if workload == "irm-fia":
        assert results["tuned without FIA"]["operators"] < tuned["operators"]
        assert "fia_cost" in tuned


@pytest.mark.parametrize(("name", "kinds"), [("overhead", ("trainer", "bare")), ("counterfactuals", ("three", "none"))])
def test_a_comparison_gives_the_ratio_of_its_two_kinds_of_step(steps, name, kinds):
    result = steps.COMPARISONS[name](one_step(steps))
    assert result["ratio"] == pytest.approx(result[f"{kinds[0]}_ms"] / result[f"{kinds[1]}_ms"], rel=0.05)
