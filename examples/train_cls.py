"""Train a classifier to hold up on a scanner that it never sees, and audit it. With no flags it uses simulated data.

accelerate launch examples/train_cls.py --data scans/ --target new-scanner --backbone microsoft/resnet-18 \\
    --fia sex --attributes sex,age --output-dir runs/generalised

It takes every flag of `fairdomain train`.
"""

import sys

from fairdomain_hf import exit_on_bad_input, load_dataset
from fairdomain_hf.trainers import Run, Setup, read_flags


def main() -> None:
    # For a model of your own, say model=AutoModelForImageClassification.from_pretrained(...) or model=wrap(...).
    setup = Setup(**read_flags(sys.argv[1:], model="classifier", method="irm", output_dir="runs/classification"))

    # The data. Each row has an image, a label, a domain and the patient's attributes. Filter it here if you wish.
    data = load_dataset(setup.recipe.data, **setup.loader_options)
    rows = setup.divide(data)

    # The model. A linear head on --backbone, with a class for each of the source's labels.
    model, processor = setup.make_model(rows)

    # The trainer. With --method irm this is IRMTrainer, a transformers.Trainer.
    trainer = setup.method(
        model=model,
        args=setup.make_arguments(rows, model),
        train_dataset=rows.source,
        target_dataset=rows.target,  # None, unless the method adapts to the target
        eval_dataset=rows.validation,
        processing_class=processor,
        settings=setup.settings,  # or IRMSettings(penalty_weight=10)
        callbacks=[],  # such as EarlyStoppingCallback(3), with --load-best-model-at-end
        **setup.fairness_options,  # or attributes=["sex"], environments="domains"
    )

    run = Run.of(setup, rows, trainer)
    run.fit()  # trainer.train(), resumed if it was interrupted; then OUTPUT_DIR/model
    run.write_audit()  # each group's scores on the test split, in OUTPUT_DIR/audit/report.html


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
