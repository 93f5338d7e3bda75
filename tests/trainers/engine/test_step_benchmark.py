"""The step benchmark at its small size, with fewer layers still."""

import importlib
from pathlib import Path

import pytest
from torch.nn.modules.module import register_module_forward_hook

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
        monkeypatch.setitem(module.SMALL, name, settings | {"backbone": backbone, "use_cpu": True, "bf16": False})
    return module


def one_step(steps):
    return steps.Plan(small=True, laps=1, steps_per_lap=1, warm_up_laps=0)


@pytest.mark.parametrize("workload", ["daformer-fia", "irm-fia", "fairvlm"])
def test_a_workload_is_timed_beside_a_baseline_that_computes_the_same_loss(steps, workload):
    results = steps.time_workload(one_step(steps), workload, {}, steps.time_path)
    plain, tuned = results["plain"], results["tuned"]
    assert 0 < tuned["data_share"] < 1
    # DAFormer's separate passes have their own dropout and batch norm.
    assert tuned["mean_loss"] == pytest.approx(plain["mean_loss"], rel=0.1 if workload == "daformer-fia" else 1e-4)
    if workload == "irm-fia":
        assert results["tuned without FIA"]["operators"] < tuned["operators"]
    else:  # a CPU fuses none of Swin's attention
        assert tuned["operators"] < plain["operators"]


def test_a_speed_up_is_over_the_plain_path_and_fias_cost_over_the_same_path_without_it(steps):
    def timed(plan, workload, path, changes):
        return {"step_ms": 600 if changes.get("optim") else 200 if "fia" in changes else 240}

    tuned = steps.time_workload(one_step(steps), "irm-fia", {}, timed)["tuned"]
    assert (tuned["speed_up"], tuned["fia_cost"]) == (2.5, 0.2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("overhead", {"trainer_ms": 2, "bare_ms": 2, "ratio": 1}),
        ("counterfactuals", {"three_ms": 8, "none_ms": 2, "ratio": 4}),
    ],
)
def test_a_lap_holds_the_work_of_its_own_kind_of_step_and_no_other(steps, monkeypatch, name, expected):
    """The clock moves a millisecond for each mask that a head draws: one for each of 2 images and each prompt."""
    masks = []

    def count(module, _, output):
        masks.append(len(output) if type(module).__name__.endswith("Head") else 0)

    monkeypatch.setattr(steps, "host_time", lambda: sum(masks) / 1000)
    with register_module_forward_hook(count):
        result = steps.COMPARISONS[name](one_step(steps))
    assert {key: result[key] for key in expected} == expected
