"""The outcome of each requirement, as it may be saved."""

from fairdomain_hf.scoring.stats.estimates import Record


def safe_requirement(true: Record, results: list[Record]) -> Record:
    """The true outcome, with no name or figure but those that the saved `results` hold already."""
    blank = true | {"group": None, "value": None, "interval": None}
    keys = ["domain", "metric", "class_name", "leaves_out_empty", *(["attribute"] if true["attribute"] else [])]
    for result in filter(None, (each for whole in results for each in (whole, whole["non_empty"]))):
        if any(result[key] != true[key] for key in keys):
            continue
        if true["group"] is None:
            return blank | {"value": result["overall"], "interval": result["overall_interval"]}
        for name, group in result["groups"].items():
            if group.get("pooled", name) == true["group"]:
                return blank | {"group": name, "value": group["value"], "interval": group["interval"]}
    return blank
