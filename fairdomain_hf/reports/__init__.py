"""Audits and comparisons for people: terminal tables, HTML, Markdown and LaTeX. Nothing here imports torch."""

from fairdomain_hf.reports.audit.gallery import WorstCases
from fairdomain_hf.reports.audit.saving import save_audit, save_comparison
from fairdomain_hf.reports.terminal import print_audit, print_comparison

__all__ = ["WorstCases", "print_audit", "print_comparison", "save_audit", "save_comparison"]
