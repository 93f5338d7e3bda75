"""`fairdomain evaluate`: audit a model on a dataset, as it is and under each protocol's variants."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict

from fairdomain_hf.data import DatasetFacts, as_rows, describe
from fairdomain_hf.data.options import LoaderOptions, loader_keywords
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_folder
from fairdomain_hf.images import MaskCoding
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.evaluation.audit_plan import AuditPlan, save_with_gallery, subject
from fairdomain_hf.inference.evaluation.planning import plan_evaluation
from fairdomain_hf.inference.evaluation.protocol_summary import Outcome, summarise_protocols
from fairdomain_hf.inference.evaluation.protocols import PROTOCOL_OF, REWORDED, protocols_for, variants_of
from fairdomain_hf.inference.model_inputs import input_notes, told_frame, truncation_note
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.scorer import AGREEMENT, Batching, Scorer
from fairdomain_hf.inference.seen import run_of
from fairdomain_hf.inference.settings import EVERY_SPLIT, EvaluationSettings, refuse_model_folder
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.reports import AUDIT_FILES, print_audit, save_audit
from fairdomain_hf.reports.evaluate.protocols import SUMMARY_FILES, print_protocols, save_protocols
from fairdomain_hf.scoring.audit.command import Audit
from fairdomain_hf.scoring.cases.table import columns_named
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.groups import DEFAULT_BINS, columns_of
from fairdomain_hf.tables.labels import UnclearPositiveError, label_name
from fairdomain_hf.tasks import IGNORE, is_numbered, positive_class

PROTOCOLS_FOLDER = "protocols"


@dataclass(frozen=True)
class Evaluation:
    """The ordinary audit, each variant's by name, and the contents of `summary.json` if any protocol was run."""

    audit: Audit
    variants: dict[str, Audit]
    summary: dict[str, Any] | None


def evaluate_model(model: Any, data: Any, output_dir: str | Path, processor: Any = None, **flags: Any) -> Evaluation:
    """Do what `fairdomain evaluate` does.

    Args:
        model: a run's folder, a model's folder, a Hub id, a model object, or a module from `wrap`.
        data: what `load_dataset` reads, a `DatasetDict`, or a `Dataset`. One without a column `split` is all test.
        output_dir: where to save the audits.
        processor: the image processor of a model object that was not loaded from a folder that holds one.
        flags: the command's flags, such as `attributes=["sex", "age"]`.

    Example:
        >>> evaluate_model("runs/first", "cohort", "evaluation", attributes="age").audit.to_dict()["headline"]
    """
    settings, folder = settings_from(EvaluationSettings, flags), Path(output_dir).expanduser()
    refuse_model_folder(folder, model)
    check_folder(folder, AUDIT_FILES)
    check_folder(folder / PROTOCOLS_FOLDER, SUMMARY_FILES)
    predictor = Predictor.load(model, settings.device, processor, settings.window, settings.grey_scaling)
    # The predictor applies a rule, and its columns reach the audit. The audit itself applies a number or an aim.
    is_rule = not isinstance(settings.threshold, dict)
    predictor = replace(
        predictor, threshold=settings.threshold if is_rule else {}, positive_label=settings.positive_label
    )
    settings, rule = replace(settings, threshold=None) if is_rule else settings, predictor.rule
    processor, where = predictor.processor, str(data) if isinstance(data, str | Path) else "The data"
    protocols = protocols_for(predictor, settings.protocols)
    split = "test" if settings.split == EVERY_SPLIT else settings.split
    loaded = rows_for_model(data, settings, predictor, split, named_classes=not settings.label_map)
    settings = _with_model_defaults(settings, processor, describe(loaded))
    plan = plan_evaluation(settings, loaded, predictor.model.task, predictor.class_names, where, run_of(model))
    classes = _with_positive_last(plan, predictor, settings.positive_label)
    plan = replace(
        plan,
        classes=classes,
        options={**plan.options, **subject(model, data, predictor.model)},
    )
    frame = told_frame(plan.cases.frame, processor, where, settings.withhold, settings.prompt_column)
    plan = replace(plan, notes=[*plan.notes, *(rule.unread_groups(frame) if rule else [])])
    usual = predictor.context(frame.to_dict("records"))
    variants, protocol_notes = variants_of(protocols, predictor, frame, usual, settings.rewriting(), settings.seed)
    for variant in variants:
        check_folder(folder / PROTOCOLS_FOLDER / variant.name, AUDIT_FILES)

    batching = Batching(settings.batch_size or predictor.batch_size, quiet=False)
    scorer = Scorer(predictor, plan.cases, plan.classes, batching, settings.nsd_tolerance)
    scores, *variant_scores = scorer.scores([usual, *(variant.context for variant in variants)])
    result, outcomes = plan.audit(scores, input_notes(frame, processor)), {}
    for variant, found in zip(variants, variant_scores, strict=True):
        cut = truncation_note(processor, variant.context.prompts) if processor.text_length else []
        audit = plan.audit(found, [f"{variant.name}: {variant.description}", *cut])
        changed, agreement = variant.context.differs_from(usual), found[columns_named(found, AGREEMENT)]
        outcomes[variant.name] = Outcome(variant.description, audit, changed[audit.cases.index], agreement)
    if protocols and processor.text_length:
        protocol_notes += truncation_note(processor, usual.prompts)
    summary = summarise_protocols(result, outcomes, [*plan.simulated_note, *protocol_notes]) if protocols else None

    _remove_earlier_variants(folder / PROTOCOLS_FOLDER)
    save_with_gallery(result, scorer, usual, folder)
    for name, outcome in outcomes.items():
        save_audit(outcome.audit, folder / PROTOCOLS_FOLDER / name)
    print_audit(result, full=settings.full)
    if summary:
        save_protocols(summary, folder / PROTOCOLS_FOLDER)
        print_protocols(summary)
    further = f" and {folder / PROTOCOLS_FOLDER / 'summary.md'}" if summary else ""
    print(f"\nOpen {folder / 'report.html'}{further}")
    return Evaluation(result, {name: outcome.audit for name, outcome in outcomes.items()}, summary)


