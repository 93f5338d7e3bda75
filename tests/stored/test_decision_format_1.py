"""A stored decision rule decides as it did, and an audit that was made under it gives what it gave."""

import json
from pathlib import Path

import pandas as pd
import pytest

from fairdomain_hf import DecisionRule
from fairdomain_hf.scoring.audit.command import load_audit

STORED = Path(__file__).parents[1] / "fixtures" / "decision-format-1"


def test_the_rule_gives_the_thresholds_and_probabilities_that_it_gave():
    cases = pd.read_csv(STORED / "cases.csv", encoding="utf-8-sig")
    scores, rule = cases[["score"]].assign(age=[45, 70] * 40), DecisionRule.load(STORED)
    assert cases["threshold:1"].nunique() == 2
    assert rule.decide(scores).equals((cases["score"] >= cases["threshold:1"]).rename("1"))
    assert rule.probabilities(scores).tolist() == pytest.approx(cases["probability:1"].tolist())
    assert rule.lasting_goals == {"sensitivity": 0.9}


def test_the_audit_gives_the_scores_that_it_gave():
    saved, found = json.loads((STORED / "audit.json").read_text("utf-8")), load_audit(STORED).to_dict()
    before, now = ({each["metric"]: each["overall"] for each in audit["results"]} for audit in (saved, found))
    assert saved["format_version"] == 3 and before["calibration_bias"] is not None
    assert {metric: now[metric] for metric in before} == pytest.approx(before)
