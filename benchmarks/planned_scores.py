"""How many random labels a planned one is worth for a classifier's AUC and sensitivity, on real scores.

    python benchmarks/planned_scores.py DATA [--draws 2000]

DATA holds `scanner_scores` and `chexnet_predictions`. Of 2,000 cases of a scanner, a draw labels 160. Its error is
taken against the score of all 2,000, and the worth is the ratio of the mean squared errors. A draw without a positive
case gives no score, and is counted apart.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from reports import keep

import fairdomain_hf
from fairdomain_hf.scoring.plan.drawing import draw
from fairdomain_hf.scoring.stats.estimators import Auc
from fairdomain_hf.scoring.stats.weighting import Sample

OUTPUT = Path(__file__).parent / "results" / "planned_scores.json"
CASES, LABELS = 2000, 160
SENSITIVITIES = (0.9, 0.75, 0.5)
FINDINGS = ("infiltration", "effusion", "atelectasis", "nodule", "mass", "pneumothorax")


def cohorts(data: Path) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for name in ("mammography", "histopathology"):
        for domain, cases in pd.read_csv(data / "scanner_scores" / f"{name}.csv").groupby("domain"):
            yield name, str(domain), cases
    for domain, cases in pd.read_csv(data / "chexnet_predictions" / "metadata.csv").groupby("domain"):
        for name in FINDINGS:
            yield (
                "chest X-rays",
                f"{name}, {domain}",
                cases.assign(label=cases[f"label:{name}"], score=cases[f"score:{name}"]),
            )


def measure(cases: pd.DataFrame, draws: int) -> dict:
    cases = cases.sample(min(CASES, len(cases)), random_state=0).sort_values("score")
    sick, scores, rng = cases["label"].to_numpy() == 1, cases["score"].to_numpy(), np.random.default_rng(0)
    thresholds = np.quantile(scores[sick], 1 - np.array(SENSITIVITIES))

    def scored(rows: np.ndarray, weights: np.ndarray) -> list[float]:
        if not 0 < sick[rows].sum() < rows.sum():
            return [np.nan] * (1 + len(thresholds))
        auc = Auc.influences(weights, sick[rows, None], scores[rows, None])[0]
        return [auc, *(np.average(scores[rows] >= each, weights=weights * sick[rows]) for each in thresholds)]

    truth = scored(np.ones(len(sick), bool), np.ones(len(sick)))
    chance = fairdomain_hf.plan(cases[["score"]], labels=LABELS).table["label_chance"].to_numpy()
    planned = [scored(rows, Sample(rows, chance, scores).weights) for rows in (draw(chance, rng) for _ in range(draws))]
    random = [scored(rng.permutation(len(sick)) < LABELS, np.ones(LABELS)) for _ in range(draws)]
    ours, theirs = (np.nanmean((np.array(each) - truth) ** 2, axis=0) for each in (planned, random))
    names = ["auc", *(f"sensitivity={each}" for each in SENSITIVITIES)]
    return {
        "worth": dict(zip(names, (theirs / ours).round(2).tolist(), strict=True)),
        "positives": {"planned": round(float(chance @ sick), 1), "random": round(LABELS * float(sick.mean()), 1)},
        "unscored": {"planned": int(np.isnan(planned)[:, 0].sum()), "random": int(np.isnan(random)[:, 0].sum())},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    options, rows = parser.parse_args(), []
    for kind, name, cases in cohorts(options.data):
        rows.append({"kind": kind, "name": name, **measure(cases, options.draws)})
        print(rows[-1], flush=True)
    keep({"cases": CASES, "labels": LABELS, "draws": options.draws, "rows": rows}, options.output)


if __name__ == "__main__":
    main()
