"""Per-case scores, equity measures, intervals, tests and comparisons. Nothing here imports torch."""

from fairdomain_hf.scoring.auditing import Audit, audit
from fairdomain_hf.scoring.comparing import Comparison, compare
from fairdomain_hf.scoring.equity import equity_scaled
from fairdomain_hf.scoring.masks import cup_to_disc_ratio, score_masks
from fairdomain_hf.scoring.stored import FORMAT_VERSION, read_audit

__all__ = [
    "FORMAT_VERSION",
    "Audit",
    "Comparison",
    "audit",
    "compare",
    "cup_to_disc_ratio",
    "equity_scaled",
    "read_audit",
    "score_masks",
]
