"""From the simulations of the audit's verdicts."""

from typing import Any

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
