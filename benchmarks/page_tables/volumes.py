"""From the benchmarks of 3-D networks."""

from page_tables.kept import Table, read_json

PIPELINES = {
    "ours": "`predict`, 14 classes",
    "monai": "MONAI 1.6, 14 classes",
    "monai-nearest": "MONAI 1.6, taking labels back by nearest neighbour",
    "ours-100-classes": "`predict`, 100 classes",
}
SPLITS = ("validation", "test")
STAGES = {"before_the_change": "Before the change", "after_the_change": "After it", "adapted": "After `adapt`"}


def pipelines() -> Table:
    results = read_json("predict_3d")
    rows = []
    for name, title in PIPELINES.items():
        found = results[name]
        equal = f"{found['equal_to_monai']:.3%}" if "equal_to_monai" in found and name != "monai" else "-"
        rows.append([title, f"{found['cpu_seconds']:.1f} s", f"{found['peak_gb']:.1f} GB", equal])
    return [["Pipeline", "CPU time outside the network", "Peak memory", "Foreground equal to MONAI's"], *rows]


def training() -> Table:
    rows = [
        [seed, f"{run['cpu_seconds']} s", *(f"{run[split][0]:.3f} / {run[split][1]:.3f}" for split in SPLITS)]
        for seed, run in read_json("training_3d")["seeds"].items()
    ]
    return [["Seed", "CPU time", "Validation Dice, anterior / posterior", "Test Dice"], *rows]


def adapting() -> Table:
    results = read_json("training_3d")["adapted"]
    rows = [[title, *(f"{dice:.3f}" for dice in results[name])] for name, title in STAGES.items()]
    return [["Dice on 20 test volumes", "Anterior", "Posterior"], *rows]
