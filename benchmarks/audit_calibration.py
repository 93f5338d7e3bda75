"""False alarms, coverage and power of `fairdomain_hf.audit`, on simulated cohorts whose true scores are known.

python benchmarks/audit_calibration.py [gaps] [headlines] [--cohorts 1000] [--only rare]

`gaps` measures the test between groups, and `headlines` the verdict `degraded`, the floors and the warnings.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from headline_cohorts import COHORTS, Cohort
from reports import keep
from scipy import special, stats

import fairdomain_hf
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.domains import Domain
from fairdomain_hf.scoring.stats.measures import Measure, measures_of
from fairdomain_hf.scoring.stats.results import Result, Results

RESULTS = Path(__file__).parent / "results"
HEADLINE_RESAMPLES = 200
TRUE_SCORE = {"auc": 0.80, "dice": 0.85, "sensitivity": 0.85, "specificity": 0.95, "calibration_bias": 0.0}
GROUPS = np.array(["smallest", "middle", "largest"])


@dataclass(frozen=True)
class Scenario:
    name: str
    metrics: tuple[str, ...] = ("auc", "dice")
    shares: tuple[float, float, float] = (0.09, 0.15, 0.76)
    spread: float = 1  # of the smallest group, relative to the others
    images: int = 1  # of each patient, correlated at 0.8
    failures: float = 0  # the share of patients with a Dice of 0
    gap: float = 0  # how far the smallest group lies below the others
    cases: int = 2000
    prevalence: float = 0.3
    positives: int | None = None  # exactly this many in the smallest group


SMALL_GROUP = (0.04, 0.15, 0.81)
HALVES = (0.5, 0, 0.5)
RATES = ("sensitivity", "specificity")
SCENARIOS = [
    Scenario("fair"),
    Scenario("fair, all three", shares=SMALL_GROUP, spread=2.5, images=2),
    Scenario("gap 0.10", gap=0.10),
    Scenario("gap 0.05", gap=0.05),
    Scenario("fair, 4% group, two images, 4% failures", ("dice",), SMALL_GROUP, images=2, failures=0.04),
    Scenario("fair, 4% group", shares=SMALL_GROUP),
    Scenario("fair, unequal spread", spread=2.5),
    Scenario("fair, two images a patient", images=2),
    Scenario("fair, rare: 1 positive", ("auc",), cases=400, positives=1),
    Scenario("fair, rare: 6 positives", ("auc",), cases=400, positives=6),
    Scenario("fair, rare: 10 positives", ("auc",), cases=400, positives=10),
    Scenario("fair, rare: 5% positive", ("auc",), (0.25, 0.25, 0.5), cases=800, prevalence=0.05),
    Scenario("fair, 1,000 cases", RATES, cases=1000),
    Scenario("fair, 1,000 cases, two images a patient", RATES, (0.2, 0.2, 0.6), images=2, cases=1000),
    Scenario("fair, 400 cases", ("calibration_bias",), HALVES, cases=400),
    Scenario("scores 0.10 too high, 400 cases", ("calibration_bias",), HALVES, gap=0.10, cases=400),
    Scenario("scores 0.10 too high, 800 cases", ("calibration_bias",), HALVES, gap=0.10, cases=800),
]


def true_scores(metric: str, scenario: Scenario) -> np.ndarray:
    return TRUE_SCORE[metric] + np.array([scenario.gap, 0, 0]) * (1 if metric == "calibration_bias" else -1)


def simulate(metric: str, scenario: Scenario, rng: np.random.Generator) -> pd.DataFrame:
    n_patients = scenario.cases // scenario.images
    patient = np.repeat(np.arange(n_patients), scenario.images)
    group = rng.choice(3, n_patients, p=scenario.shares)[patient]
    noise = np.sqrt(0.8) * rng.normal(size=n_patients)[patient] + np.sqrt(0.2) * rng.normal(size=len(patient))
    true = true_scores(metric, scenario)[group]
    spread = np.where(group == 0, scenario.spread, 1)
    frame = pd.DataFrame({"patient_id": patient, "group": GROUPS[group]})
    if metric == "dice":
        # Beta scores with a standard deviation of 0.08 times the spread, skewed as Dice is.
        mean = true / (1 - scenario.failures)
        concentration = mean * (1 - mean) / (0.08 * spread) ** 2 - 1
        dice = stats.beta.ppf(stats.norm.cdf(noise), mean * concentration, (1 - mean) * concentration)
        return frame.assign(dice=dice * (rng.random(n_patients) >= scenario.failures)[patient])
    if metric == "calibration_bias":
        risk = 0.9 * special.expit(1.6 * noise - 1)
        return frame.assign(label=(rng.random(len(risk)) < risk).astype(int), score=risk + true)
    label = (rng.random(n_patients) < scenario.prevalence)[patient]
    if scenario.positives:
        label[group == 0] = np.arange((group == 0).sum()) < scenario.positives
    if metric == "auc":
        # Binormal scores: positives have the wider spread, and the shift that gives the true AUC.
        shift = special.ndtri(true) * np.hypot(1, spread)
        return frame.assign(label=label.astype(int), score=np.where(label, shift + spread * noise, noise))
    return frame.assign(label=label.astype(int), score=special.expit((2 * label - 1) * (special.ndtri(true) + noise)))


def lean_result(frame: pd.DataFrame, measure: Measure, settings: AuditSettings) -> Result:
    """The audit's result for one measure by `group`, without its checks of the table and its other measures."""
    codes, names = pd.factorize(frame["group"], sort=True)
    groups = {("group", measure): {name: codes == code for code, name in enumerate(names)}}
    domain = Domain(frame, frame["patient_id"], [measure], measure.labelled, frame, {}, regrouped=groups)
    return Results(settings).of("all", domain, [measure])[0]


