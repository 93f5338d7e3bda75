"""Adapt a segmenter to a new scanner, and audit it. With no flags it runs on the simulated cohort.

accelerate launch examples/train_seg.py --data scans/ --target new-scanner --backbone microsoft/resnet-18 \\
    --fia sex --attributes sex,age --output-dir runs/adapted

It takes every flag of `fairdomain train`.
"""

import sys

from fairdomain_hf import exit_on_bad_input
from fairdomain_hf.trainers import read_flags, train

if __name__ == "__main__":
    with exit_on_bad_input():
        train(**read_flags(sys.argv[1:], model="daformer", method="daformer", output_dir="runs/segmentation"))
