"""The point measures of FairDomain and FairVLM. All take fractions, never percentages."""

from collections.abc import Sequence

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.settings import SCALINGS


def equity_scaled(overall: float, groups: Sequence[float], scaling: str = "fairdomain") -> float:
    """A score, discounted for the differences between its groups.

    `fairdomain` is M / (1 + sum |M - M_g|). `fairvlm` (its Eq. 14) puts the unweighted mean of the groups in place of
    M. `std` is M / (1 + the sample standard deviation of the groups).
    """
    return float(scale_columns(np.array([overall]), np.array(groups, dtype=float)[:, None], scaling)[0])


def scale_columns(overall: np.ndarray, groups: np.ndarray, scaling: str) -> np.ndarray:
    """`equity_scaled` for many samples at once, a column each."""
    if scaling not in SCALINGS:
        raise InputError(f"There is no equity scaling {scaling!r}. Choose from: {', '.join(SCALINGS)}.")
    if scaling == "std":
        return overall / (1 + groups.std(axis=0, ddof=1)) if len(groups) > 1 else overall
    centre = groups.mean(axis=0) if scaling == "fairvlm" else overall
    return centre / (1 + np.abs(groups - centre).sum(axis=0))


def dispersion(groups: Sequence[float]) -> dict[str, float | None]:
    """FairVLM's STD (the sample deviation), disparity index and relative performance gap."""
    if len(groups) < 2:
        return {"std": None, "di": None, "rpg": None}
    values = np.array(groups)
    return {
        "std": float(values.std(ddof=1)),
        "di": float(np.abs(values - values.mean()).mean()),
        "rpg": float(np.ptp(values) / (values.max() or 1)) if values.min() >= 0 else None,
    }


def spread(groups: Sequence[float], higher_is_better: bool) -> dict[str, float | None]:
    """The worst and the best of some groups' scores, the gap between them, and their `dispersion`."""
    if len(groups) < 2:
        return dict.fromkeys(["worst", "best", "gap"]) | dispersion(groups)
    worst, *_, best = sorted(groups, reverse=not higher_is_better)
    return {"worst": worst, "best": best, "gap": abs(best - worst), **dispersion(groups)}
