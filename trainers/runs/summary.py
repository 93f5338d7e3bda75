"""What a run says before it trains."""

from fairdomain_hf.inference.model_inputs import truncation_note
from fairdomain_hf.models.processing.processor import RARE_GROUPS
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.trainers.engine.defaults import precision_note
from fairdomain_hf.trainers.runs.assembly import is_architecture
from fairdomain_hf.trainers.runs.setup import PreparedRun


def headline(run: PreparedRun) -> str:
    recipe, trainer = run.recipe, run.trainer
    parts = {
        "FIA on": ",".join(trainer.network.config.fia_groups),
        "DAFN on": ",".join(trainer.network.config.dafn_groups),
        "LoRA of rank": recipe.lora and recipe.lora_rank,
    }
    extras = " and ".join(f"{part} {value}" for part, value in parts.items() if value)
    model = recipe.model if isinstance(recipe.model, str) else trainer.network.display_name
    rule = trainer.processor.voxel_rule
    return (
        f"{model}{extras and f' with {extras}'} by {recipe.method}, "
        f"{trainer.args.max_steps} steps of {trainer.batch_size} {rule or f'at {recipe.image_size} px'}"
    )


def summary(run: PreparedRun, checkpoint: str | None = None) -> str:
    recipe, trainer, facts = run.recipe, run.trainer, run.roles.facts
    images = "simulated images" if facts.simulated else "slices" if facts.volumes else "images"
    images = "volumes" if trainer.network.task.reads_patches else images
    lines = [f"Training {headline(run)}.", f"Source: {len(trainer.source)} {images} of {', '.join(run.roles.sources)}."]
    if run.roles.targets:
        use = f"{len(trainer.target)} {images}, without labels" if trainer.target else "unseen in training"
        lines.append(f"Target: {', '.join(run.roles.targets)}, {use}.")
    lines += facts.notes
    why = f", because {trainer.why_not_mirrored}" if trainer.why_not_mirrored else ""
    lines.append(f"Mirroring: {'on' if trainer.settings.flip else 'off'}{why}. --flip changes that.")
    if trainer.environments:
        lines.append(f"Environments ({recipe.environments}): {', '.join(trainer.environments.names)}.")
    if trainer.groups:
        sizes = zip(trainer.groups.labels, trainer.groups.sizes, strict=True)
        lines.append(f"Objective {recipe.objective}: {', '.join(f'{label} ({size})' for label, size in sizes)}.")
    if pooled := [name for name, groups in trainer.processor.attribute_groups.items() if RARE_GROUPS in groups]:
        lines.append(f"Groups of under {MIN_PATIENTS} patients are one unnamed group: {', '.join(pooled)}.")
    lines += truncation_note(trainer.processor, trainer.source.prompts) + trainer.summary()
    lines += precision_note(trainer.args)
    if is_architecture(recipe.model) and not recipe.backbone and (suggested := trainer.network.suggested_backbone):
        lines.append(f"The encoder starts from scratch. For real images, try --backbone {suggested}.")
    if images == "slices" and trainer.takes_patches:
        lines.append("This network reads one slice at a time. For one that reads volumes, try --model unet3d.")
    if checkpoint:
        lines.append(f"Resuming from {checkpoint}.")
    return "\n".join(lines)
