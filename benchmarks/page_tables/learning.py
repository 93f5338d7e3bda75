"""From the files that `learning.py`, `prompt_task.py` and `prompt_yield.py` keep."""

import json

import pandas as pd

from page_tables.kept import RESULTS, Table, read_json, spread

METRIC_NAMES = {"dice": "Dice", "auc": "AUC"}


def heading(key: str) -> str:
    if "/" not in key:
        return key.capitalize()
    domain, metric, *class_name = key.split("/")
    return " ".join([f"`{domain}`", *(name for name in class_name if name != "class_1"), METRIC_NAMES[metric]])


def scores(task: str) -> Table:
    paths = (RESULTS / "learning" / task).glob("*.json")
    runs = sorted(paths, key=lambda path: (not path.name.startswith("erm"), path.name))
    found = pd.DataFrame([json.loads(path.read_text())["scores"] for path in runs])
    rows = [
        [f"`{name}`", str(len(seeds)), *(spread(seeds[key].mean(), seeds[key].std()) for key in found)]
        for name, seeds in found.groupby([path.stem.rpartition("-")[0] for path in runs], sort=False)
    ]
    return [["Run", "Seeds", *map(heading, found)], *rows]


def prompt_yield() -> Table:
    rows = [
        [
            f"{kinds['default']['notes']} real chest notes, {name}",
            *(f"{own['with_three'] / own['notes']:.0%}, {own['cpu_seconds']:.2f} s" for own in kinds.values()),
        ]
        for name, kinds in read_json("prompt_yield").items()
    ]
    return [["Distinct notes", "By default", "With `--rephrase false`"], *rows]
