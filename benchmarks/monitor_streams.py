"""Real scores as a stream of predictions. The dates and the groups are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd

START = np.datetime64("2026-01-01")
A_DAY, CHANGE_AT = 50, 182 * 50
LABELS_A_DAY, HEALTHY_LABELS = 10, 1000
CHANGES = {"updated": ("A_updated", False), "updated_for_few": ("A_updated", True), "other_vendor": ("C", False)}


class Scanner:
    """One domain's patients, from which a stream draws with replacement. Each draw counts as a new patient."""

    def __init__(self, cases: pd.DataFrame) -> None:
        patients = pd.factorize(cases["patient_id"])[0] if "patient_id" in cases else np.arange(len(cases))
        self.cases = cases.iloc[np.argsort(patients, kind="stable")][["label", "score"]].reset_index(drop=True)
        self.sizes = np.bincount(patients)
        self.starts = self.sizes.cumsum() - self.sizes
        self.threshold = float(cases["score"][cases["label"] == 1].quantile(0.1))  # for a sensitivity of 0.9

    def draw(self, patients: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        drawn = rng.integers(len(self.sizes), size=len(patients))
        sizes = self.sizes[drawn]
        rows = np.arange(sizes.sum()) + np.repeat(self.starts[drawn] - (sizes.cumsum() - sizes), sizes)
        return self.cases.iloc[rows].assign(patient_id=np.repeat(patients, sizes))


def read_scanners(data: Path) -> dict[str, Scanner]:
    tables = (pd.read_csv(data / "scanner_scores" / f"{name}.csv") for name in ("mammography", "histopathology"))
    return {str(name): Scanner(cases) for table in tables for name, cases in table.groupby("domain")}


def stream(
    old: Scanner,
    rng: np.random.Generator,
    patients: int,
    a_day: int = A_DAY,
    new: Scanner | None = None,
    change_at: int = 0,
    only_few: bool = False,
) -> pd.DataFrame:
    """Patients are numbered as they come. Those from `change_at` on are the new scanner's, or those among the `few`."""
    order = np.arange(patients)
    is_few = rng.random(patients) < 0.1
    changed = (order >= change_at) & (is_few | (not only_few)) & (new is not None)
    table = pd.concat([old.draw(order[~changed], rng), (new or old).draw(order[changed], rng)])
    table = table.sort_values("patient_id", kind="stable", ignore_index=True)
    patient = table["patient_id"].to_numpy()
    return table.assign(date=START + patient // a_day, group=np.where(is_few, "few", "most").astype(object)[patient])


def reference(old: Scanner, rng: np.random.Generator, patients: int = 3000) -> pd.DataFrame:
    return stream(old, rng, patients).drop(columns="date")


def healthy_year(scanners: dict[str, Scanner], seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng([0, seed])
    return reference(scanners["A"], rng), stream(scanners["A"], rng, 365 * A_DAY)


def changed_year(scanners: dict[str, Scanner], change: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Without labels, and cut 40 days after the change."""
    rng, (new, only_few) = np.random.default_rng([1, seed]), CHANGES[change]
    accepted = reference(scanners["A"], rng)
    table = stream(scanners["A"], rng, CHANGE_AT + 40 * A_DAY, A_DAY, scanners[new], CHANGE_AT, only_few)
    return accepted.drop(columns="label"), table.drop(columns="label")


def labelled_year(seed: int, later_errors: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Wholly simulated. Half the patients are ill, and 10% of the answers are wrong until `HEALTHY_LABELS` are in."""
    rng, tables = np.random.default_rng([2, seed]), []
    order = np.arange(365 * LABELS_A_DAY)
    for errors in (np.full(3000, 0.1), np.where(order < HEALTHY_LABELS, 0.1, later_errors)):
        label = rng.integers(2, size=len(errors))
        called = label ^ (rng.random(len(errors)) < errors)
        score = (called + rng.random(len(errors))) / 2
        tables.append(pd.DataFrame({"patient_id": np.arange(len(errors)), "label": label, "score": score}))
    return tables[0], tables[1].assign(date=START + order // LABELS_A_DAY)


def summary(counts: list[float]) -> dict[str, float | None]:
    """Of the patients or labels until an alarm, which are infinite where none came."""
    median = float(np.median(counts))
    return {
        "draws": len(counts),
        "found": float(np.isfinite(counts).mean()),
        "median": median if median < np.inf else None,
    }
