"""How many patients a test needs, by normal theory."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

from fairdomain_hf.scoring.settings import USUAL_SPREAD
from fairdomain_hf.scoring.stats.intervals import ALPHA, NORMAL_AT_80_PERCENT

MIN_PATIENTS_SHOWN = 5  # for an interval or a finding
MIN_PATIENTS_TESTED = 20
MIN_OF_EACH_CLASS = 6  # for AUC
USUAL_AUC = 0.8


def too_small(
    n_patients: float, n_positive: float | None = None, n_negative: float | None = None, *, kind: str = "patients"
) -> str | None:
    """Why a group of this size is not tested. The counts of each class matter for AUC."""
    if n_patients < MIN_PATIENTS_TESTED:
        return f"under {MIN_PATIENTS_TESTED} {kind}"
    if n_positive is not None:
        negative = n_patients - n_positive if n_negative is None else n_negative
        if min(n_positive, negative) < MIN_OF_EACH_CLASS:
            return f"under {MIN_OF_EACH_CLASS} {'positive' if n_positive <= negative else 'negative'} {kind}"
    return None


def auc_variance(n_positive: float, n_negative: float, auc: float = USUAL_AUC) -> float:
    """Hanley and McNeil's (1982), made symmetric in the two classes as by Newcombe (2006)."""
    each = auc * (1 - auc) * ((1 - auc) / (2 - auc) + auc / (1 + auc)) / 2
    return each / n_positive + each / n_negative


def critical_for(n_groups: int) -> float:
    return NormalDist().inv_cdf(1 - ALPHA / (n_groups * (n_groups - 1)))


def detectable(variances: Sequence[float]) -> float:
    """The shortfall that the least precise group would need, to be found 8 times in 10."""
    return (critical_for(len(variances)) + NORMAL_AT_80_PERCENT) * math.sqrt(max(variances) + min(variances))


def detectable_gap(patients_by_group: Mapping[str, float], prevalence: float | None = None) -> float | None:
    """The gap in Dice, or with a `prevalence` in AUC, that groups of these sizes can show, if two can be tested."""
    sizes = [n for n in patients_by_group.values() if not too_small(n, None if prevalence is None else n * prevalence)]
    if len(sizes) < 2:
        return None
    if prevalence is None:
        return detectable([USUAL_SPREAD**2 / n for n in sizes])
    return detectable([auc_variance(n * prevalence, n * (1 - prevalence)) for n in sizes])


def growth_to_settle(variances: Sequence[float], margin: float) -> float:
    """How many times the sample it takes for a gap's interval to be too short to hold both zero and the margin."""
    return (2 * critical_for(len(variances)) / margin) ** 2 * sum(sorted(variances)[-2:])


def rounded_up(count: float) -> int:
    """To two significant digits."""
    step = 10 ** max(int(math.log10(max(count, 1))) - 1, 0)
    return int(math.ceil(count / step) * step)
