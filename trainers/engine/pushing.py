"""Publish a trainer's finished model, and nothing else of its folder."""

import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import present
from fairdomain_hf.models.hub.destination import Destination

# The arguments that say where to publish, by the names that `Destination` has for them.
DESTINATION = {
    "repo_id": "hub_model_id",
    "private": "hub_private_repo",
    "token": "hub_token",
    "revision": "hub_revision",
}


def push_run(trainer: Any, commit_message: str | None = None, **options: Any) -> CommitInfo | None:
    """Publish what a trainer has trained, or else the `model/` that an earlier run left in its folder.

    `options` are those of `model.push_to_hub`, and override the trainer's arguments.
    """
    args = trainer.args
    if not args.should_save:
        return None
    folder = Path(args.output_dir) / "model"
    if not (trainer.step or folder.is_dir()):
        raise InputError(f"{args.output_dir} has no model to publish yet. Train it first.")
    where = {field: options.pop(field, None) for field in DESTINATION}
    where |= {field: getattr(args, name) for field, name in DESTINATION.items() if where[field] is None}
    if not where["repo_id"]:
        raise InputError('Name the model on the Hub, as push_to_hub(repo_id="ORG/NAME").')
    destination = Destination(**where)
    model, processor = (trainer.network, trainer.processor) if trainer.step else present(folder)
    # Saved afresh: what is published has the shim however old it is, and holds no user's file.
    with tempfile.TemporaryDirectory(dir=args.output_dir, prefix=".publishing-") as name:
        stage = Path(name)
        model.save_with_card(stage, tags=options.pop("tags", ()))
        processor.save_pretrained(stage)
        others = sorted(path.name for path in folder.glob("*") if not (stage / path.name).exists())
        commit = destination.upload(stage, commit_message, **options)
    print(f"Published the model to {commit.repo_url}{'' if destination.private is False else ', which is private'}.")
    if others:
        print(f"Not uploaded, as they are no part of a model: {', '.join(others)}.")
    return commit
