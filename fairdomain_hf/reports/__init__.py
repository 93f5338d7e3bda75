"""Audits and comparisons for people: terminal tables, HTML, Markdown and LaTeX. Nothing here imports torch."""

from fairdomain_hf.reports.audit.gallery import WorstCases
from fairdomain_hf.reports.audit.output import AUDIT_FILES, print_audit, save_audit
from fairdomain_hf.reports.compare.output import print_comparison, save_comparison
from fairdomain_hf.reports.monitor.output import print_watch, save_watch

__all__ = [
    "AUDIT_FILES",
    "WorstCases",
    "print_audit",
    "print_comparison",
    "print_watch",
    "save_audit",
    "save_comparison",
    "save_watch",
]
