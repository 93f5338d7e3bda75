"""Run by torchrun: train every method, and leave each rank's state for the test to compare."""

import sys
from pathlib import Path

import torch

from tests.training.tiny import PAIRS, Interrupt, prepared


def keep(run, name):
    trainer = run.trainer
    arrays = {name: torch.from_numpy(array.copy()) for name, array in trainer._disk_arrays.items()}
    torch.save(trainer.model.state_dict() | arrays, folder / f"{name}-rank{trainer.args.process_index}.pt")


folder = Path(sys.argv[1])
settings = {"fia": "race", "max_steps": 8, "save_strategy": "steps", "save_steps": 4}
for method, model in {method: model for model, method in reversed(PAIRS)}.items():
    run = prepared(folder / method, model, method, **settings)
    run.fit()
    keep(run, method)
    if method == "daformer":
        run.write_audit()
        torch.save(run.trainer.next_batch().target.rows, folder / f"rows-rank{run.trainer.args.process_index}.pt")
        torch.save(run.trainer.evaluate(run.roles.audited.select(range(5))), folder / "score.pt")

for interrupt_at in (5, 0):
    run = prepared(folder / "resumed", "daformer", "daformer", **settings)
    run.trainer.add_callback(Interrupt(interrupt_at))
    try:
        run.fit()
    except KeyboardInterrupt:
        continue
    keep(run, "resumed")
torch.distributed.destroy_process_group()
