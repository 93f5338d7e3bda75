"""A run's `model/` and `adapter/` folders, and the model's way to the Hub."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import ModelCard, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_file, write_folder
from fairdomain_hf.models.adapters import save_adapter
from fairdomain_hf.models.hub.card import Training, model_card
from fairdomain_hf.models.hub.card_results import Results, add_results, read_card
from fairdomain_hf.models.hub.destination import CARD_FILE, Destination
from fairdomain_hf.models.parts.lora import has_lora
from fairdomain_hf.settings import flag_of
from fairdomain_hf.trainers.engine.pushing import DESTINATION
from fairdomain_hf.trainers.runs.assembly import is_architecture

if TYPE_CHECKING:
    from fairdomain_hf.trainers.runs.recipe import Recipe
    from fairdomain_hf.trainers.runs.run import Run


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


def write_model(run: "Run", folder: Path) -> None:
    """Fill `folder`, which becomes `model/`, with the trained model, its processor and its card."""
    network = run.trainer.network
    run.trainer.save_model(folder)
    _new_card(run).save(folder / CARD_FILE)
    network.card_source = str((run.folder / "model").resolve()), {}
    if has_lora(network):  # before `model/` appears, since that marks the run as finished
        with write_folder(run.folder / "adapter", replace=True) as adapter:
            save_adapter(network, adapter, _bases(run.recipe))
            run.trainer.processor.save_pretrained(adapter)


def publish(run: "Run") -> None:
    """Put the audit's results into the card, and upload if asked. Runs in the main process once `run.audit` is set."""
    folder, facts = run.folder / "model", run.roles.facts
    card = read_card(folder / CARD_FILE) if (folder / CARD_FILE).exists() else _new_card(run)
    split, task = run.recipe.audit_split, run.trainer.network.task.name
    add_results(card, Results(run.audit.to_dict(), split, task, facts.simulated, facts.has_patient_ids), folder)
    write_file(folder / CARD_FILE, str(card))
    if run.hub_options.get("push_to_hub"):
        run.trainer.push_to_hub()


def _new_card(run: "Run") -> ModelCard:
    recipe, facts, source = run.recipe, run.roles.facts, run.trainer.source.frame
    training = Training(
        method=recipe.method,
        simulated=facts.simulated,
        data_licence=facts.licence,
        objective=recipe.objective if recipe.objective_attributes else None,
        objective_attributes=", ".join(recipe.objective_attributes or ()) or None,
        lora_rank=recipe.lora_rank,
        bases=_bases(recipe),
        n_images=source["file_name"].nunique(),
        n_patients=source["patient_id"].nunique() if facts.has_patient_ids else None,
        domains=run.roles.sources,
    )
    return model_card(run.trainer.network, training, run.trainer.processor)


def _bases(recipe: "Recipe") -> dict[str, str | None]:
    """The Hub id of each pretrained part, or None for one that came from a folder, whose path must stay here."""
    named = {
        "model": None if is_architecture(recipe.model) else recipe.model,
        "backbone": recipe.backbone,
        "cnn": recipe.model_settings().get("cnn"),
        "text_encoder": recipe.text_encoder,
    }
    return {part: name if _is_hub_id(name) else None for part, name in named.items() if name is not None}


def _is_hub_id(name: Any) -> bool:
    """A folder may have been moved during the run, so it is not enough that there is none of this name."""
    try:
        return (
            isinstance(name, str)
            and not Path(name).exists()
            and isinstance(try_to_load_from_cache(name, "config.json"), str)
        )
    except HFValidationError:
        return False
