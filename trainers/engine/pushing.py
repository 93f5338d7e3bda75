"""Publish a trainer's finished model, and nothing else of its folder."""

import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import present
from fairdomain_hf.models.hub.destination import Destination
from fairdomain_hf.settings import flag_of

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


def take_hub_options(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options by which `Trainer` would upload the whole run, and refuse an upload that is bound to fail."""
    taken = given.keys() & {"push_to_hub", "hub_strategy", "hub_always_push"}
    options: dict[str, Any] = {name: given.pop(name) for name in taken}
    if not options.get("push_to_hub"):
        return options
    for name, harmless in (("hub_strategy", "end"), ("hub_always_push", False)):
        if options.get(name, harmless) != harmless:
            raise InputError(f"--push-to-hub publishes RUN/model once, at the end. Leave {flag_of(name)} out.")
    if not given.get("hub_model_id"):
        raise InputError("--push-to-hub publishes RUN/model, and needs a name for it: --hub-model-id ORG/NAME.")
    destination = Destination(**{field: given[name] for field, name in DESTINATION.items() if name in given})
    destination.check("You can also train without --push-to-hub, and add it to the same command later.")
    return options
