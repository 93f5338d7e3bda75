"""Give `adapt` shuffled labels, and score what it returns on the test split.

    python benchmarks/adapt_harm.py GRID_FOLDER --real-data FOLDER

`GRID_FOLDER` holds the `erm` runs of `fairdomain benchmark real-shifts`, whose own tables have `adapt` on true labels.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import yaml
from datasets import Dataset
from reports import keep

import fairdomain_hf
from fairdomain_hf.inference.scorer import overall_score, score_cases
from fairdomain_hf.models import present

RESULTS = Path(__file__).parent / "results" / "adapt_harm.json"
FUNDUS = ("refuge_cup_disc/with_drishti.csv", "0=background,1=rim,2=cup")
SHIFTS = {  # the table and its mask values, the source, the target and the number of labels
    "skin": ("ham10000_lesions/metadata.csv", None, "vidir_molemax", "vidir_modern", 40),
    "drishti-to-refuge": (*FUNDUS, "drishti", "refuge_canon", 10),
    "refuge-to-drishti": (*FUNDUS, "refuge_canon", "drishti", 10),
    "lungs": ("jsrt_lungs/three_sites.csv", None, "shenzhen", "jsrt", 10),
}


def erm_run(grid: Path, source: str, seed: int) -> Path:
    """The plain segmenter that was trained on the source."""
    for path in sorted(grid.glob(f"cells/erm-seed{seed}-*/recipe.yaml")):
        recipe = yaml.safe_load(path.read_text())
        is_plain = not any(recipe.get(name) for name in ("fia", "dafn", "objective", "pad"))
        if is_plain and recipe["model"] == "fpn" and recipe["source"] == [source]:
            return path.parent
    raise SystemExit(f"{grid} has no erm run on {source} with the seed {seed}.")


def measure(shift: str, share: float, seed: int, options: argparse.Namespace) -> dict:
    table, mask_values, source, target, count = SHIFTS[shift]
    data = fairdomain_hf.load_dataset(options.real_data / table, task="segmentation", mask_values=mask_values)
    data = data.filter(lambda name: name == target, input_columns="domain")
    drawn = data["train"].shuffle(seed).select(range(count))[:]
    moved = round(share * count)
    masks = [drawn["mask"][row] for row in (*np.roll(range(moved), 1), *range(moved, count))]
    rows = Dataset.from_dict({"image": drawn["image"], "mask": masks})
    run = erm_run(options.grid, source, seed)
    with tempfile.TemporaryDirectory() as folder:
        outcome = fairdomain_hf.adapt(run, rows, Path(folder) / "adapted", seed=seed)
        before, after = (overall_score(score_cases(*present(model), data["test"])) for model in (run, outcome.folder))
    facts = {"shift": shift, "labels": count, "shuffled": share, "seed": seed}
    return facts | {"decision": outcome.decision, "before": before, "after": after}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("grid", type=Path)
    parser.add_argument("--real-data", type=Path, required=True)
    parser.add_argument("--shifts", nargs="+", choices=SHIFTS, default=list(SHIFTS))
    parser.add_argument("--shuffled", type=float, nargs="+", default=[1.0, 0.5], help="the shares of labels to shuffle")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=RESULTS, help="rows that it holds already are kept")
    options = parser.parse_args()
    for shift in options.shifts:
        for share in options.shuffled:
            found = measure(shift, share, options.seed, options)
            rows = [*(json.loads(options.output.read_text())["rows"] if options.output.exists() else []), found]
            keep(
                {"rows": list({(row["shift"], row["shuffled"], row["seed"]): row for row in rows}.values())},
                options.output,
            )
