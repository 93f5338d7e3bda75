"""From the files that `rare_group.py` keeps. `trial` is `frozen` or `fine-tuned`."""

from page_tables.kept import Table, read_json

METRICS = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
GROUPS = {"dark": "Dark skin", "others": "The others", "all": "All", "gap": "Gap"}


def baseline(trial: str) -> Table:
    scores = read_json(f"rare-group/{trial}")["erm"]
    rows = [
        [name, *("{:.3f} ({:.3f} to {:.3f})".format(*scores[f"{group} {metric}"]) for group in GROUPS)]
        for metric, name in METRICS.items()
    ]
    return [["`erm`", *GROUPS.values()], *rows]


def changes(trial: str, *figures: str) -> Table:
    """Each figure is written as `dark/auc`."""
    kept, pairs = read_json(f"rare-group/{trial}"), [figure.split("/") for figure in figures]
    compared = kept["changes"] | {"fia, against the row above": kept["telling fia"]}
    rows = [
        [part, *("{:+.3f} ({:+.3f} to {:+.3f})".format(*own[" ".join(pair)]) for pair in pairs)]
        for part, own in compared.items()
    ]
    return [["Part", *(f"{GROUPS[group]}: {METRICS[metric]}" for group, metric in pairs)], *rows]


def search(trial: str) -> Table:
    rows = []
    for part, own in read_json(f"rare-group/{trial}")["search"].items():
        tried = {float(value): f"{value}: {auc:.3f}" for value, auc in own["tried"].items()}
        tried[own["chosen"]] = f"**{tried[own['chosen']]}**"
        rows.append([part, f"`{own['setting']}`", ", ".join(tried.values())])
    return [["Part", "Strength", "Each value's validation AUC; the chosen one is bold"], *rows]
