import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.trainers.engine.on_two_processes import ODD_AUDIT, RUNS, joined_runs
from tests.trainers.lineup import saved_backbone
from tests.trainers.tiny import SAM, differing, prepared, state_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    saved_backbone(folder / "sam", SAM)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(
        [*launch, *rendezvous, "-m", "tests.trainers.engine.on_two_processes", folder],
        cwd=Path(__file__).parents[3],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("method", RUNS)
def test_both_ranks_draw_their_own_rows_and_end_in_the_same_state(ranks, method):
    first, second = ranks
    assert not torch.equal(first[f"{method} rows"], second[f"{method} rows"])
    assert {name.split(".")[1] for name in first[method] if "." in name} >= RUNS[method].keys() & {"fia", "dafn"}
    assert differing(first[method], second[method]) == []


@pytest.mark.parametrize("method", RUNS)
def test_in_those_runs_a_rank_lacked_a_group_that_the_other_had(ranks, method):
    assert ranks[0][f"{method} groups"] != ranks[1][f"{method} groups"]


def test_lora_stays_the_same_when_only_one_rank_has_counterfactuals(ranks):
    assert [rank["lora terms"]["cpr_loss"] > 0 for rank in ranks] == [False, True]
    assert any("lora_B" in name and weight.any() for name, weight in ranks[0]["lora"].items())
    assert differing(ranks[0]["lora"], ranks[1]["lora"]) == []


@pytest.mark.parametrize("name", joined_runs(4))
def test_two_ranks_take_the_steps_of_one_process_on_the_joined_batch(ranks, tmp_path, name):
    """Under plain SGD, how far a weight has moved is the sum of its gradients."""
    trainer = prepared(tmp_path, **joined_runs(4)[name]).trainer
    start = state_of(trainer.model)
    trainer.train()
    alone, shared = (
        {name: tensor.float() - start[name].float() for name, tensor in state.items()}
        for state in (state_of(trainer.model), ranks[1][f"half {name}"])
    )
    torch.testing.assert_close(shared, alone, rtol=1e-3, atol=2e-5)


def test_two_processes_resume_to_the_same_weights(ranks):
    weights = [name for name in differing(ranks[1]["daformer"], ranks[1]["resumed"]) if "running_" not in name]
    assert weights == []
    # Saving averages batch norm's running statistics early, which changes only their rounding.
    torch.testing.assert_close(ranks[1]["daformer"], ranks[1]["resumed"])


def test_a_fault_on_one_rank_stops_both_with_its_cause(ranks):
    assert all("No space left" in rank["disk"] and "step 1, the source loss" in rank["loss"] for rank in ranks)


def test_an_odd_number_of_cases_gives_the_audit_of_one_process(folder, ranks, tmp_path):
    run = prepared(tmp_path, **ODD_AUDIT)
    run.folder, run.roles.audited = folder / "alone", run.roles.audited.select(range(7))
    run.write_audit()
    alone, shared = (folder / name / "audit" for name in ("alone", "audited"))
    cases = pd.read_csv(shared / "cases.csv")
    assert len(cases) == 7
    pd.testing.assert_frame_equal(cases, pd.read_csv(alone / "cases.csv"))
    first, second = (json.loads((each / "audit.json").read_text()) | {"subject": None} for each in (shared, alone))
    assert first == second
    expected = cases[["dice:rim", "dice:cup"]].to_numpy().mean()
    assert [rank["score"] for rank in ranks] == pytest.approx([expected] * 2, abs=1e-4)
