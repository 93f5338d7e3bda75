"""False alarms, coverage and power of `fairdomain_hf.audit`, on simulated cohorts whose true scores are known.

python benchmarks/audit_calibration.py [--cohorts 1000]
"""

import argparse
import json
import time
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import fairdomain_hf
from fairdomain_hf.scoring.measures import Classification, measures_of
from fairdomain_hf.scoring.results import Result, group_rows, score_parts
from fairdomain_hf.scoring.settings import Settings

OUTPUT = Path(__file__).parent / "results" / "audit_calibration.json"
TRUE_SCORE = {"auc": 0.80, "dice": 0.85}
GROUPS = np.array(["smallest", "middle", "largest"])


@dataclass(frozen=True)
class Scenario:
    name: str
    shares: tuple[float, float, float] = (0.09, 0.15, 0.76)
    spread: float = 1  # of the smallest group, relative to the others
    images: int = 1  # of each patient, correlated at 0.8
    failures: float = 0  # the share of patients with a Dice of 0
    gap: float = 0  # how far the smallest group lies below the others
    cases: int = 2000


SMALL_GROUP = (0.04, 0.15, 0.81)
SCENARIOS = [
    Scenario("fair"),
    Scenario("fair, all three", SMALL_GROUP, spread=2.5, images=2),
    Scenario("gap 0.10", gap=0.10),
    Scenario("gap 0.05", gap=0.05),
    Scenario("fair, 4% group, two images, 4% failures", SMALL_GROUP, images=2, failures=0.04),
    Scenario("fair, 4% group", SMALL_GROUP),
    Scenario("fair, unequal spread", spread=2.5),
    Scenario("fair, two images a patient", images=2),
]


def simulate(metric: str, scenario: Scenario, rng: np.random.Generator) -> pd.DataFrame:
    n_patients = scenario.cases // scenario.images
    patient = np.repeat(np.arange(n_patients), scenario.images)
    group = rng.choice(3, n_patients, p=scenario.shares)[patient]
    noise = np.sqrt(0.8) * rng.normal(size=n_patients)[patient] + np.sqrt(0.2) * rng.normal(size=len(patient))
    true = TRUE_SCORE[metric] - scenario.gap * (group == 0)
    spread = np.where(group == 0, scenario.spread, 1)
    frame = pd.DataFrame({"patient_id": patient, "group": GROUPS[group]})
    if metric == "auc":
        # Binormal scores: positives have the wider spread, and the shift that gives the true AUC.
        label = (rng.random(n_patients) < 0.3)[patient]
        shift = stats.norm.ppf(true) * np.hypot(1, spread)
        return frame.assign(label=label.astype(int), score=np.where(label, shift + spread * noise, noise))
    # Beta scores with a standard deviation of 0.08 times the spread, skewed as Dice is.
    mean = true / (1 - scenario.failures)
    concentration = mean * (1 - mean) / (0.08 * spread) ** 2 - 1
    dice = stats.beta.ppf(stats.norm.cdf(noise), mean * concentration, (1 - mean) * concentration)
    return frame.assign(dice=dice * (rng.random(n_patients) >= scenario.failures)[patient])


def audit_groups(frame: pd.DataFrame, seed: int) -> dict:
    """`audit` at half the cost: without the table checks, and with few resamples for the overall score's interval."""
    settings, patients = Settings(seed=seed), frame["patient_id"].to_numpy()
    everyone = np.ones(len(frame), dtype=bool)
    (scored,) = measures_of(frame, settings, Classification.of(frame, settings))
    overall = score_parts([scored], {"all": everyone}, patients, replace(settings, resamples=100))[scored]["all"]
    groups = score_parts([scored], group_rows(frame, "group", settings), patients, settings, {scored: overall.scale})
    return Result("all", "group", scored, overall, groups[scored], settings).record(withhold=True)


def measure(metric: str, scenario: Scenario, cohorts: int) -> dict:
    truth = dict(zip(GROUPS, TRUE_SCORE[metric] - np.array([scenario.gap, 0, 0]), strict=True))
    rows = []
    for seed in range(cohorts):
        frame = simulate(metric, scenario, np.random.default_rng([seed, *scenario.name.encode()]))
        result = audit_groups(frame, seed)
        if seed % 100 == 0:
            with_ids = frame.assign(patient_id=frame["patient_id"].map("{:06}".format))  # they sort as text
            (public,) = fairdomain_hf.audit(with_ids, ["group"], seed=seed).to_dict()["results"]
            assert all(result[key] == public[key] for key in ("groups", "gap_interval", "verdict", "equity_scaled"))
        intervals = {name: group["interval"] for name, group in result["groups"].items()}
        rows.append(
            {
                "disparity": result["verdict"] == "disparity",
                "within_margin": result["verdict"] == "within_margin",
                "gap_coverage": result["gap_interval"][0] <= scenario.gap <= result["gap_interval"][1],
                **{f"coverage_{name}": low <= truth[name] <= high for name, (low, high) in intervals.items()},
                **{key: result[key] for key in ("detectable_gap", "overall", "equity_scaled", "equity_scaled_if_fair")},
            }
        )
    return {"metric": metric, **asdict(scenario), **pd.DataFrame(rows).mean().round(4).to_dict()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000)
    cohorts = parser.parse_args().cohorts
    rows = []
    for scenario, metric in product(SCENARIOS, TRUE_SCORE):
        if metric == "dice" or not scenario.failures:
            rows.append(measure(metric, scenario, cohorts))
            print(json.dumps(rows[-1]), flush=True)
            summary = {"cohorts": cohorts, "cpu_seconds": round(time.process_time()), "scenarios": rows}
            OUTPUT.write_text(json.dumps(summary, indent=1) + "\n")


if __name__ == "__main__":
    main()
