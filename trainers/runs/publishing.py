"""A run's `model/` and `adapter/` folders, and the model's way to the Hub."""

from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from fairdomain_hf.files import write_file, write_folder
from fairdomain_hf.models.adapters import save_adapter
from fairdomain_hf.models.hub.card import Training, model_card
from fairdomain_hf.models.hub.card_results import Results, add_results, read_card
from fairdomain_hf.models.hub.destination import CARD_FILE
from fairdomain_hf.models.parts.lora import has_lora
from fairdomain_hf.trainers.runs.assembly import is_architecture
from fairdomain_hf.trainers.runs.recipe import Recipe
from fairdomain_hf.trainers.runs.setup import PreparedRun


def write_model(run: PreparedRun, folder: Path) -> None:
    """Fill `folder`, which becomes `model/`, with the trained model, its processor and its card."""
    network = run.trainer.network
    run.trainer.save_model(folder)
    _new_card(run).save(folder / CARD_FILE)
    network.card_source = str((run.folder / "model").resolve()), {}
    if has_lora(network):  # before `model/` appears, since that marks the run as finished
        with write_folder(run.folder / "adapter", replace=True) as adapter:
            save_adapter(network, adapter, _bases(run.recipe))
            run.trainer.processor.save_pretrained(adapter)


def publish(run: PreparedRun) -> None:
    """Put the audit's results into the card, and upload if asked. Runs in the main process once `run.audit` is set."""
    folder, facts = run.folder / "model", run.roles.facts
    card = read_card(folder / CARD_FILE) if (folder / CARD_FILE).exists() else _new_card(run)
    split, task = run.recipe.audit_split, run.trainer.network.task.name
    add_results(card, Results(run.audit.to_dict(), split, task, facts.simulated, facts.has_patient_ids), folder)
    write_file(folder / CARD_FILE, str(card))
    if run.hub_options.get("push_to_hub"):
        run.trainer.push_to_hub()


def _new_card(run: PreparedRun) -> ModelCard:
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


def _bases(recipe: Recipe) -> dict[str, str | None]:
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
