"""Train a segmenter that reads notes by FairVLM, and audit it. With no flags it runs on the simulated cohort.

accelerate launch examples/train_vlm.py --data scans/ --model samed --backbone facebook/sam-vit-base \\
    --attributes sex,age --output-dir runs/fairvlm

It takes every flag of `fairdomain train`.
"""

import sys

from fairdomain_hf import exit_on_bad_input
from fairdomain_hf.trainers import read_flags, train

if __name__ == "__main__":
    with exit_on_bad_input():
        options = read_flags(sys.argv[1:], data="simulated", model="lvit", method="fairvlm", output_dir="runs/fairvlm")
        if options["data"].partition(":")[0] == "simulated":
            options.setdefault("attributes", "race,gender")
        train(**options)
