"""`acceptance.html`: an audit on two printed pages, for a board to sign. Like the report, it shows no case."""

from dataclasses import replace
from datetime import date

from fairdomain_hf import __version__
from fairdomain_hf.errors import listed
from fairdomain_hf.reports.audit.findings import finding_lines, summary_of, whose_score
from fairdomain_hf.reports.audit.tables import OUTCOMES
from fairdomain_hf.reports.pages import render
from fairdomain_hf.reports.wording import metric_name, number, on_domain, short_span
from fairdomain_hf.scoring.audit.command import Audit, load_audit
from fairdomain_hf.scoring.audit.requirements import floor_names
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.stats.results import Record

MAX_FINDINGS, MAX_ENTRIES = 5, 12  # requirements and findings together, which two pages hold
_OUTCOME_TONES = {"met": "within_margin", "missed": "degraded", "not_shown": "inconclusive"}


def acceptance_page(audit: Audit, report: Record, data_hash: str) -> str:
    """`report` is what may be saved of the audit."""
    settings, classification = audit.settings, Classification.of(audit.cases, audit.settings)
    before = None
    if settings.before:  # It is judged by today's requirements, whatever its own were.
        earlier = load_audit(settings.before)
        before = replace(earlier, settings=replace(earlier.settings, require=settings.require)).to_dict()
    others = report | {"headline": _without_floors(report["headline"])}
    findings = finding_lines(others, full=True)
    shown = findings[: min(MAX_FINDINGS, max(MAX_ENTRIES - len(settings.require), 0))]
    return render(
        "audit/acceptance.html",
        report=report,
        today=date.today().isoformat(),
        version=__version__,
        data_hash=data_hash,
        decision=classification and classification.describe(audit.cases),
        intended_use=settings.intended_use,
        given_notes=settings.notes,
        outcomes=OUTCOMES,
        summary=summary_of(report),
        requirements=[_row(each, report, before) for each in report["headline"]["requirements"]],
        before=before,
        before_summary=before and summary_of(before),
        findings=shown,
        further_findings=len(findings) - len(shown),
    )


def _without_floors(headline: Record) -> Record:
    """The table has those."""
    kept = {
        name: [each for each in headline[name] if each["kind"] not in ("floor", "possible_floor")]
        for name in ("degraded", "warnings")
    }
    return headline | kept | {"requirements": []}


def _row(requirement: Record, report: Record, before: Record | None) -> Record:
    earlier = before["headline"]["requirements"] if before else []
    same = next((each for each in earlier if each["name"] == requirement["name"]), None)
    missed = [
        each
        for each in report["headline"]["degraded"]
        if each["kind"] == "floor" and requirement["name"] in floor_names(each["metric"], each["class_name"])
    ]
    places = dict.fromkeys(each["class_name"] or _whose(each) for each in missed)
    return {
        "name": requirement["name"],
        "floor": f"{requirement['floor']:g}",
        "now": _outcome(requirement),
        "before": same and _outcome(same),
        "missed_for": listed(places, len(places)) if len(places) > 1 else None,
    }


def _outcome(requirement: Record) -> Record:
    interval = requirement["interval"]
    return {
        "metric": metric_name(requirement),
        "whose": _whose(requirement),
        "value": number(requirement["value"]),
        "interval": interval and short_span(interval, " to "),
        "outcome": requirement["outcome"].replace("_", " "),
        "tone": _OUTCOME_TONES[requirement["outcome"]],
        "reason": requirement["reason"],
    }


def _whose(score: Record) -> str:
    return whose_score(score) + on_domain(score["domain"])
