"""Train a classifier to hold up on a scanner that it never sees, and audit it. With no flags it uses simulated data.

accelerate launch examples/train_cls.py --data scans/ --target new-scanner --backbone microsoft/resnet-18 \\
    --fia sex --attributes sex,age --output-dir runs/generalised

It takes every flag of `fairdomain train`.
"""

import sys

from fairdomain_hf import exit_on_bad_input
from fairdomain_hf.trainers import read_flags, train

if __name__ == "__main__":
    with exit_on_bad_input():
        train(**read_flags(sys.argv[1:], model="classifier", method="irm", output_dir="runs/classification"))
