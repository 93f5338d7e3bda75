import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from fairdomain_hf.trainers import METHODS
from tests.training.tiny import differing


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(
        [*launch, *rendezvous, "-m", "tests.training.on_two_processes", folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_both_ranks_end_in_the_same_state(folder, method):
    assert differing(*(torch.load(folder / f"{method}-rank{rank}.pt") for rank in (0, 1))) == []


def test_the_ranks_draw_different_rows(folder):
    first, second = (torch.load(folder / f"rows-rank{rank}.pt") for rank in (0, 1))
    assert not torch.equal(first, second)


def test_two_processes_resume_to_the_same_weights(folder):
    assert differing(torch.load(folder / "daformer-rank1.pt"), torch.load(folder / "resumed-rank1.pt")) == []


def test_an_odd_number_of_cases_is_counted_once_each(folder):
    cases = pd.read_csv(folder / "daformer" / "audit" / "cases.csv")
    assert cases["file_name"].is_unique
    expected = cases[["dice:rim", "dice:cup"]][:5].to_numpy().mean()
    assert torch.load(folder / "score.pt")["eval_score"] == pytest.approx(expected, abs=1e-4)
