"""Audits and comparisons for people: terminal tables, HTML, Markdown and LaTeX. Nothing here imports torch."""

from fairdomain_hf.reports.gallery import WorstCases
from fairdomain_hf.reports.saving import save_audit, save_comparison
from fairdomain_hf.reports.terminal import print_audit, print_comparison

__all__ = ["WorstCases", "print_audit", "print_comparison", "save_audit", "save_comparison"]
