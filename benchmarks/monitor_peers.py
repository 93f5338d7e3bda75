"""MAPIE and NannyML on the streams of `monitoring.py`, with the same seeds.

    python benchmarks/monitor_peers.py DATA benchmarks/results/monitor_peers.json

Run it in an environment of its own, after `pip install mapie nannyml statsmodels`, since NannyML needs older libraries.
"""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

import monitor_streams as streams
import numpy as np
import pandas as pd

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # or NannyML reports each call to its makers

import nannyml
from mapie.exchangeability_testing import RiskMonitoring

DRAWS = 21


def whole_weeks(rows_a_day: int) -> nannyml.Chunker:
    """A last week of a single day would alarm by chance alone."""
    return nannyml.SizeBasedChunker(7 * rows_a_day, incomplete="drop")


def drift_alarms(accepted: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """NannyML's default test of the scores, each week. The patients so far, at each alarm."""
    drift = nannyml.UnivariateDriftCalculator(column_names=["score"], chunker=whole_weeks(4 * streams.A_DAY))
    found = drift.fit(accepted[["score"]]).calculate(table[["score"]]).filter(period="analysis").to_df()
    ends = found["chunk", "chunk", "end_index"][found["score", "jensen_shannon", "alert"]]
    return table["patient_id"].to_numpy()[ends] + 1


def accuracy_alarms(accepted: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """NannyML's default limits for the accuracy, each week. The labels so far, at each fall below them."""
    accuracy = nannyml.PerformanceCalculator(
        metrics=["accuracy"],
        y_true="label",
        y_pred="called",
        y_pred_proba="score",
        problem_type="classification_binary",
        chunker=whole_weeks(streams.LABELS_A_DAY),
    )
    accepted, table = (each.assign(called=(each["score"] >= 0.5).astype(int)) for each in (accepted, table))
    found = accuracy.fit(accepted).calculate(table).filter(period="analysis").to_df()
    fell = found["accuracy", "alert"] & (found["accuracy", "value"] < 0.9)
    return found["chunk", "end_index"][fell].to_numpy() + 1


def risk_alarms(_: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """MAPIE's lower bound of the error rate, after each label, against a limit of 15%."""
    risk = RiskMonitoring(risk="accuracy", threshold=0.15, warn=False)
    risk.update(table["label"].to_numpy(), (table["score"] >= 0.5).to_numpy(int))
    return np.flatnonzero(risk.online_risk_lower_bound_sequence_history > 0.15) + 1


def until(alarms: np.ndarray, change_at: int) -> float:
    return float(min(alarms[alarms > change_at], default=np.inf) - change_at)


def main(data: str, output: str) -> None:
    scanners, seeds = streams.read_scanners(Path(data)), range(DRAWS)
    healthy = [len(drift_alarms(*streams.healthy_year(scanners, seed))) > 0 for seed in seeds]
    report: dict = {"versions": {name: version(name) for name in ("mapie", "nannyml")}, "labels": {}}
    report["healthy"] = {"years": DRAWS, "alarmed": sum(healthy)}
    report["changes"] = {
        name: streams.summary(
            [until(drift_alarms(*streams.changed_year(scanners, name, seed)), streams.CHANGE_AT) for seed in seeds]
        )
        for name in streams.CHANGES
    }
    for name, alarms in (("nannyml", accuracy_alarms), ("mapie", risk_alarms)):
        counts = [until(alarms(*streams.labelled_year(seed, 0.3)), streams.HEALTHY_LABELS) for seed in seeds]
        alarmed = sum(len(alarms(*streams.labelled_year(seed, 0.1))) > 0 for seed in seeds)
        report["labels"][name] = streams.summary(counts) | {"years": DRAWS, "alarmed": alarmed}
    Path(output).write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
