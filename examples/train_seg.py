"""Adapt a segmenter to a new scanner, and audit it. With no flags it runs on the simulated cohort.

accelerate launch examples/train_seg.py --data scans/ --target new-scanner --backbone microsoft/resnet-18 \\
    --fia sex --attributes sex,age --output-dir runs/adapted

It takes every flag of `fairdomain train`.
"""

import sys

from fairdomain_hf import exit_on_bad_input, load_dataset
from fairdomain_hf.trainers import Run, Setup, read_flags


def main() -> None:
    # For a model of your own, add model=AutoModelForSemanticSegmentation.from_pretrained(...) or model=wrap(...).
    setup = Setup(**read_flags(sys.argv[1:], method="daformer", output_dir="runs/segmentation"))

    # The data. Each row has an image, a mask, a domain and the patient's attributes. Filter it here if you wish.
    data = load_dataset(setup.recipe.data, **setup.loader_options)
    rows = setup.divide(data)

    # The model. By default a light head on --backbone, with a class for each structure in the source's masks.
    model, processor = setup.make_model(rows)

    # The trainer. With --method daformer this is DAFormerTrainer, a transformers.Trainer.
    trainer = setup.method(
        model=model,
        args=setup.make_arguments(rows, model),
        train_dataset=rows.source,
        target_dataset=rows.target,  # the new scanner's images; their masks are never seen
        eval_dataset=rows.validation,
        processing_class=processor,
        settings=setup.settings,  # or DAFormerSettings(source_only=0.3)
        callbacks=[],  # such as EarlyStoppingCallback(3), with --load-best-model-at-end
        **setup.fairness_options,  # or attributes=["age"], objective="fcl"
    )

    run = Run.of(setup, rows, trainer)
    run.fit()  # trainer.train(), resumed if it was interrupted; then OUTPUT_DIR/model
    run.write_audit()  # each group's scores on the test split, in OUTPUT_DIR/audit/report.html


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
