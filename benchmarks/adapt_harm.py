"""Give `adapt` shuffled labels, or another library's model, and score what it returns on the test split.

    python benchmarks/adapt_harm.py GRID_FOLDER --real-data FOLDER

`GRID_FOLDER` holds the `erm` runs of `fairdomain benchmark real-shifts`, whose own tables have `adapt` on true labels.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from datasets import Dataset, DatasetDict
from reports import keep
from transformers import SegformerConfig, SegformerForSemanticSegmentation, set_seed

import fairdomain_hf
from fairdomain_hf.inference.scorer import score_cases
from fairdomain_hf.models import present
from fairdomain_hf.scoring import group_scores
from fairdomain_hf.trainers import Run

RESULTS = Path(__file__).parent / "results" / "adapt_harm.json"
FUNDUS = ("refuge_cup_disc/with_drishti.csv", "0=background,1=rim,2=cup")


class Shift(NamedTuple):
    table: str
    mask_values: str | None
    source: str
    target: str
    labels: int
    column: str = "mask"


SHIFTS = {
    "skin": Shift("ham10000_lesions/metadata.csv", None, "vidir_molemax", "vidir_modern", 40),
    "drishti-to-refuge": Shift(*FUNDUS, "drishti", "refuge_canon", 10),
    "refuge-to-drishti": Shift(*FUNDUS, "refuge_canon", "drishti", 10),
    "lungs": Shift("jsrt_lungs/three_sites.csv", None, "shenzhen", "jsrt", 10),
    "tuberculosis": Shift("shenzhen_montgomery_lungs/metadata.csv", None, "shenzhen", "montgomery", 40, "label"),
}


def erm_run(grid: Path, source: str, model: str, seed: int) -> Path:
    """The plain model that was trained on the source."""
    for path in sorted(grid.glob(f"cells/erm-seed{seed}-*/recipe.yaml")):
        recipe = yaml.safe_load(path.read_text())
        is_plain = not any(recipe.get(name) for name in ("fia", "dafn", "objective", "pad", "hold_statistics"))
        if is_plain and recipe["model"] == model and recipe["source"] == [source]:
            return path.parent
    raise SystemExit(f"{grid} has no erm run on {source} with the seed {seed}.")


def stock_segformer(grid: Path, data: DatasetDict, shift: str, seed: int) -> Path:
    """The smallest SegFormer as transformers builds and saves it, trained on the source from scratch."""
    folder = grid / f"segformer-{shift}-seed{seed}"
    if not (folder / "model").exists():
        set_seed(seed)
        model = SegformerForSemanticSegmentation(SegformerConfig(num_labels=3 if SHIFTS[shift].mask_values else 2))
        budget = {"max_steps": 300, "image_size": 128, "save_strategy": "no", "seed": seed}
        roles = {"source": SHIFTS[shift].source, "target": SHIFTS[shift].target}
        Run.prepare(model=model, data=data, output_dir=folder, **roles, **budget).fit()
    return folder / "model"


def measure(shift: str, share: float, options: argparse.Namespace) -> dict:
    (table, mask_values, source, target, count, column), seed = SHIFTS[shift], options.seed
    task, model = ("segmentation", "fpn") if column == "mask" else ("classification", "classifier")
    data = fairdomain_hf.load_dataset(options.real_data / table, task=task, mask_values=mask_values)
    if options.segformer:
        model, start = "segformer", stock_segformer(options.grid, data, shift, seed)
    else:
        start = erm_run(options.grid, source, model, seed)
    data = data.filter(lambda name: name == target, input_columns="domain")
    drawn = data["train"].shuffle(seed).select(range(count)).select_columns(["image", column])
    moved, truth = round(share * count), drawn[:]
    labels = [truth[column][row] for row in (*np.roll(range(moved), 1), *range(moved, count))]
    rows = Dataset.from_dict(truth | {column: labels}, features=drawn.features)
    with tempfile.TemporaryDirectory() as folder:
        outcome = fairdomain_hf.adapt(start, rows, Path(folder) / "adapted", seed=seed)
        before, after = (
            group_scores(score_cases(*present(each), data["test"])).overall for each in (start, outcome.folder)
        )
    facts = {"shift": shift, "model": model, "labels": count, "shuffled": share, "seed": seed}
    return facts | {"decision": outcome.decision, "before": before, "after": after}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("grid", type=Path)
    parser.add_argument("--real-data", type=Path, required=True)
    parser.add_argument("--shifts", nargs="+", choices=SHIFTS, default=list(SHIFTS))
    parser.add_argument("--shuffled", type=float, nargs="+", default=[1.0, 0.5], help="the shares of labels to shuffle")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--segformer", action="store_true", help="start from a stock SegFormer, and not the grid's erm")
    parser.add_argument("--output", type=Path, default=RESULTS, help="rows that it holds already are kept")
    options = parser.parse_args()
    for shift in options.shifts:
        for share in options.shuffled:
            found = measure(shift, share, options)
            rows = [*(json.loads(options.output.read_text())["rows"] if options.output.exists() else []), found]
            latest = {tuple(row[name] for name in ("shift", "model", "shuffled", "seed")): row for row in rows}
            keep({"rows": list(latest.values())}, options.output)
