"""From the simulations of the audit's verdicts."""

from typing import Any

from fairdomain_hf.scoring.audit.findings import WARNINGS
from page_tables.kept import Table, read_json


def metric_name(scenario: dict[str, Any]) -> str:
    return "AUC" if scenario["metric"] == "auc" else scenario["metric"].replace("_", " ").capitalize()


def least_coverage(scenario: dict[str, Any]) -> float:
    return min(value for name, value in scenario.items() if name.startswith("coverage_"))


def disparity(*metrics: str) -> Table:
    scenarios = read_json("audit_calibration")["scenarios"]
    rows = [
        [
            metric_name(each),
            each["name"].capitalize(),
            f"{each['cases']:,} ({', '.join(f'{share:.0%}' for share in each['shares'] if share)})",
            *(f"{rate:.1%}" for rate in (each["disparity"], each["gap_coverage"], least_coverage(each))),
        ]
        for metric in metrics
        for each in sorted(scenarios, key=lambda each: each["gap"])
        if each["metric"] == metric
    ]
    return [["Metric", "Cohort", "Cases (groups)", "Disparity", "Gap", "Group"], *rows]


def adjusted_gaps() -> Table:
    rows = [
        [
            metric_name(each),
            each["covariate"],
            f"the {each['cause']}",
            f"{each['raw_gap']:.3f}",
            f"{each['raw_disparity']:.1%}",
            f"{each['adjusted_disparity']:.1%}",
        ]
        for each in read_json("adjusted_gaps")["scenarios"]
    ]
    return [["Metric", "Covariate", "Cause of the gap", "Raw gap", "Disparity, raw", "Disparity, adjusted"], *rows]


def headline_rows(kind: str) -> list[dict[str, Any]]:
    return [each for each in read_json("headline_rates")["scenarios"] if each["kind"] == kind]


def shares(row: dict[str, Any], *names: str) -> list[str]:
    return [f"{row['rates'].get(name, 0):.1%}" for name in names]


def sound_models() -> Table:
    rows = []
    for each in headline_rows("sound"):
        degraded, disparity, warned, accused = shares(each, "degraded", "disparity", "warned", "accused")
        kinds = [f"`{kind}` {shares(each, kind)[0]}" for kind in WARNINGS if kind in each["rates"]]
        rows.append([each["name"], degraded, disparity, ", ".join(kinds) or warned, accused])
    return [["Cohort", "Degraded", "Disparity", "Warnings", "Any"], *rows]


def floors() -> Table:
    rows = [[each["name"], *shares(each, "met", "not_shown", "missed")] for each in headline_rows("floors")]
    return [["Cohort", "Met", "Not shown", "Missed"], *rows]


def faults() -> Table:
    rows = []
    for each in headline_rows("faulty"):
        kind = each["finding"]
        found, possible = (each["rates"].get(name, 0) for name in (kind, f"{kind}_or_possible"))
        rows.append(
            [each["name"], f"`{kind}`", f"{found:.1%}", f"{max(found, possible):.1%}", *shares(each, "degraded")]
        )
    return [["Cohort", "Finding", "Found", "Or possible", "Degraded"], *rows]
