"""Train one method on one of the measured tasks, and keep its scores in `benchmarks/results/learning/`.

    python benchmarks/learning.py chest-lvit fairvlm --seeds 0 1 2 --split validation --real-data FOLDER

Settings are chosen with `--split validation`, which keeps nothing. The same command without it then scores the same
trained models on the test split. `FOLDER` holds `chest_xray_lungs`.
"""

import argparse
import json
import time
from pathlib import Path

from reports import device_name, keep

from fairdomain_hf import exit_on_bad_input
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.trainers import Run, read_flags

RESULTS = Path(__file__).parent / "results" / "learning"
TASKS = {
    "chest-samed": "--data DATA/chest_xray_lungs --attributes sex,age --model samed --backbone facebook/sam-vit-base "
    "--image-size 224 --per-device-train-batch-size 2 --max-steps 150",
    "chest-lvit": "--data DATA/chest_xray_lungs --attributes sex,age --model lvit --image-size 112 "
    "--per-device-train-batch-size 4 --max-steps 250",
    "disparity": "--data simulated:patients=4000,size=64 --model fpn --attributes race --max-steps 600",
}


def overall_scores(results: list[dict]) -> dict[str, float]:
    return {
        "/".join(filter(None, (result["domain"], result["metric"], result["class_name"]))): result["overall"]
        for result in results
        if result["metric"] in ("dice", "auc")
    }


def disparity_scores(results: list[dict]) -> dict[str, float]:
    """The planted difference moves the border between cup and rim, so both have a gap."""
    scores = {}
    for result in results:
        if result["metric"] == "dice":
            groups = [group["value"] for group in result["groups"].values()]
            found = {"overall": result["overall"], "worst group": min(groups), "gap": result["gap"]}
            scores |= {f"{result['class_name']} {name}": value for name, value in found.items()}
    return scores


def measure(task: str, method: str, seed: int, options: argparse.Namespace, extra: list[str]) -> None:
    name = f"{options.label or method}-{seed}"
    flags = [*TASKS[task].split(), "--method", method, *extra, "--seed", str(seed)]
    located = [flag.replace("DATA", str(options.real_data), 1) if flag.startswith("DATA") else flag for flag in flags]
    run = Run.prepare(**read_flags(located), output_dir=options.runs / task / name, audit_split=options.split)
    began = time.process_time()
    run.fit()
    print(f"Training took {time.process_time() - began:.0f} CPU seconds.")
    if task == "disparity":
        scored = {"split": options.split, "domains": "en-face", "attributes": "race", "protocols": "none"}
        evaluate_model(run.folder, run.recipe.data, folder := run.folder / f"audit-{options.split}", **scored)
        scores = disparity_scores(json.loads((folder / "audit.json").read_text())["results"])
    else:
        run.write_audit()
        scores = overall_scores(run.audit.to_dict()["results"])
    print(name, json.dumps(scores))
    if options.split == "test":
        record = {"command": " ".join(["fairdomain train", *flags]), "seed": seed, "scores": scores}
        keep(record | {"device": device_name(run.trainer.args)}, RESULTS / task / f"{name}.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("method")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--label", help="the results' name, if further training flags make this more than the method")
    parser.add_argument("--real-data", type=Path, default=Path("data"), metavar="FOLDER")
    parser.add_argument("--runs", type=Path, default=Path("runs/learning"))
    options, extra = parser.parse_known_args()
    with exit_on_bad_input():
        for seed in options.seeds:
            measure(options.task, options.method, seed, options, extra)
