"""How well `calibrate` carries a goal to a new scanner, on real scores, beside simpler ways.

    python benchmarks/thresholds.py DATA --output benchmarks/results/thresholds.json

DATA holds `scanner_scores` and `chexnet_predictions`. A draw takes 2,000 cases of the new scanner, and `plan` chooses
which get labels. The shortfall is what is missing from the goal, plus what the other rate lacks of that at the best
threshold, both on all of that scanner's cases.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from reports import keep

import fairdomain_hf

CASES = 2000
FINDINGS = ("infiltration", "effusion", "atelectasis", "nodule", "mass", "pneumothorax")
# The priors of `calibrate` were set with the first of these in view, and the width of its intervals with both.
STUDIES = {
    "sensitivity": (
        "sensitivity",
        0.9,
        {"mammography": "A", "histopathology": "seen_hospitals"},
        (1, 0.4),
        (0, 40, 160),
    ),
    "specificity": ("specificity", 0.95, {"mammography": "C", "histopathology": "new_hospital_1"}, (1,), (0, 40)),
}


def rates(cases: pd.DataFrame, threshold: float) -> dict[str, float]:
    called, sick = cases["score"] >= threshold, cases["label"] == 1
    return {"sensitivity": called[sick].mean(), "specificity": 1 - called[~sick].mean()}


def plain_threshold(cases: pd.DataFrame, metric: str, goal: float) -> float | None:
    scores = cases["score"][cases["label"] == (metric == "sensitivity")]
    if scores.empty:
        return None
    if metric == "sensitivity":
        return scores.quantile(1 - goal, "lower")
    return np.nextafter(scores.quantile(goal, "higher"), np.inf)


def shortfall(cases: pd.DataFrame, threshold: float, metric: str, goal: float) -> float:
    wanted = rates(cases, plain_threshold(cases, metric, goal)) | {metric: goal}
    return sum(max(0, wanted[name] - value) for name, value in rates(cases, threshold).items())


def drawn(cases: pd.DataFrame, prevalence: float, rng: np.random.Generator) -> pd.DataFrame:
    """Whole patients, with this factor on the share that is sick."""
    sick = cases.groupby("patient_id")["label"].max() == 1
    count = round(CASES * len(sick) / len(cases))
    of_sick = rng.binomial(count, prevalence * sick.mean())
    chosen = [rng.permutation(sick.index[sick == kind])[:size] for kind, size in ((1, of_sick), (0, count - of_sick))]
    return cases[cases["patient_id"].isin(np.concatenate(chosen))].reset_index(drop=True)


def one_draw(
    old: pd.DataFrame, new: pd.DataFrame, sample: pd.DataFrame, metric: str, goal: float, labels: int, seed: int
):
    table = sample.drop(columns="label")
    if labels:
        table = fairdomain_hf.plan(table, labels=labels, seed=seed).table
        table["label"] = sample["label"].where(table["to_label"])
    start = time.process_time()
    rule = fairdomain_hf.calibrate([old, table], threshold={metric: goal}, seed=seed)
    seconds = time.process_time() - start
    ((name, own),) = rule.classes.items()
    before = plain_threshold(old, metric, goal)
    random_labels = sample.sample(labels, random_state=seed)
    thresholds = {
        "calibrate": own.threshold,
        "left": before,
        "refitted": plain_threshold(random_labels, metric, goal) or before,
        "matched": sample["score"].quantile((old["score"] < before).mean()),  # UPA, Roschewitz et al., 2023
    }
    found = {way: shortfall(new, threshold, metric, goal) for way, threshold in thresholds.items()}
    for rate, value in rates(new, own.threshold).items():
        low, high = rule.expected[name]["overall"][rate]["interval"]
        found |= {rate: value, f"{rate}_covered": low <= round(value, 3) <= high}
    return found | {"called_broken": rule.expected[name]["ranking_is_broken"], "cpu_seconds": seconds}


def scanners(data: Path, study: str, draws: int) -> list[dict]:
    metric, goal, sources, prevalences, budgets = STUDIES[study]
    records = []
    for name, source in sources.items():
        table = pd.read_csv(data / "scanner_scores" / f"{name}.csv")
        table["patient_id"] = table.get("patient_id", "patch " + table.index.astype(str))
        old = table[table["domain"] == source]
        for domain, new in table[table["domain"] != source].groupby("domain"):
            for prevalence in prevalences:
                samples = [drawn(new, prevalence, np.random.default_rng(1000 + seed)) for seed in range(draws)]
                for labels in budgets:
                    found = [one_draw(old, new, each, metric, goal, labels, seed) for seed, each in enumerate(samples)]
                    setting = {"data": name, "domain": domain, "prevalence": prevalence, "labels": labels}
                    records.append(setting | pd.DataFrame(found).mean().round(4).to_dict())
                    print(records[-1], flush=True)
    return records


def age_bands(data: Path, halves: int) -> list[dict]:
    """Fitted on half of the patients for a sensitivity of 0.9, and scored on the other half."""
    table = pd.read_csv(data / "chexnet_predictions" / "metadata.csv")
    table = table[["patient_id", "age", *(f"{stem}:{name}" for stem in ("label", "score") for name in FINDINGS)]]
    found = []
    for seed in range(halves):
        patients = np.random.default_rng(seed).permutation(table["patient_id"].unique())
        fitted, tested = (table[table["patient_id"].isin(half)] for half in np.array_split(patients, 2))
        grouped = {"attributes": "age", "bins": "age=40,60"}
        for way, options in {"plain": {}, "shared": grouped, "by_group": grouped | {"by_group": True}}.items():
            called = fairdomain_hf.calibrate(fitted, threshold="sensitivity=0.9", **options).decide(tested)
            for name in FINDINGS:
                sick = tested[f"label:{name}"] == 1
                by_band = called[name][sick].groupby(np.digitize(tested["age"][sick], [40, 60])).mean()
                found.append({"way": way, "worst_band": by_band.min(), "specificity": 1 - called[name][~sick].mean()})
    return pd.DataFrame(found).groupby("way", sort=False).mean().round(4).reset_index().to_dict("records")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--halves", type=int, default=8)
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    report = {"draws": args.draws, "halves": args.halves, "age_bands": age_bands(args.data, args.halves)}
    print(report, flush=True)
    for study in STUDIES:
        report[study] = scanners(args.data, study, args.draws)
        keep(report, args.output)
