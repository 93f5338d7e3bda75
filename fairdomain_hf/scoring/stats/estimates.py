"""One measure on one group of cases, resampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairdomain_hf.scoring.stats.estimators import Auc, CalibrationError
from fairdomain_hf.scoring.stats.intervals import score_interval
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.power import MIN_PATIENTS_SHOWN, too_small
from fairdomain_hf.scoring.stats.resampling import Resampled, Resampler, Scale

Record = dict[str, Any]


def count_patients(patients: np.ndarray, rows: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(patients[rows])))


def patient_counts(measure: Measure, rows: np.ndarray, patients: np.ndarray) -> list[int]:
    """The patients that a score rests on and, for AUC, the fewest with and without any one class."""
    rows = rows & measure.counted
    kinds = (measure.inputs[0].T, ~measure.inputs[0].T) if measure.estimator is Auc else ()
    fewest = [min(count_patients(patients, rows & column) for column in kind) for kind in kinds]
    return [count_patients(patients, rows), *fewest]


def scale_of(measure: Measure, overall: Resampled) -> Scale:
    return Scale.of(overall, measure.range, steady=measure.estimator is CalibrationError or measure.best_at_zero)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A measure on one group, or on a whole domain. `score` is a reason where there is no score."""

    measure: Measure
    rows: np.ndarray
    n_patients: int
    counts: list[int]  # as `patient_counts` gives them
    score: Resampled | str
    scale: Scale | None

    @classmethod
    def of(
        cls, measure: Measure, rows: np.ndarray, patients: np.ndarray, resampler: Resampler, scale: Scale | None = None
    ) -> "Estimate":
        """Without a `scale`, the rows are the whole domain."""
        found, n_patients = measure.on(rows, patients), count_patients(patients, rows)
        if isinstance(found, str):
            return cls(measure, rows, n_patients, [0], found, None)
        score, counts = resampler.score(found), patient_counts(measure, rows, patients)
        return cls(measure, rows, n_patients, counts, score, scale or scale_of(measure, score))

    @property
    def reason(self) -> str | None:
        """Why it is not tested."""
        if isinstance(self.score, str):
            return self.score
        return too_small(*self.counts, kind="patients" if self.measure.sample is None else "labelled patients")

    @property
    def value(self) -> float | None:
        return None if isinstance(self.score, str) else float(self.score.values[0])

    @cached_property
    def interval(self) -> list[float] | None:
        if isinstance(self.score, str) or self.scale is None or min(self.counts) < MIN_PATIENTS_SHOWN:
            return None
        # Under unequal weights a few cases set the variance. That of AUC is cautious as it is.
        unsure = self.measure.sample is not None and self.measure.estimator is not Auc
        return list(score_interval(self.score, self.scale, student=unsure))

    def variance(self, position: np.ndarray) -> float:
        """On the scale, were this its true position. A small group borrows the domain's spread."""
        assert self.scale is not None and not isinstance(self.score, str)
        if self.reason is None:
            return float(self.scale.spread(position)[0] / self.scale.information(self.score)[0])
        return self.scale.variance_per_patient / self.score.size

    def record(self, labelled: np.ndarray) -> Record:
        record: Record = {
            "n": int(self.rows.sum()),
            "n_patients": self.n_patients,
            "n_labelled": int((self.rows & labelled).sum()),
            "n_scored_patients": self.counts[0],
            "value": self.value,
            "interval": self.interval,
            "tested": self.reason is None,
            "reason": self.reason,
        }
        weights = self.measure.standing_for(self.rows)
        for name, values in self.measure.context.items():
            known = (weights > 0) & ~np.isnan(values)
            record[name] = float(np.average(values[known], weights=weights[known])) if known.any() else None
        if (cells := self.measure.confusion) is not None:
            counts = np.bincount(cells[self.rows & (cells >= 0)], minlength=4).tolist()
            record["confusion"] = dict(zip(("tp", "fn", "fp", "tn"), counts, strict=True))
        return record
