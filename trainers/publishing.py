"""A run's `model/` folder, and its way to the Hub."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.card import model_card

if TYPE_CHECKING:
    from fairdomain_hf.trainers.run import Run


def take_hub_options(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the Hub's options from those for `TrainingArguments`: `Trainer` would upload the whole run."""
    options = {name: given.pop(name) for name in list(given) if name == "push_to_hub" or name.startswith("hub_")}
    if options.get("push_to_hub"):
        raise InputError("--push-to-hub is not supported. Upload RUN/model alone, with `hf upload --private`.")
    return options


def write_model(run: "Run", folder: Path) -> None:
    """Fill `folder`, which becomes `model/`, with the trained model, its processor and its card."""
    run.trainer.save_model(folder)
    facts = run.roles.facts
    model_card(run.trainer.network, run.recipe.method, facts.simulated, facts.licence).save(folder / "README.md")


def publish(run: "Run") -> None:
    """Runs in the main process once `run.audit` is set."""
