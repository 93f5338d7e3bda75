"""False alarms and coverage of an audit from a few planned labels a group, on simulated cohorts of 2,000 cases.

python benchmarks/few_labels.py [--cohorts 1000]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from audit_calibration import GROUPS, lean_result, outcome, public_result, rates
from reports import keep
from scipy import special

from fairdomain_hf.scoring.plan.drawing import chances_for, doubt, draw, leverage, likely_positive
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.estimators import Auc, Mean
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.weighting import Sample

OUTPUT = Path(__file__).parent / "results" / "few_labels.json"
CASES, SHARES = 2000, (0.15, 0.25, 0.6)
LABELS = {"dice": 25, "auc": 25, "sensitivity": 60, "specificity": 60}  # a group. A rate is tested on 20 of one class
CONFIDENCES = [("good", 0.0), ("useless", 0.0), ("misleading", 0.0), ("misleading", 0.1)]
SCENARIOS = [
    *((metric, *each) for metric in ("dice", "auc") for each in CONFIDENCES),
    *((metric, "good", 0.0) for metric in ("sensitivity", "specificity")),
]


def segmented(group: np.ndarray, kind: str, gap: float, rng: np.random.Generator) -> tuple[dict, np.ndarray]:
    """As on real skin lesions: Dice is 0.85 with a long tail, and follows a flattering confidence with r = 0.67."""
    expected = rng.beta(5.95, 1.05, CASES) * np.where(group == 0, 1 - gap / 0.85, 1)
    dice = rng.beta(6 * expected + 1e-9, 6 * (1 - expected) + 1e-9)
    confidence = 1 - 0.8 * (1 - expected)
    if kind == "useless":
        confidence = rng.permutation(confidence)
    if kind == "misleading":  # It flatters the smallest group, and misses a third of that group's bad cases altogether.
        flattered = np.where(rng.random(CASES) < 1 / 3, rng.permutation(confidence), confidence)
        confidence = np.where(group == 0, 1 - 0.4 * (1 - flattered), confidence)
    return {"dice": dice, "confidence": confidence}, 0.85 - np.array([gap, 0, 0])


def classified(group: np.ndarray, kind: str, gap: float, rng: np.random.Generator) -> tuple[dict, np.ndarray]:
    """A classifier's confidence is its score: of AUC 0.85, of AUC 0.5, or far too sure in the smallest group."""
    truth = (0.5 if kind == "useless" else 0.85) - np.array([gap, 0, 0])
    label = rng.random(CASES) < 0.3
    logit = 1.5 * (rng.normal(size=CASES) + np.sqrt(2) * special.ndtri(truth[group]) * (label - 0.5)) - 0.85
    return {
        "label": 1.0 * label,
        "score": special.expit(logit * np.where((group == 0) & (kind == "misleading"), 3, 1)),
    }, truth


def cohort(metric: str, kind: str, gap: float, seed: int) -> dict:
    rng = np.random.default_rng([seed, round(100 * gap), *kind.encode()])
    group = rng.choice(3, CASES, p=SHARES)
    columns, truth = (segmented if metric == "dice" else classified)(group, kind, gap, rng)
    (name, outcomes), (_, guide) = columns.items()
    priority = doubt(guide) if metric == "dice" else leverage(likely_positive(guide, group)[:, None])
    chance, order = chances_for(3 * LABELS[metric], np.ones(CASES), priority, [group]), np.lexsort((guide, group))
    chosen = np.zeros(CASES, dtype=bool)
    chosen[order] = draw(chance[order], rng)
    frame = pd.DataFrame({"patient_id": range(CASES), "group": GROUPS[group], **columns, "label_chance": chance})
    frame[name] = np.where(chosen, outcomes, np.nan)
    sample = Sample(chosen, chance, guide)
    if metric == "dice":
        measure = Measure(metric, None, Mean, (outcomes,), chosen, bounds=None, sample=sample)
    elif metric == "auc":
        measure = Measure(metric, None, Auc, (outcomes[:, None] == 1, guide[:, None]), chosen, sample=sample)
    else:
        sign, right = 1 if metric == "sensitivity" else -1, 1.0 * ((guide >= 0.5) == outcomes)
        measure = Measure(metric, None, Mean, (right,), chosen & (2 * outcomes - 1 == sign), sample=sample)
        truth = special.ndtr(special.ndtri(truth) / np.sqrt(2) - sign * 0.85 / 1.5)
    result = lean_result(frame, measure, AuditSettings(["group"], seed=seed)).record()
    if seed % 500 == 0:
        assert result["gap_interval"] == public_result(frame, metric, seed=seed)["gap_interval"]
    smallest = result["groups"]["smallest"]["value"]
    bias = {} if smallest is None else {"bias_smallest": smallest - truth[0]}
    return outcome(result, dict(zip(GROUPS, truth, strict=True))) | bias | {"detectable_gap": result["detectable_gap"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000)
    cohorts, rows = parser.parse_args().cohorts, []
    for metric, kind, gap in SCENARIOS:
        found = rates([cohort(metric, kind, gap, seed) for seed in range(cohorts)])
        rows.append({"metric": metric, "labels": LABELS[metric], "confidence": kind, "gap": gap, **found})
        print(json.dumps(rows[-1]), flush=True)
    keep({"cohorts": cohorts, "scenarios": rows}, OUTPUT)


if __name__ == "__main__":
    main()
