"""Train a segmenter that reads notes by FairVLM, and audit it. With no flags it runs on the simulated cohort.

accelerate launch examples/train_vlm.py --data scans/ --model samed --backbone facebook/sam-vit-base \\
    --attributes sex,age --output-dir runs/fairvlm

It takes every flag of `fairdomain train`.
"""

import sys

from fairdomain_hf import exit_on_bad_input, load_dataset
from fairdomain_hf.trainers import Run, Setup, read_flags


def main() -> None:
    # FairVLM works on groups of patients, so your own data needs --attributes.
    flags = read_flags(sys.argv[1:], data="simulated", model="lvit", method="fairvlm", output_dir="runs/fairvlm")
    if flags["data"].partition(":")[0] == "simulated":
        flags.setdefault("attributes", ["race", "gender"])
    setup = Setup(**flags)

    # The data. A row's `text` is its prompt. Where there is none, --prompt-template stands in.
    data = load_dataset(setup.recipe.data, **setup.loader_options)
    rows = setup.divide(data)

    # The model. It reads the prompt beside the image, and normalises its features by each patient's groups.
    model, processor = setup.make_model(rows)

    # The trainer. With --method fairvlm this is FairVLMTrainer, a transformers.Trainer.
    trainer = setup.method(
        model=model,
        args=setup.make_arguments(rows, model),
        train_dataset=rows.source,
        target_dataset=rows.target,
        eval_dataset=rows.validation,
        processing_class=processor,
        settings=setup.settings,  # or FairVLMSettings(counterfactual_count=2)
        callbacks=[],  # such as EarlyStoppingCallback(3), with --load-best-model-at-end
        **setup.fairness_options,  # or attributes=["sex", "age"]
    )

    run = Run.of(setup, rows, trainer)
    run.fit()  # trainer.train(), resumed if it was interrupted; then OUTPUT_DIR/model
    run.write_audit()  # each group's scores on the test split, in OUTPUT_DIR/audit/report.html


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
