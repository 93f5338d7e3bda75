"""A simulated hospital for the engineer's guide. It downloads nothing.

python hospital.py prepare   # writes their-model/, a stock SegFormer, and new-scans/, without labels
python hospital.py label     # stands in for the labeller: fills in new/worklist.csv, as labelled.csv
"""

import argparse
from pathlib import Path

import pandas as pd


def prepare(patients: int, steps: int) -> None:
    from transformers import (
        SegformerConfig,
        SegformerForSemanticSegmentation,
        TrainingArguments,
        ViTImageProcessorPil,
        set_seed,
    )

    import fairdomain_hf
    from fairdomain_hf.trainers import FairTrainer

    def scans(domain: str, seed: int):
        rows = fairdomain_hf.load_dataset(f"simulated:patients={patients},size=64,seed={seed}")["train"]
        return rows.filter(lambda name: name == domain, input_columns="domain")

    set_seed(0)
    sizes = {
        "hidden_sizes": [16, 32, 48, 64],
        "depths": [1] * 4,
        "num_attention_heads": [1] * 4,
        "decoder_hidden_size": 32,
    }
    config = SegformerConfig(**sizes, strides=[2, 2, 2, 2], id2label={0: "background", 1: "rim", 2: "cup"})
    trainer = FairTrainer(
        SegformerForSemanticSegmentation(config),
        TrainingArguments("their-model", max_steps=steps, learning_rate=3e-3, save_strategy="no"),
        train_dataset=scans("en-face", seed=0),
        # Under transformers 5.17, SegFormer's own processor needs torchvision.
        processing_class=ViTImageProcessorPil(size={"height": 64, "width": 64}),
    )
    trainer.train()
    trainer.save_model("their-model")

    table = []
    for folder in ("new-scans", "outlines"):
        Path(folder).mkdir()
    for number, row in enumerate(scans("slo", seed=1)):
        row["image"].save(f"new-scans/{number}.png")
        row["mask"].save(f"outlines/{number}.png")
        table.append({"file_name": f"{number}.png", "patient_id": f"new-{number}", "race": row["race"]})
    pd.DataFrame(table).to_csv("new-scans/metadata.csv", index=False)


def label() -> None:
    worklist = pd.read_csv("new/worklist.csv", dtype=str)
    worklist["mask_file_name"] = [f"outlines/{Path(name).name}" for name in worklist["file_name"]]
    worklist.to_csv("labelled.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["prepare", "label"])
    parser.add_argument("--patients", type=int, default=800)
    parser.add_argument("--max-steps", type=int, default=300)
    options = parser.parse_args()
    prepare(options.patients, options.max_steps) if options.step == "prepare" else label()
