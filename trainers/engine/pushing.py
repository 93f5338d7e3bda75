"""Publish a trainer's finished model, and nothing else of its folder."""

import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from transformers import AutoModel, TrainingArguments

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.hub.destination import Destination

# The arguments that say where to publish, by the names that `Destination` has for them.
DESTINATION = {
    "repo_id": "hub_model_id",
    "private": "hub_private_repo",
    "token": "hub_token",
    "revision": "hub_revision",
}


def push_run(args: TrainingArguments, commit_message: str | None = None, **options: Any) -> CommitInfo | None:
    """Publish a finished run's `model/`. `options` are those of `model.push_to_hub`, and override the arguments."""
    if not args.should_save:
        return None
    folder = Path(args.output_dir) / "model"
    if not folder.is_dir():
        raise InputError(f"{args.output_dir} has no model to publish yet. Train it first.")
    where = {field: options.pop(field, None) for field in DESTINATION}
    where |= {field: getattr(args, name) for field, name in DESTINATION.items() if where[field] is None}
    if not where["repo_id"]:
        raise InputError('Name the model on the Hub, as push_to_hub(repo_id="ORG/NAME").')
    destination = Destination(**where)
    # Saved afresh: what is published is known to load, has the shim however old it is, and holds no user's file.
    with tempfile.TemporaryDirectory(dir=args.output_dir, prefix=".publishing-") as name:
        stage = Path(name)
        AutoModel.from_pretrained(folder).save_with_card(stage, tags=options.pop("tags", ()))
        FairProcessor.from_pretrained(folder).save_pretrained(stage)
        others = sorted(path.name for path in folder.iterdir() if not (stage / path.name).exists())
        commit = destination.upload(stage, commit_message, **options)
    print(f"Published {folder} to {commit.repo_url}{'' if destination.private is False else ', which is private'}.")
    if others:
        print(f"Not uploaded, as they are no part of a model: {', '.join(others)}.")
    return commit
