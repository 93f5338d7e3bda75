"""Per-case scores, intervals and tests, comparisons, adjustment and sampling plans. Nothing here imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairdomain_hf.scoring.auditing import Audit, audit
    from fairdomain_hf.scoring.comparing import Comparison, compare
    from fairdomain_hf.scoring.equity import equity_scaled
    from fairdomain_hf.scoring.masks import cup_to_disc_ratio, score_masks
    from fairdomain_hf.scoring.planning import Plan, plan
    from fairdomain_hf.scoring.point_scores import group_scores
    from fairdomain_hf.scoring.stored import FORMAT_VERSION, read_audit

__all__ = [
    "FORMAT_VERSION",
    "Audit",
    "Comparison",
    "Plan",
    "audit",
    "compare",
    "cup_to_disc_ratio",
    "equity_scaled",
    "group_scores",
    "plan",
    "read_audit",
    "score_masks",
]
_MODULES = {  # imported on first use, so that a command's --help needs no pandas
    "auditing": ("Audit", "audit"),
    "comparing": ("Comparison", "compare"),
    "equity": ("equity_scaled",),
    "masks": ("cup_to_disc_ratio", "score_masks"),
    "planning": ("Plan", "plan"),
    "point_scores": ("group_scores",),
    "stored": ("FORMAT_VERSION", "read_audit"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
