"""`fairdomain evaluate`: audit a trained model on labelled data, as it is and under each protocol's variants."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets import DatasetDict

from fairdomain_hf.data import DatasetFacts, describe, load_dataset
from fairdomain_hf.data.options import loader_keywords
from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.auditing import AuditPlan, save_with_gallery
from fairdomain_hf.inference.evaluation.protocol_summary import Outcome, summarise_protocols
from fairdomain_hf.inference.evaluation.protocols import PROTOCOL_OF, REWORDED, protocols_for, variants_of
from fairdomain_hf.inference.evaluation.settings import EvaluationSettings, plan_evaluation
from fairdomain_hf.inference.model_inputs import input_notes, told_frame, truncation_note
from fairdomain_hf.inference.predictor import Predictor, default_batch_size
from fairdomain_hf.inference.scorer import AGREEMENT, Batching, Scorer
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.models.hub.stored import model_place
from fairdomain_hf.reports import print_audit, save_audit
from fairdomain_hf.reports.protocols import SUMMARY_FILES, print_protocols, save_protocols
from fairdomain_hf.reports.saving import AUDIT_FILES, check_folder
from fairdomain_hf.scoring import Audit
from fairdomain_hf.scoring.cases import columns_named
from fairdomain_hf.settings import as_flag_text, settings_from
from fairdomain_hf.tables.groups import DEFAULT_BINS, columns_of

PROTOCOLS_FOLDER = "protocols"


@dataclass(frozen=True)
class Evaluation:
    """The ordinary audit, each variant's by name, and the contents of `summary.json` if any protocol was run."""

    audit: Audit
    variants: dict[str, Audit]
    summary: dict[str, Any] | None


def evaluate_model(model: str | Path, data: str | Path, output_dir: str | Path, **flags: Any) -> Evaluation:
    """Do what `fairdomain evaluate` does. `model` is a run's folder, a model's folder or a Hub id."""
    settings, folder = settings_from(EvaluationSettings, flags), Path(output_dir)
    refuse_model_folder(folder, model)
    check_folder(folder, AUDIT_FILES)
    check_folder(folder / PROTOCOLS_FOLDER, SUMMARY_FILES)
    predictor = Predictor.load(model, settings.device)
    processor, task = predictor.processor, predictor.model.task
    protocols = protocols_for(predictor, settings.protocols)
    loaded = _load(data, settings, predictor.model)
    settings = _with_model_defaults(settings, processor, describe(loaded))
    plan = plan_evaluation(settings, loaded, task, predictor.model.config.class_names, str(data))
    frame = told_frame(metadata(plan.rows), processor, str(data), settings.withhold, settings.prompt_column)
    usual = predictor.context(frame.to_dict("records"))
    variants, protocol_notes = variants_of(protocols, predictor, frame, usual, settings.rewriting(), settings.seed)
    for variant in variants:
        check_folder(folder / PROTOCOLS_FOLDER / variant.name, AUDIT_FILES)

    batching = Batching(settings.batch_size or default_batch_size(task, processor.image_size), quiet=False)
    scorer = Scorer(predictor, plan.rows, plan.classes, batching)
    scores, *variant_scores = scorer.scores([usual, *(variant.context for variant in variants)])
    notes = _notes(settings, plan, sum(map(len, loaded.values())))
    result, outcomes = plan.audit(scores, [*notes, *input_notes(frame, processor)]), {}
    for variant, found in zip(variants, variant_scores, strict=True):
        cut = truncation_note(processor, variant.context.prompts) if processor.text_length else []
        audit = plan.audit(found, [f"{variant.name}: {variant.description}", *notes, *cut])
        changed = variant.context.differs_from(usual)
        outcomes[variant.name] = Outcome(variant.description, audit, changed, found[columns_named(found, AGREEMENT)])
    if protocols and processor.text_length:
        protocol_notes += truncation_note(processor, usual.prompts)
    simulated = ["The images are simulated."] * plan.facts.simulated
    summary = summarise_protocols(result, outcomes, [*simulated, *protocol_notes]) if protocols else None

    _remove_earlier_variants(folder / PROTOCOLS_FOLDER)
    save_with_gallery(result, scorer, usual, folder)
    for name, outcome in outcomes.items():
        save_audit(outcome.audit, folder / PROTOCOLS_FOLDER / name)
    print_audit(result)
    if summary:
        save_protocols(summary, folder / PROTOCOLS_FOLDER)
        print_protocols(summary)
    print(f"\nOpen {folder / 'report.html'}" + f" and {folder / PROTOCOLS_FOLDER / 'summary.md'}" * bool(summary))
    return Evaluation(result, {name: outcome.audit for name, outcome in outcomes.items()}, summary)


def refuse_model_folder(folder: Path, model: str | Path) -> None:
    """A model's folder gets published, so patients' rows and pictures stay out of it."""
    place = Path(model_place(model))
    if (place / "config.json").is_file() and folder.resolve().is_relative_to(place.resolve()):
        raise InputError(f"{folder} lies in the model's folder, which is for publishing. Choose another --output-dir.")


def _load(data: str | Path, settings: EvaluationSettings, model: FairModel) -> DatasetDict:
    """Where two labels do not say which is positive, the model's own positive class does."""
    options: dict[str, Any] = loader_keywords(settings) | {"task": model.task}
    try:
        return load_dataset(data, **options)
    except InputError as error:
        positive = model.config.class_names[-1]
        if not settings.positive_label and "--positive-label" in str(error) and repr(positive) in str(error):
            options["positive_label"] = positive
            return load_dataset(data, **options)
        raise


def _with_model_defaults(settings: EvaluationSettings, processor: FairProcessor, facts: DatasetFacts) -> Any:
    """Unless the user says otherwise, audit what the model reads, cut where the model cuts it."""
    own = {name: edges for name, edges in processor.bins.items() if edges != DEFAULT_BINS.get(name)}
    read = [name for name in processor.attribute_groups if set(columns_of([name])) <= set(facts.attributes)]
    return replace(
        settings,
        attributes=",".join(read) if settings.attributes is None else settings.attributes,
        bins=as_flag_text("bins", own | dict(settings.cuts())),
    )


def _notes(settings: EvaluationSettings, plan: AuditPlan, all_rows: int) -> list[str]:
    notes = []
    if plan.facts.split_origin == "drawn" and plan.split == "test":
        notes.append(
            f"The data names no splits, so only a drawn test split is scored ({len(plan.rows)} of {all_rows} images). "
            "If the model never trained on this data, use --split all."
        )
    if settings.label_map:
        notes.append(f"The data's classes are mapped to the model's as {settings.label_map}. Nothing was fine-tuned.")
    if settings.prompt_column:
        notes.append(f"The prompts are those of the column {settings.prompt_column}.")
    return notes


def _remove_earlier_variants(folder: Path) -> None:
    """They would pass for this evaluation's. Only files that an evaluation writes are removed."""
    if not (folder / SUMMARY_FILES[0]).is_file():
        return
    for variant in _saved_variants(folder):
        for name in AUDIT_FILES:
            (variant / name).unlink(missing_ok=True)
        with suppress(OSError):
            variant.rmdir()
    for name in SUMMARY_FILES:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _saved_variants(folder: Path) -> set[Path]:
    patterns = (*PROTOCOL_OF, f"{REWORDED}-[0-9]*")
    return {path.parent for name in patterns for path in folder.glob(f"{name}/{AUDIT_FILES[0]}")}