def public_result(frame: pd.DataFrame, metric: str, **options: object) -> dict:
    with_ids = frame.assign(patient_id=frame["patient_id"].map("{:06}".format))  # they sort as text
    found = fairdomain_hf.audit(with_ids, ["group"], **options).to_dict(withhold=False)
    return next(result for result in found["results"] if result["metric"] == metric)


def outcome(result: dict, truth: dict[str, float]) -> dict:
    """What one cohort adds to the rates. Coverage is that of the intervals of the groups that were tested."""
    tested = {name: group["interval"] for name, group in result["groups"].items() if group["tested"]}
    found = {"disparity": result["verdict"] == "disparity", "all_tested": len(tested) == len(result["groups"])}
    if result["gap_interval"]:
        gap = np.ptp([truth[name] for name in tested])
        found["gap_coverage"] = result["gap_interval"][0] <= gap + 1e-12 and gap <= result["gap_interval"][1]
    return found | {f"coverage_{name}": low <= truth[name] <= high for name, (low, high) in tested.items()}


def rates(rows: list[dict]) -> dict:
    return pd.DataFrame(rows, dtype=float).mean().dropna().round(4).to_dict()


def measure(metric: str, scenario: Scenario, cohorts: int) -> dict:
    truth, rows = dict(zip(GROUPS, true_scores(metric, scenario), strict=True)), []
    for seed in range(cohorts):
        frame = simulate(metric, scenario, np.random.default_rng([seed, *scenario.name.encode()]))
        settings = AuditSettings(["group"], seed=seed)
        measures = measures_of(frame, settings, Classification.of(frame, settings))
        result = lean_result(frame, next(each for each in measures if each.metric == metric), settings).record()
        if seed % 500 == 0:
            public = public_result(frame, metric, seed=seed)
            assert all(result[key] == public[key] for key in ("groups", "gap_interval", "verdict", "equity_scaled"))
        figures = {key: result[key] for key in ("detectable_gap", "overall", "equity_scaled", "equity_scaled_if_fair")}
        rows.append(outcome(result, truth) | {"within_margin": result["verdict"] == "within_margin"} | figures)
    described = {key: value for key, value in asdict(scenario).items() if key != "metrics"}
    return {"metric": metric, **described, **rates(rows)}


def headline_outcome(headline: dict) -> dict[str, bool]:
    """All that one audit said: its verdict, each kind of finding, and each floor's outcome."""
    said = {each["kind"] for each in headline["degraded"] + headline["warnings"]}
    said |= {each.removeprefix("possible_") + "_or_possible" for each in said}
    said |= {each["outcome"] for each in headline["requirements"]}
    verdicts = {
        "degraded": headline["degraded"],
        "disparity": headline["n_disparities"],
        "warned": headline["warnings"],
    }
    said |= {name for name, found in verdicts.items() if found}
    return dict.fromkeys(said, True) | {"accused": any(verdicts.values())}


def measure_headlines(kind: str, cohort: Cohort, cohorts: int) -> dict:
    rows, start = [], time.process_time()
    for seed in range(cohorts // 3 if kind == "faulty" else cohorts):  # power needs less precision
        frame = cohort.draw(np.random.default_rng([seed, *cohort.name.encode()]))
        options = {"attributes": "group" if "group" in frame else None, **cohort.options}
        found = fairdomain_hf.audit(frame, resamples=HEADLINE_RESAMPLES, seed=seed, **options)
        rows.append(headline_outcome(found.to_dict(withhold=False)["headline"]))
    shares = pd.DataFrame(rows, dtype=float).fillna(0).mean().round(4).sort_index().to_dict()
    cost = {"resamples": HEADLINE_RESAMPLES, "cpu_seconds": round(time.process_time() - start, 1)}
    return {"name": cohort.name, "kind": kind, "finding": cohort.finding, **cost, "rates": shares}


def redo(
    path: Path, rows: dict[tuple[str, str], Callable[[int], dict]], key: str, cohorts: int, only: list[str]
) -> None:
    """Measure the rows that `only` names, and keep the others if they had as many cohorts."""
    kept = json.loads(path.read_text()) if path.exists() else {}
    found = {(row["name"], row[key]): row for row in kept.get("scenarios", []) if kept["cohorts"] == cohorts}
    for (name, kind), measured in rows.items():
        if any(word in f"{kind} {name}" for word in only):
            found[name, kind] = measured(cohorts)
            print(json.dumps(found[name, kind]), flush=True)
            keep({"cohorts": cohorts, "scenarios": [found[each] for each in rows if each in found]}, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="gaps, headlines, or by default both")
    parser.add_argument("--cohorts", type=int, help="of each row (default: 1000 for gaps, and 300 for headlines)")
    parser.add_argument("--only", nargs="+", default=[""], help="redo only the rows whose metric or name holds a word")
    options = parser.parse_args()
    if set(options.parts) - {"gaps", "headlines"}:
        parser.error("the parts are gaps and headlines")
    if "gaps" in options.parts or not options.parts:
        rows = {(each.name, metric): partial(measure, metric, each) for each in SCENARIOS for metric in each.metrics}
        redo(RESULTS / "audit_calibration.json", rows, "metric", options.cohorts or 1000, options.only)
    if "headlines" in options.parts or not options.parts:
        rows = {(each.name, kind): partial(measure_headlines, kind, each) for kind in COHORTS for each in COHORTS[kind]}
        redo(RESULTS / "headline_rates.json", rows, "kind", options.cohorts or 300, options.only)


if __name__ == "__main__":
    main()
