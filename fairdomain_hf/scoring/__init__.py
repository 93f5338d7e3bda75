"""Per-case scores, intervals and tests, comparisons, adjustment and sampling plans. Nothing here imports torch."""

import lazy_loader

# Each is imported on first use, so that a command's --help needs no pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "audit.stored": ["read_audit"],
        "cases.masks": ["score_masks"],
        "cases.optic_disc": ["cup_to_disc_ratio"],
        "equity": ["equity_scaled"],
        "stats.group_scores": ["group_scores"],
    },
)
