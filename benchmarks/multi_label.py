"""False alarms of the headline over 14 findings, and the cost of 200,000 such rows. All data is simulated.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/multi_label.py [--cohorts 200] [--rows 200000]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from audit_speed import command
from reports import keep
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import fairdomain_hf
from fairdomain_hf.scoring.stats.intervals import ALPHA, holm
from fairdomain_hf.scoring.stats.results import Results

OUTPUT = Path(__file__).parent / "results" / "multi_label.json"
PREVALENCE = np.geomspace(0.02, 0.4, 14)


def simulate(n: int, seed: int) -> pd.DataFrame:
    """A fair, calibrated model with an AUC of about 0.85. A patient's findings tend to come together."""
    rng = np.random.default_rng(seed)
    risk = expit(logit(PREVALENCE) - 0.5 + rng.normal(0, 0.9, (n, 1)) + rng.normal(0, 1.5, (n, len(PREVALENCE))))
    columns = {"patient_id": np.arange(n), "race": rng.choice(["asian", "black", "white"], n, p=[0.15, 0.25, 0.6])}
    for stem, values in (("label", 1 * (rng.random(risk.shape) < risk)), ("score", risk.round(6))):
        columns |= {f"{stem}:finding {index}": column for index, column in enumerate(values.T)}
    return pd.DataFrame(columns)


def alarm(seed: int) -> tuple[bool, int]:
    """Whether the headline is `disparity`, from the tests alone, and their number."""
    audit = fairdomain_hf.audit(simulate(600, seed), ["race"], resamples=300, seed=seed)
    domain = audit.domains["all"]
    results = Results(audit.settings).of("all", domain, [each for each in domain.measures if not each.no_verdict])
    p_values = holm([result.test.p_value for result in results if result.test])
    if seed == 0:
        assert audit.to_dict(withhold=False)["headline"]["p_adjusted"] == min(p_values)
    return min(p_values) < ALPHA, len(p_values)


def at_scale(rows: int) -> dict:
    frame = simulate(rows, 0).assign(sex=np.resize(["f", "m"], rows))
    with tempfile.TemporaryDirectory() as name:
        found = command(frame, Path(name), "race,sex")
        saved = json.loads((Path(name) / "audit" / "audit.json").read_text())["results"]
    aucs = {each["class_name"]: each["overall"] for each in saved if each["metric"] == "auc"}
    errors = [abs(auc - roc_auc_score(frame[f"label:{name}"], frame[f"score:{name}"])) for name, auc in aucs.items()]
    return {"rows": rows, **found, "findings": len(aucs), "largest_difference_from_scikit_learn": max(errors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200, help="0 keeps the last figures")
    parser.add_argument("--rows", type=int, default=200_000, help="0 keeps the last figures")
    options, report = parser.parse_args(), json.loads(OUTPUT.read_text()) if OUTPUT.exists() else {}
    if options.cohorts:
        disparity, tests = np.mean([alarm(seed) for seed in range(options.cohorts)], axis=0).round(4)
        report["false_alarms"] = {"cohorts": options.cohorts, "disparity": disparity, "tests_per_cohort": tests}
    if options.rows:
        report["command"] = at_scale(options.rows)
    print(json.dumps(report))
    keep(report, OUTPUT)


if __name__ == "__main__":
    main()
