"""Time whole trainer steps, data included, each beside its baseline.

    python benchmarks/steps.py --compile default reduce-overhead     the three workloads, on a GPU
    python benchmarks/steps.py --small                               the same on narrow networks, for a CPU
    python benchmarks/steps.py overhead counterfactuals              two comparisons that a CPU can make at full size

A GPU is timed by the clock, and a CPU by the process's CPU time. docs/reference/performance.md describes the cases.
"""

import argparse
import copy
import json
import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from reports import keep
from step_workloads import FULL, PLAIN, SEPARATE_PASSES, SMALL, make_trainer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import PrinterCallback, TrainerCallback, set_seed

WORKLOADS = ["daformer-fia", "irm-fia", "fairvlm"]
ON_GPU = torch.cuda.is_available()
host_time = time.perf_counter if ON_GPU else time.process_time


def settled_time() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return host_time()


@dataclass(frozen=True)
class Plan:
    """Steps are timed in laps, within which nothing waits for the device. The first laps only warm up."""

    small: bool = False
    laps: int = 5
    steps_per_lap: int = 10 if ON_GPU else 1
    warm_up_laps: int = 2

    def trainer(self, case: str, folder: str, **changes: Any) -> Any:
        set_seed(0)
        steps = {"max_steps": (self.warm_up_laps + self.laps) * self.steps_per_lap}
        trainer = make_trainer((SMALL if self.small else FULL)[case] | steps | changes, Path(folder))
        trainer.remove_callback(PrinterCallback)
        return trainer


class Laps(TrainerCallback):
    """Notes the seconds a step took in each lap, and those spent fetching rows. `between` runs off the clock."""

    def __init__(self, trainer: Any, plan: Plan, between: Callable[[], None] = lambda: None) -> None:
        self.steps, self.between = plan.steps_per_lap, between
        self.seconds: list[float] = []
        self.fetching = [0.0]
        for pool in (trainer.source, trainer.target):
            if pool is not None:
                pool.take = self.timed(pool.take)
        trainer.add_callback(self)

    def timed(self, take: Callable[..., Any]) -> Callable[..., Any]:
        def timed_take(*arguments: Any) -> Any:
            start = host_time()
            sample = take(*arguments)
            self.fetching[-1] += (host_time() - start) / self.steps
            return sample

        return timed_take

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start = settled_time()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self.steps == 0:
            self.seconds.append((settled_time() - self.start) / self.steps)
            self.fetching.append(0.0)
            self.between()
            self.start = settled_time()


class OperatorCount(TorchDispatchMode):
    """Counts the operators of a trainer's first forward and backward pass. All but views launch a kernel, or nearly."""

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        self.count = 0

        def counted_step(*arguments: Any) -> Any:
            del trainer.training_step
            with self:
                return trainer.training_step(*arguments)

        trainer.training_step = counted_step

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (operator.is_view or operator is torch.ops.aten._unsafe_view.default)
        return operator(*args, **kwargs or {})


