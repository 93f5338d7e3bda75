"""Run by torchrun: train every method and objective, and leave each rank's state for the tests to compare."""

import gc
import shutil
import sys
from pathlib import Path

import torch

from fairdomain_hf import InputError
from fairdomain_hf.models import CLASSIFICATION
from fairdomain_hf.trainers.objectives import OBJECTIVES
from tests.trainers.lineup import LINEUP
from tests.trainers.tiny import VIT, Interrupt, prepared, text_encoder

SMALL = {"image_size": 32, "per_device_train_batch_size": 3, "per_device_eval_batch_size": 5, "max_steps": 6}
WRAPPED = {"model": "wrapped", "method": "daformer", "objective": "fcl", "attributes": "race"}
RUNS = LINEUP | {"wrapped": WRAPPED}
ODD_AUDIT = SMALL | {"attributes": "gender", "max_steps": 1}


def joined_runs(batch_size):
    """Runs with no batch norm and no chance in a step, so that it does not matter who holds which image."""
    plain = SMALL | {"augment": False, "flip": False, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
    plain |= {"max_steps": 3, "per_device_train_batch_size": batch_size, "attributes": "race,gender"}
    classifier = {"model": "classifier", "model_config": {"backbone_config": VIT, "unknown_rate": 0}, "dafn": "race"}
    runs = {
        name: (classifier if CLASSIFICATION in objective.tasks else {"model": "samed"}) | {"objective": name}
        for name, objective in OBJECTIVES.items()
    }
    runs["fcl-segmenter"] = {"model": "samed", "objective": "fcl"}
    runs |= {f"{name}-method": classifier | {"method": name, "environments": "gender"} for name in ("irm", "group-dro")}
    return {name: plain | settings for name, settings in runs.items()}


def state_with_arrays(trainer):
    arrays = {name: torch.from_numpy(array.copy()) for name, array in trainer._disk_arrays.items()}
    return trainer.model.state_dict() | arrays


def note_batches(trainer):
    batches, draw = [], trainer.next_batch
    trainer.next_batch = lambda: batches.append(draw()) or batches[-1]
    return batches


def train_every_method(folder, rank):
    found = {}
    for method, settings in RUNS.items():
        trainer = prepared(folder / method, **settings, **SMALL).trainer
        batches = note_batches(trainer)
        trainer.train()
        found[method] = state_with_arrays(trainer)
        found[f"{method} rows"] = torch.stack([batch.source.rows for batch in batches])
        found[f"{method} groups"] = [set(batch.source.groups.flatten().tolist()) for batch in batches]
    return found


def train_lora_with_unequal_counterfactuals(folder, rank):
    settings = SMALL | {"backbone": str(folder / "sam"), "model_config": None, "gradient_checkpointing": True}
    trainer = prepared(folder / "lora", "samed", "fairvlm", **settings).trainer
    # Rank 0 has none at all, so its step never reaches CPR.
    trainer.rewrites = [[prompt.upper()] * (rank * (1 + row % 3)) for row, prompt in enumerate(trainer.source.prompts)]
    trainer.train()
    return {"lora": state_with_arrays(trainer), "lora terms": trainer._loss_log.take_means()}


def train_on_halves(folder, rank):
    found = {}
    for name, settings in joined_runs(batch_size=2).items():
        trainer = prepared(folder / f"half-{name}", **settings).trainer
        trainer.train()
        found[f"half {name}"] = state_with_arrays(trainer)
    return found


def resume(folder, rank):
    settings = LINEUP["daformer"] | SMALL | {"save_strategy": "steps", "save_steps": 3}
    for interrupt_at in (4, 0):
        run = prepared(folder / "resumed", **settings)
        run.trainer.add_callback(Interrupt(interrupt_at))
        try:
            run.fit()
        except KeyboardInterrupt:
            continue
    return {"resumed": state_with_arrays(run.trainer)}


def fail_on_one_rank(folder, rank):
    def full_disk(_):
        raise OSError("No space left on device")

    found = {}
    for fault in ("disk", "loss"):
        trainer = prepared(folder / fault, "classifier", **SMALL, save_strategy="steps", save_steps=1).trainer
        if fault == "disk":
            trainer._fill_checkpoint = full_disk
        elif rank == 1:
            trainer.weighted = lambda losses, sample: losses + torch.inf  # and so the gradient stays finite
        try:
            trainer.train()
        except InputError as error:
            found[fault] = str(error)
    return found


def audit_an_odd_number(folder, rank):
    run = prepared(folder / "audited", **ODD_AUDIT)
    run.roles.audited = run.roles.audited.select(range(7))
    run.fit()
    if rank == 0:
        shutil.copytree(run.folder / "model", folder / "alone" / "model")
    run.write_audit()
    return {"score": run.trainer.evaluate(run.roles.audited)["eval_score"]}


def main(folder):
    text_encoder()  # once the ranks know of each other, only the first would save it
    gc.freeze()  # every run collects garbage, and would search all that the imports made
    rank, found = prepared(folder / "first", **SMALL).trainer.args.process_index, {}
    jobs = (train_every_method, train_lora_with_unequal_counterfactuals, train_on_halves, resume, fail_on_one_rank)
    for job in (*jobs, audit_an_odd_number):
        found |= job(folder, rank)
    torch.save(found, folder / f"rank{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
