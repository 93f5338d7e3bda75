"""Time a training step of this checkout beside one of an earlier checkout, and beside MONAI's FlexibleUNet.

    git worktree add ../before 020f23f
    python benchmarks/segmenters.py ../before --groups default --output benchmarks/results/segmenters/default.json

Every case is a process on one thread, and the processes take their steps in turn, so a busy machine slows all alike.
Times are CPU seconds. The encoder is a ResNet-18 with random weights, and the images are simulated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parents[1]
RESNET_18 = {"model_type": "resnet", "layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
USUAL = {"image_size": 256, "per_device_train_batch_size": 8}
ADAPTING = {"model": "daformer", "method": "daformer", "source_only": 0}
LARGE = {"image_size": 512, "per_device_train_batch_size": 2}
FIA = {"fia": "gender"}

# Each group runs together. A case has keywords of `train`, and says who runs it if this checkout does not.
GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {
        "default": {},
        "default in float32": {"bf16": False},
        "default with FIA": FIA,
        "earlier default": {"by": "earlier"},
        "MONAI": {"by": "monai", "bf16": False},
        "MONAI in bf16": {"by": "monai", "bf16": True},
    },
    "daformer": {
        "daformer": ADAPTING,
        "daformer with FIA": ADAPTING | FIA,
        "earlier daformer with FIA": ADAPTING | FIA | {"by": "earlier"},
    },
    "large": {
        "default, 512 px": LARGE,
        "default with FIA, 512 px": LARGE | FIA,
        "daformer, 512 px": ADAPTING | LARGE,
        "daformer with FIA, 512 px": ADAPTING | LARGE | FIA,
    },
}
RATIOS = [
    ("earlier default", "default"),
    ("MONAI", "default"),
    ("MONAI in bf16", "default"),
    ("earlier default", "default in float32"),
    ("MONAI", "default in float32"),
    ("earlier daformer with FIA", "daformer with FIA"),
    ("default with FIA", "default"),
    ("daformer with FIA", "daformer"),
    ("default with FIA, 512 px", "default, 512 px"),
    ("daformer with FIA, 512 px", "daformer, 512 px"),
]
MARK = "step took"


class Turns:
    """In a case's process: says what the last step took, and waits until the next is asked for."""

    def __init__(self) -> None:
        self.start = time.process_time()

    def end_step(self) -> None:
        print(f"\n{MARK} {time.process_time() - self.start}", flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self.start = time.process_time()


def train_ours(options: dict[str, Any], folder: Path) -> None:
    """Whole trainer steps, with the batch's fetching and augmentation."""
    from transformers import AutoConfig, AutoModel, TrainerCallback

    from fairdomain_hf.trainers import Run

    class TakingTurns(Turns, TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            self.end_step()

    AutoModel.from_config(AutoConfig.for_model(**RESNET_18)).save_pretrained(folder / "encoder")
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    data = f"simulated:patients=20,size={options['image_size']}"
    places = {"backbone": str(folder / "encoder"), "output_dir": folder / "run"}
    trainer = Run.prepare(data=data, max_steps=1000, **places | quiet | options).trainer
    trainer.add_callback(TakingTurns())
    trainer.train()


def train_monai(options: dict[str, Any]) -> None:
    """A bare loop on tensors in memory. In bf16 it is channels-last too, as ours is."""
    import torch
    from monai.networks.nets import FlexibleUNet

    count, side = options["per_device_train_batch_size"], options["image_size"]
    layout = torch.channels_last if options["bf16"] else torch.contiguous_format
    network = FlexibleUNet(3, 3, "resnet18", pretrained=False, spatial_dims=2).to(memory_format=layout)
    images = torch.randn(count, 3, side, side).contiguous(memory_format=layout)
    masks, optimiser = torch.randint(3, (count, side, side)), torch.optim.AdamW(network.parameters(), fused=True)
    turns = Turns()
    while True:
        with torch.autocast("cpu", enabled=options["bf16"]):
            loss = torch.nn.functional.cross_entropy(network(images), masks)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        turns.end_step()


def seconds_of_step(process: subprocess.Popen[str], name: str) -> float:
    for line in process.stdout or []:
        if line.startswith(MARK):
            return float(line.removeprefix(MARK))
    raise SystemExit(f"The case {name!r} failed.")


def time_group(cases: dict[str, dict[str, Any]], earlier: Path, steps: int) -> dict[str, list[float]]:
    """Each case's steps after its first, which only warms up."""
    with ExitStack() as stack:
        processes = {}
        for name, case in cases.items():
            checkout = earlier if case.get("by") == "earlier" else HERE
            environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
            command = [sys.executable, __file__, str(checkout), "--case", json.dumps(USUAL | case)]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[name] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            seconds_of_step(processes[name], name)
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(steps):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                seconds[name].append(seconds_of_step(process, name))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path, help="the checkout to compare with")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not (arguments.earlier / "fairdomain_hf").is_dir():
        parser.error(f"{arguments.earlier} is no checkout of fairdomain-hf.")
    if case := arguments.case:
        with tempfile.TemporaryDirectory() as folder:
            return train_monai(case) if case.pop("by", None) == "monai" else train_ours(case, Path(folder))

    import torch
    from reports import keep

    from fairdomain_hf.models.precision import has_native_bf16

    seconds = {}
    for group in arguments.groups:
        seconds |= time_group(GROUPS[group], arguments.earlier.resolve(), arguments.steps)
    ratios = {
        f"{slow} / {fast}": round(median(a / b for a, b in zip(seconds[slow], seconds[fast], strict=True)), 2)
        for slow, fast in RATIOS
        if slow in seconds
    }
    report = {
        "data": "simulated, with random weights",
        "torch": torch.__version__,
        "native_bf16": has_native_bf16(torch.device("cpu")),
        "steps": arguments.steps,
        "cpu_seconds": {name: round(median(each), 3) for name, each in seconds.items()},
        "ratios": ratios,
    }
    print(json.dumps(report, indent=2))
    keep(report, arguments.output)


if __name__ == "__main__":
    main()