def peak_memory() -> int:
    if ON_GPU:
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_path(plan: Plan, workload: str, path: str, changes: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, sdpa_kernel(SDPBackend.MATH) if path == "plain" else nullcontext():
        trainer = plan.trainer(workload, folder, **changes)
        laps, operators = Laps(trainer, plan), None if trainer.args.torch_compile else OperatorCount(trainer)
        loss = trainer.train().training_loss
    seconds, fetching = laps.seconds[plan.warm_up_laps :], laps.fetching[plan.warm_up_laps :]
    return {
        "precision": trainer.args.mixed_precision.replace("no", "fp32"),
        "step_ms": round(1000 * median(seconds), 1),
        "warm_up_s": round(sum(laps.seconds[: plan.warm_up_laps]) * plan.steps_per_lap, 1),
        "data_share": round(sum(fetching) / sum(seconds), 4),
        "peak_memory_mb": round(peak_memory() / 1e6),
        "operators": operators and operators.count,
        "mean_loss": round(loss, 5),
    }


def in_new_process(*arguments: Any) -> dict[str, Any]:
    """So that no path inherits another's memory or settings, and one that fails does not cost the others' figures."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            return process.submit(time_path, *arguments).result()
        except Exception as error:
            return {"error": f"{type(error).__name__}: {str(error)[:300]}"}


def time_workload(
    plan: Plan, workload: str, compiled: dict[str, dict[str, Any]], run: Callable[..., dict[str, Any]] = in_new_process
) -> dict[str, Any]:
    paths = {"plain": PLAIN | SEPARATE_PASSES.get(workload, {}), "tuned": {}} | compiled
    if workload == "irm-fia":
        paths |= {f"{path} without FIA": changes | {"fia": None} for path, changes in paths.items() if path != "plain"}
    results = {path: run(plan, workload, path, changes) for path, changes in paths.items()}
    times = {path: result["step_ms"] for path, result in results.items() if "error" not in result}
    for path, milliseconds in times.items():
        if "plain" in times and not path.endswith("without FIA"):
            results[path]["speed_up"] = round(times["plain"] / milliseconds, 2)
        if without := times.get(f"{path} without FIA"):
            results[path]["fia_cost"] = round(milliseconds / without - 1, 3)
    return results


def compared(plan: Plan, **seconds: list[float]) -> dict[str, Any]:
    """Two kinds of step that took turns. The ratio is the first's time over the second's, within each turn."""
    kept = {name: laps[plan.warm_up_laps :] for name, laps in seconds.items()}
    ratios = np.divide(*kept.values())
    times = {f"{name}_ms": round(1000 * median(laps), 1) for name, laps in kept.items()}
    return times | {
        "ratio": round(median(ratios), 3),
        "ratio_quartiles": np.quantile(ratios, [0.25, 0.75]).round(3).tolist(),
    }


def time_overhead(plan: Plan) -> dict[str, Any]:
    """`erm` through the trainer, against the least loop that trains the same model on tensors in memory."""
    with tempfile.TemporaryDirectory() as folder:
        trainer, bare_seconds = plan.trainer("overhead", folder, bf16=False), []
        model, sample = copy.deepcopy(trainer.network), trainer.next_batch().source
        pixel_values = trainer.processor.normalise(sample.pixels)
        optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

        def bare_lap() -> None:
            start = settled_time()
            for _ in range(plan.steps_per_lap):
                model(pixel_values, labels=sample.labels).loss.backward()
                optimiser.step()
                optimiser.zero_grad()
            bare_seconds.append((settled_time() - start) / plan.steps_per_lap)

        laps = Laps(trainer, plan, bare_lap)
        trainer.train()
    return compared(plan, trainer=laps.seconds, bare=bare_seconds)


def time_counterfactuals(plan: Plan) -> dict[str, Any]:
    """One FairVLM trainer, whose prompts have three counterfactuals in every other lap and none in between."""
    with tempfile.TemporaryDirectory() as folder:
        steps = 2 * (plan.warm_up_laps + plan.laps) * plan.steps_per_lap
        trainer = plan.trainer("counterfactuals", folder, max_steps=steps)
        turns = [trainer.rewrites, [[] for _ in trainer.rewrites]]
        laps = Laps(trainer, plan, lambda: setattr(trainer, "rewrites", turns[len(laps.seconds) % 2]))
        trainer.train()
    return compared(plan, three=laps.seconds[0::2], none=laps.seconds[1::2])


COMPARISONS = {"overhead": time_overhead, "counterfactuals": time_counterfactuals}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=WORKLOADS, help=f"any of {', '.join(FULL)}")
    parser.add_argument("--small", action="store_true", help="narrow networks and 64 px images")
    parser.add_argument("--laps", type=int, default=Plan.laps)
    parser.add_argument("--compile", nargs="+", default=[], metavar="MODE", help="also time these torch.compile modes")
    parser.add_argument("--backend", default="inductor", help="that of torch.compile")
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    if not set(arguments.cases) <= FULL.keys() or arguments.laps < 1:
        parser.error(f"Name any of {', '.join(FULL)}, and at least one lap.")
    plan = Plan(arguments.small, arguments.laps)
    compiled = {
        f"compiled ({mode})": {"torch_compile_backend": arguments.backend, "torch_compile_mode": mode}
        for mode in arguments.compile
    }
    results: dict[str, Any] = {}
    report = {
        "data": "simulated, with random weights",
        "device": torch.cuda.get_device_name() if ON_GPU else f"{platform.machine()} CPU",
        "threads": torch.get_num_threads(),
        "versions": {name: version(name) for name in ("torch", "transformers", "accelerate")},
        "plan": asdict(plan),
        "results": results,
    }
    for case in arguments.cases:
        results[case] = COMPARISONS[case](plan) if case in COMPARISONS else time_workload(plan, case, compiled)
        print(case, json.dumps(results[case], indent=2), flush=True)
        keep(report, arguments.output)  # after each, so that a stopped run keeps its figures
    if any("error" in path for case in WORKLOADS for path in results.get(case, {}).values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
