"""A simulated task in which only the prompt says whether to segment the cup or the rim.

    python benchmarks/prompt_task.py lvit --srcp true --split validation

Every image appears twice, once for each structure, so a model that ignores text cannot pass. The model is scored under
the wordings that it was trained on, under shuffled and empty prompts, and under two kinds of unseen wording.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from learning import RESULTS
from PIL import Image
from reports import device_name, keep

from fairdomain_hf import exit_on_bad_input, load_dataset
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.trainers import Run, read_flags

NAMES = {1: "neuroretinal rim", 2: "optic cup"}
SEEN = (
    "Please segment the {name} in this image of the eye.",
    "Segment the {name} of this {age}-year-old {race} patient.",
    "This patient is seen for glaucoma screening. Outline the {name}.",
)
# Written apart from SRCP's synonym table, and before any model was trained.
UNSEEN = (
    "Could you show me where the {name} lies?",
    "Only the {name} matters today, so colour in that part.",
    "We need an area measurement for the {name}.",
    "{name}, nothing else",
)
TRAINING = "--method fairvlm --attributes race --text-length 24 --max-steps 300"


def write_task(folder: Path) -> None:
    rng, table = np.random.default_rng(0), []
    folder.mkdir(parents=True)
    for split, rows in load_dataset("simulated:patients=300,size=64,disparity=0").items():
        for row in (row for row in rows if row["domain"] == "en-face"):
            for value, name in NAMES.items():
                file = f"{row['patient_id']}-{value}.png"
                row["image"].save(folder / file)
                Image.fromarray((np.asarray(row["mask"]) == value).astype(np.uint8)).save(folder / f"mask-{file}")
                words = {"name": name, "age": int(float(row["age"])), "race": row["race"].capitalize()}
                texts = {"text": rng.choice(SEEN).format(**words), "unseen": rng.choice(UNSEEN).format(**words)}
                known = {"patient_id": row["patient_id"], "split": split, "race": row["race"]}
                table.append({"file_name": file, "mask_file_name": f"mask-{file}"} | known | texts)
    pd.DataFrame(table).to_csv(folder / "metadata.csv", index=False)


def mean_dice(audit_folder: Path) -> float:
    return float(pd.read_csv(audit_folder / "cases.csv")["dice:class_1"].mean())


def measure(options: argparse.Namespace, extra: list[str]) -> None:
    data = options.runs / "data"
    if not data.exists():
        write_task(data)
    name = f"{options.model}{'' if options.srcp == 'true' else '-without-srcp'}-{options.seed}"
    flags = ["--model", options.model, *TRAINING.split(), "--srcp", options.srcp, *extra, "--seed", str(options.seed)]
    run = Run.prepare(**read_flags(flags), data=data, output_dir=options.runs / name)
    run.fit()
    scored = {"model": run.folder, "data": data, "split": options.split, "resamples": 100}
    seen, unseen = (run.folder / f"{options.split}-{wording}" for wording in ("seen", "unseen"))
    evaluate_model(**scored, output_dir=seen, protocols="prompts")
    evaluate_model(**scored, output_dir=unseen, protocols="none", prompt_column="unseen")
    scores = {
        "seen wordings": mean_dice(seen),
        "reworded by the rules": float(np.mean([mean_dice(path) for path in seen.glob("protocols/reworded-*")])),
        "unseen wordings": mean_dice(unseen),
        "shuffled": mean_dice(seen / "protocols" / "shuffled-prompts"),
        "empty": mean_dice(seen / "protocols" / "empty-prompts"),
    }
    print(name, json.dumps(scores))
    if options.split == "test":
        record = {"command": " ".join(["fairdomain train --data TASK", *flags]), "seed": options.seed, "scores": scores}
        keep(record | {"device": device_name(run.trainer.args)}, RESULTS / "prompt-task" / f"{name}.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model", choices=["samed", "lvit"])
    parser.add_argument("--srcp", choices=["true", "false"], default="true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--runs", type=Path, default=Path("runs/prompt-task"))
    with exit_on_bad_input():
        measure(*parser.parse_known_args())