def rows_for_model(
    data: Any, options: LoaderOptions, predictor: Predictor, split: str, named_classes: bool = True
) -> DatasetDict:
    """Data, with or without labels, as a model is to read it. Grey levels are scaled as they were in its training.

    Args:
        split: where the rows of a lone `Dataset` go, unless it has a column `split`.
        named_classes: whether plain numbers in memory are indices of the model's classes.
    """
    scaling = predictor.processor.grey_scaling
    if options.mask_values and named_classes and all(map(is_numbered, predictor.class_names)):
        coding = MaskCoding.parse(options.mask_values)
        if (first := coding.indices.get(0, 0)) not in (0, IGNORE):
            raise InputError(
                f"The masks' 0 is {coding.class_names[first]}, and the model's classes have only numbers, so its "
                "class 0 may be that or the background. Name them in its id2label, or in evaluate's --label-map."
            )
    keywords = loader_keywords(options) | {"task": predictor.model.task.name, "grey_scaling": scaling}
    if isinstance(data, Dataset | Mapping) and named_classes and not options.mask_values:
        keywords["classes"] = predictor.numbered_classes
    if isinstance(data, Dataset) and "split" not in data.column_names:
        keywords["split"] = split
    try:
        return as_rows(data, labelled=False, **keywords)
    except UnclearPositiveError as error:  # The model may know which of two labels is the positive one.
        positive = predictor.positive_class() or positive_class(error.labels)
        if label_name(positive) not in error.labels:
            raise
        return as_rows(data, labelled=False, **keywords | {"positive_label": positive})


def _with_positive_last(plan: AuditPlan, predictor: Predictor, stated: str | None) -> ClassMap:
    if plan.facts.label_classes or not predictor.model.task.needs_positive(plan.classes.names):
        return predictor.in_order(plan.classes, plan.facts)
    positive = predictor.positive_class(stated)  # Without labels, the scored classes are the model's.
    return plan.classes.with_positive(None, plan.classes.names.index(positive) if positive else None)


def _with_model_defaults(settings: EvaluationSettings, processor: FairProcessor, facts: DatasetFacts) -> Any:
    """Unless the user says otherwise, audit what the model reads, cut where the model cuts it."""
    own = {name: edges for name, edges in processor.bins.items() if edges != DEFAULT_BINS.get(name)}
    read = [name for name in processor.attribute_groups if set(columns_of([name])) <= set(facts.attributes)]
    attributes = read if settings.attributes is None else settings.attributes
    return replace(settings, attributes=attributes, bins=own | (settings.bins or {}))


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
