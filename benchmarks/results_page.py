"""Write the tables of docs/results.md from the scores that `benchmarks/learning.py` kept."""

import json
import re
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results" / "learning"
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
METRIC_NAMES = {"dice": "Dice", "auc": "AUC"}


def heading(key: str) -> str:
    if "/" not in key:
        return key.capitalize()
    domain, metric, *class_name = key.split("/")
    return " ".join([f"`{domain}`", *(name for name in class_name if name != "class_1"), METRIC_NAMES[metric]])


def table(task: str) -> str:
    runs = sorted((RESULTS / task).glob("*.json"), key=lambda path: (not path.name.startswith("erm"), path.name))
    scores = pd.DataFrame([json.loads(path.read_text())["scores"] for path in runs])
    lines = [" | ".join(["Run", "Seeds", *map(heading, scores)]), " | ".join(["---"] * (2 + scores.shape[1]))]
    for name, seeds in scores.groupby([path.stem.rpartition("-")[0] for path in runs], sort=False):
        cells = [
            f"{seeds[key].mean():.3f}" + (f" ± {seeds[key].std():.3f}" if len(seeds) > 1 else "") for key in scores
        ]
        lines.append(" | ".join([f"`{name}`", str(len(seeds)), *cells]))
    return "".join(f"| {line} |\n" for line in lines)


def with_tables(page: str) -> str:
    """Each `<!-- task -->` comment is followed by that task's table."""
    return re.sub(r"<!-- ([\w-]+) -->\n(\|.*\n)*", lambda found: f"<!-- {found[1]} -->\n{table(found[1])}", page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
