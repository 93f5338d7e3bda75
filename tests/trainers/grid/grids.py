"""Grids of tiny classifiers, the cheapest cells that train and are audited for real."""

import json

import pandas as pd
import yaml

from fairdomain_hf.cli import main
from tests.trainers.tiny import DATA, TINY_CONFIGS

BUDGET = {"max_steps": 4, "per_device_train_batch_size": 6, "image_size": 32}
SETTINGS = {
    "data": DATA,
    "model": "classifier",
    "model_config": TINY_CONFIGS["classifier"],
    "use_cpu": True,
    "disable_tqdm": True,
}


def write_grid(folder, rows, name="tiny", **changes):
    usual = {"attributes": ["gender"], "seeds": [0], "resamples": 100, "budget": BUDGET, "figures": []}
    document = usual | changes | {"settings": SETTINGS | changes.get("settings", {}), "rows": rows}
    (path := folder / f"{name}.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return path


def command(grid, output, *flags):
    """The exit status of `fairdomain benchmark`."""
    try:
        return main(["benchmark", str(grid), "--output-dir", str(output), *flags])
    except SystemExit as stop:
        return stop.code


def cells_of(report):
    return json.loads((report / "grid.json").read_text())["cells"]


def read_csv(path):
    return pd.read_csv(path, keep_default_na=False, na_values=dict.fromkeys(("mean", "sd", "value"), ""))
