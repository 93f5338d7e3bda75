"""How many random labels a planned one is worth, for the age gap in a real model's predictions.

python benchmarks/planned_labels.py SEGMENTER.csv CLASSIFIER.csv [--domain vidir_modern] [--draws 4000]

Each table is a fully labelled `cases.csv` of `fairdomain evaluate --attributes age`. Every draw hides all labels but
those that it chose, and its error is taken against the gap of all cases. `ppi-python` is compared if it is installed.
"""

import argparse
import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from reports import keep

import fairdomain_hf
from fairdomain_hf.scoring.plan.drawing import draw
from fairdomain_hf.scoring.stats.estimators import Auc, Mean
from fairdomain_hf.scoring.stats.results import Results
from fairdomain_hf.scoring.stats.weighting import Sample

OUTPUT = Path(__file__).parent / "results" / "planned_labels.json"
LABELS = {"dice": 80, "auc": 160}
MULTIPLES = (0.5, 1, 2, 4, 6)


class Cohort:
    def __init__(self, path: Path, domain: str) -> None:
        cases = pd.read_csv(path).query("domain == @domain and age >= 0")
        self.metric = "auc" if "label" in cases else "dice"
        self.guide = cases.filter(regex="^score" if self.metric == "auc" else "^confidence").mean(axis=1).to_numpy()
        self.old = cases["age"].to_numpy() >= 60
        if self.metric == "auc":
            positive = cases.filter(regex="^score").columns[0].partition(":")[2] or "1"
            self.outcome = (cases["label"].astype(str).str.lower() == positive).to_numpy()
        else:
            self.outcome = cases.filter(regex="^dice").mean(axis=1).to_numpy()
        self.unlabelled = pd.DataFrame(
            {"age": cases["age"], "score" if self.metric == "auc" else "confidence": self.guide}
        )
        self.truth = self.gap(self.score)

    def score(self, rows: np.ndarray, weights: np.ndarray | None = None) -> float:
        weights = np.ones(rows.sum()) if weights is None else weights
        if self.metric == "dice":
            return Mean.influences(weights, self.outcome[rows])[0]
        truth = self.outcome[rows, None]
        return Auc.influences(weights, truth, self.guide[rows, None])[0] if 0 < truth.sum() < len(truth) else np.nan

    def gap(self, score: Callable[[np.ndarray], float]) -> float:
        return score(~self.old) - score(self.old)

    def at_random(self, labels: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(self.old)) < labels

    def error(self, estimates: list[float]) -> float:
        return float(np.sqrt(np.nanmean((np.array(estimates) - self.truth) ** 2)))


def planned(cohort: Cohort, labels: int, draws: int) -> tuple[float, float]:
    """The error, and the mean number of positives among the labels."""
    chance = fairdomain_hf.plan(cohort.unlabelled, ["age"], labels=labels).table["label_chance"].to_numpy()
    rng, order = np.random.default_rng(0), np.lexsort((cohort.guide, cohort.old))
    estimates, chosen = [], np.zeros(len(chance), dtype=bool)
    sample = Sample(chosen, chance, cohort.guide)
    for _ in range(draws):
        chosen[order] = draw(chance[order], rng)
        estimates.append(cohort.gap(lambda rows: cohort.score(rows & chosen, sample.of(rows).weights)))
    return cohort.error(estimates), float(chance @ cohort.outcome)


def random(cohort: Cohort, labels: int, draws: int, score: Callable[[np.ndarray, np.ndarray], float]) -> float:
    rng = np.random.default_rng(1)
    chosen = (cohort.at_random(labels, rng) for _ in range(draws))
    return cohort.error([cohort.gap(lambda rows, each=each: score(rows, each)) for each in chosen])


def through_the_audit(cohort: Cohort, labels: int, draws: int) -> dict:
    """The intervals of whole runs of `plan` and `audit`, beside those of as many random labels."""
    column, found = "label" if cohort.metric == "auc" else "dice", []
    for seed in range(draws):
        plan = fairdomain_hf.plan(cohort.unlabelled, ["age"], labels=labels, seed=seed)
        table = plan.table
        table[column] = np.where(table["to_label"], cohort.outcome, np.nan)
        everything = cohort.unlabelled.assign(**{column: cohort.outcome * 1.0})
        tables = {"planned": table, "random": everything[cohort.at_random(labels, np.random.default_rng(seed))]}
        found.append({"foretold_detectable": plan.detectable_gap})
        for name, each in tables.items():
            audit = fairdomain_hf.audit(each, ["age"], resamples=300)
            domain = audit.domains["all"]
            result = Results(audit.settings).of("all", domain, domain.measures[:1])[0].record()
            found[-1][f"{name}_disparity"] = result["verdict"] == "disparity"
            found[-1][f"{name}_detectable"] = result["detectable_gap"]
            if result["gap_interval"]:
                found[-1][f"{name}_coverage"] = (
                    result["gap_interval"][0] <= abs(cohort.truth) <= result["gap_interval"][1]
                )
    return pd.DataFrame(found, dtype=float).mean().round(3).to_dict()


def measure(cohort: Cohort, labels: int, draws: int) -> dict:
    def plain(rows: np.ndarray, chosen: np.ndarray) -> float:
        return cohort.score(rows & chosen)

    def prediction_powered(rows: np.ndarray, chosen: np.ndarray) -> float:
        from ppi_py import ppi_mean_pointestimate

        known = rows & chosen
        return ppi_mean_pointestimate(cohort.outcome[known], cohort.guide[known], cohort.guide[rows & ~chosen]).item()

    errors = [random(cohort, round(labels * multiple), draws, plain) for multiple in MULTIPLES]

    def worth(error: float) -> float:
        """The multiple of random labels with the same error. One over its square is about linear in their number."""
        return round(float(np.interp(error**-2, np.array(errors) ** -2, MULTIPLES)), 2)

    error, positives = planned(cohort, labels, draws)
    found = {"labels": labels, "random_error": errors[1], "planned_error": error, "planned_worth": worth(error)}
    if cohort.metric == "auc":
        return found | {"planned_positives": positives, "random_positives": labels * cohort.outcome.mean()}
    if find_spec("ppi_py"):  # It has means, but no AUC.
        theirs = random(cohort, labels, draws, prediction_powered)
        found |= {"ppi_error": theirs, "ppi_worth": worth(theirs)}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--domain", default="vidir_modern")
    parser.add_argument("--draws", type=int, default=4000)
    options, rows = parser.parse_args(), []
    for cohort in (Cohort(path, options.domain) for path in options.tables):
        about = {"metric": cohort.metric, "cases": len(cohort.old), "gap": cohort.truth}
        labels = LABELS[cohort.metric]
        found = about | measure(cohort, labels, options.draws) | through_the_audit(cohort, labels, options.draws // 40)
        rows.append({key: round(value, 4) if isinstance(value, float) else value for key, value in found.items()})
        print(json.dumps(rows[-1]), flush=True)
    keep({"domain": options.domain, "draws": options.draws, "rows": rows}, OUTPUT)


if __name__ == "__main__":
    main()
