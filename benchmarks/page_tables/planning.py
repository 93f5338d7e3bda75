"""From the benchmarks of `plan`."""

from page_tables.error_rates import metric_name
from page_tables.kept import Table, read_json


def worth() -> Table:
    rows = []
    for each in read_json("planned_labels")["rows"]:
        labels, error = each["labels"], "{:.3f}".format
        model = f"{metric_name(each)}, a gap of {abs(each['gap']):.3f} in {each['cases']:,} cases"
        rows.append([model, f"{labels} at random", error(each["random_error"]), "1", error(each["random_detectable"])])
        if "ppi_error" in each:
            peer = f"{labels} at random, with `ppi-python`"
            rows.append(["", peer, error(each["ppi_error"]), f"{each['ppi_worth']:.1f}", ""])
        detectable = f"{each['planned_detectable']:.3f} (foretold: {each['foretold_detectable']:.3f})"
        rows.append(["", f"{labels} planned", error(each["planned_error"]), f"{each['planned_worth']:.1f}", detectable])
    return [["Score", "Labels", "Error", "Worth", "Detectable gap"], *rows]


def of_classifiers() -> Table:
    kinds: dict[str, list[dict[str, float]]] = {}
    for each in read_json("planned_scores")["rows"]:
        kinds.setdefault(each["kind"], []).append(each["worth"])
    rows = []
    for kind, sets in kinds.items():
        worths = zip(*(each.values() for each in sets), strict=True)
        rows.append(
            [
                f"{kind.capitalize().replace('x-', 'X-')} ({len(sets)})",
                *(f"{min(each):.2f} to {max(each):.2f}" for each in worths),
            ]
        )
    return [["Scores (sets)", "AUC", "Sensitivity of 0.9", "of 0.75", "of 0.5"], *rows]


def false_alarms() -> Table:
    rates: dict[str, dict[str, str]] = {}
    for each in read_json("few_labels")["scenarios"]:
        if not each["gap"]:
            row = rates.setdefault(f"{metric_name(each)}, {each['labels']}", {})
            row[each["confidence"].capitalize()] = f"{each['disparity']:.1%}"
    kinds = ["Good", "Useless", "Misleading"]
    rows = [[name, *(own.get(kind, "-") for kind in kinds)] for name, own in rates.items()]
    return [["Labels for each group", *kinds], *rows]
