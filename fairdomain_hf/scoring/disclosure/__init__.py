"""What a file that holds no patient data may say. Every writer of such a file goes through this package.

No sum or difference of saved figures gives the score or label of 1 to 4 patients. See docs/reference/report.md.
"""

from fairdomain_hf.scoring.disclosure.records import SavedSets, disclose_audit, disclose_changes
from fairdomain_hf.scoring.disclosure.saved_sums import MIN_PATIENTS, count_text, nameable_groups

__all__ = [
    "MIN_PATIENTS",
    "SavedSets",
    "count_text",
    "disclose_audit",
    "disclose_changes",
    "nameable_groups",
]
