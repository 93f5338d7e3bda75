"""False alarms and power of `--adjust-for`, on simulated cohorts in which two groups differ in a covariate.

python benchmarks/adjusted_gaps.py [--cohorts 1000]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from audit_calibration import lean_result, public_result, rates
from reports import keep
from scipy import special

from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.measures import measures_of

OUTPUT = Path(__file__).parent / "results" / "adjusted_gaps.json"
CASES = 400
# The metric, the covariate, and what causes the gap. A direct gap is as large as the covariate's, which then does
# nothing to the score but still differs between the groups: the hardest case for adjustment.
SCENARIOS = [
    *(("dice", covariate, cause) for covariate in ("diagnosis", "size") for cause in ("covariate", "group")),
    *(("auc", "diagnosis", cause) for cause in ("covariate", "group")),
]


def difficulty(covariate: str, old: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The covariate, and how hard it makes each case, from 0 to 1."""
    if covariate == "diagnosis":
        edges = np.where(old[:, None], [0.3, 0.65], [0.6, 0.85])
        kind = (rng.random(len(old))[:, None] > edges).sum(axis=1)
        return np.array(["naevus", "keratosis", "melanoma"])[kind], kind / 2
    size = np.exp(rng.normal(size=len(old)) - 0.7 * old)
    return size, 1 / (1 + 2 * size)  # not a straight line, in size or in its logarithm


def simulate(metric: str, covariate: str, cause: str, gap: float, rng: np.random.Generator) -> pd.DataFrame:
    cases = CASES * (3 if metric == "auc" else 1)
    old = rng.random(cases) < 0.4
    values, hard = difficulty(covariate, old, rng)
    hard = hard if cause == "covariate" else 0.3 + gap * old
    frame = pd.DataFrame({"patient_id": range(cases), "group": np.where(old, "old", "young"), covariate: values})
    if metric == "dice":
        mean = 0.9 - (0.12 if covariate == "diagnosis" else 0.2) * hard
        return frame.assign(dice=rng.beta(12 * mean, 12 * (1 - mean)))
    label = rng.random(cases) < 0.4
    return frame.assign(
        label=1 * label, score=rng.normal(size=cases) + 2**0.5 * special.ndtri(0.9 - 0.3 * hard) * label
    )


def measure(metric: str, covariate: str, cause: str, cohorts: int) -> dict:
    old = np.arange(1_000_000) % 2 == 0
    hard = difficulty(covariate, old, np.random.default_rng(0))[1]
    gap, rows = hard[old].mean() - hard[~old].mean(), []
    for seed in range(cohorts):
        frame = simulate(metric, covariate, cause, gap, np.random.default_rng(seed))
        settings = AuditSettings(["group"], resamples=400, seed=seed, adjust_for=[covariate])
        (scored,) = measures_of(frame, settings, Classification.of(frame, settings))
        result = lean_result(frame, scored, settings).record()
        if seed % 500 == 0:
            public = public_result(frame, metric, resamples=400, seed=seed, adjust_for=covariate)
            assert np.isclose(result["adjusted"]["p_value"], public["adjusted"]["p_value"])
        both = {"raw": result, "adjusted": result["adjusted"]}
        rows.append(
            {f"{name}_disparity": each["verdict"] == "disparity" for name, each in both.items()}
            | {f"{name}_gap": each["gap"] for name, each in both.items()}
            | {"overlap": result["adjusted"]["overlap"]}
        )
    return {"metric": metric, "covariate": covariate, "cause": cause, **rates(rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000)
    cohorts, rows = parser.parse_args().cohorts, []
    for scenario in SCENARIOS:
        rows.append(measure(*scenario, cohorts))
        print(json.dumps(rows[-1]), flush=True)
    keep({"cohorts": cohorts, "scenarios": rows}, OUTPUT)


if __name__ == "__main__":
    main()
