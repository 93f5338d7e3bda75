"""From a model and a new scanner's cases to a folder with the better model and the reasons for it."""

import copy
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import concatenate_datasets

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.files import check_folder, json_text, write_file, write_folder
from fairdomain_hf.inference.evaluation.command import rows_for_model
from fairdomain_hf.inference.labels import LABELS
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.seen import record_seen, run_of
from fairdomain_hf.inference.settings import refuse_model_folder
from fairdomain_hf.models import present
from fairdomain_hf.models.hub.card import Training, model_card
from fairdomain_hf.models.hub.destination import CARD_FILE
from fairdomain_hf.models.parts.lora import has_lora, merged
from fairdomain_hf.reports.adapt.terminal import print_adaptation
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.scoring.stats.group_scores import PairedScorer, ResampledScores, by_attribute
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tasks import Task
from fairdomain_hf.trainers.adapt.candidates import (
    MIN_UNLABELLED,
    BaseModel,
    Candidate,
    FineTuned,
    Halfway,
    NewWeights,
    Renormalised,
    trained_candidates,
)
from fairdomain_hf.trainers.adapt.choice import UNTOUCHED
from fairdomain_hf.trainers.adapt.cross_validation import NO_FIT, CrossValidation
from fairdomain_hf.trainers.adapt.label_fit import label_fit_of
from fairdomain_hf.trainers.adapt.last_layer import LastLayer
from fairdomain_hf.trainers.adapt.operating_point import OperatingPoint, rates_under
from fairdomain_hf.trainers.adapt.passes import Passes
from fairdomain_hf.trainers.adapt.selection import AdaptationData, select_data
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.engine import inputs

RECORD_FILE, FORMAT_VERSION = "adaptation.json", 1
ADAPTED, KEPT, UNCHECKED = "adapted", "kept", "unchecked"
MIN_LABELS = 8
WORTH_TRAINING = 100  # patients with a class, and as many without, who can show a gain in AUC of about 0.05
_ENOUGH_LABELS = {"dice": "10 to 40 patients", "auc": "100 patients, with 20 in each class,"}  # by the task's metric

Record = dict[str, Any]


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` did. The model is in `folder / "model"`, and `record` is the content of `adaptation.json`."""

    folder: Path
    record: Record

    @property
    def decision(self) -> str:
        """`adapted`, `kept` or `unchecked`."""
        return self.record["decision"]


@dataclass(frozen=True)
class Outcome:
    """The `chosen` candidate or None, its part of the record, and its predictions for patients that it did not see."""

    chosen: Candidate | None
    record: Record
    held_out: pd.DataFrame | None = None
    doubts_labels: bool = False


def adapt(model: Any, data: Any, output_dir: str | Path, processor: Any = None, **flags: Any) -> Adaptation:
    """Mend a model from a few labels of a new scanner, or keep it if nothing does better. The given one is not changed.

    Args:
        model: a run's folder, a model's folder, a Hub id, a model object, or a module from `wrap`.
        data: what `load_dataset` reads, such as a filled-in worklist, or a `Dataset`. Its test split is not used.
        output_dir: a new folder for `model/` and `adaptation.json`.
        processor: the image processor of a model object that was not loaded from a folder that holds one.
        flags: the command's flags, such as `target="new"` and `attributes=["age"]`.

    Example:
        >>> adapt("runs/first", "labelled.csv", "runs/mended", attributes=["age"]).decision
    """
    settings, folder = settings_from(AdaptSettings, flags), Path(output_dir).expanduser()
    refuse_model_folder(folder, model)
    check_folder(folder, False)
    # A stored model is loaded onto the best device. An object stays where it is.
    device = "cpu" if settings.use_cpu and isinstance(model, str | Path) else None
    given = Predictor.load(model, device, processor, settings.window, settings.grey_scaling)
    if settings.threshold and given.model.task.logit_axes:
        raise InputError(f"--threshold is for a classifier, and this model {given.model.task.activity}.")
    settings.bins = given.processor.bins | (settings.bins or {})
    rows = rows_for_model(data, settings, given, split="train")
    where = str(data) if isinstance(data, str | Path) else "The data"
    was_trained_here = bool(given.model.config.training_images)
    selected = select_data(rows, settings, given.model.task.label_column, run_of(model), where, was_trained_here)
    named_attributes, settings.attributes = settings.attributes, selected.attributes
    _refuse_too_few_labels(selected, given.model.task, settings)

    with tempfile.TemporaryDirectory() as scratch:
        base = _base_model(given, selected, settings, Path(scratch))
        point = _operating_point(base, selected, named_attributes)
        outcome = _checked(base, selected) if selected.n_patients >= MIN_LABELS else _unchecked(base, selected)
    chosen = outcome.chosen
    rule, rates = _decided(point, outcome, selected) if point else (None, None)
    record = {
        "format_version": FORMAT_VERSION,
        **outcome.record,
        "metric": given.model.task.metric,
        "target": selected.domains,
        "n_labelled_patients": selected.n_patients,
        "n_unlabelled_cases": len(selected.unlabelled or ()),
        "attributes": settings.attributes,
        "seed": settings.seed,
        "notes": selected.notes + (rule.notes if rule else []),
        "operating_point": rates,
        "source": _old_scanner(chosen, selected.old) if chosen and selected.old else None,
    }

    with write_folder(folder) as stage:
        if chosen:
            _save(chosen, selected, stage / "model")
        else:
            given.model.save_with_card(stage / "model")
            given.processor.save_pretrained(stage / "model")
        if rule and (chosen or settings.threshold is not None):
            rule.save(stage / "model")
        record_seen(stage, [selected.every_label.rows] if chosen and selected.every_label else [], earlier=model)
        write_file(stage / RECORD_FILE, json_text(record), private=True)
    print_adaptation(record, folder)
    return Adaptation(folder, record)


def _refuse_too_few_labels(data: AdaptationData, task: Task, settings: AdaptSettings) -> None:
    if data.n_patients < MIN_LABELS and not settings.unchecked:
        refusal = (
            f"{data.n_patients or 'No'} patients of the new scanner have a {task.label_column} that can score the "
            f"model, and with fewer than {MIN_LABELS} no change can be checked. About {_ENOUGH_LABELS[task.metric]} "
            "would do, as `fairdomain plan` chooses them. To change the model without a check, which can make it "
            "worse, add --unchecked."
        )
        raise InputError(" ".join([refusal, *data.notes]))


def _base_model(given: Predictor, data: AdaptationData, settings: AdaptSettings, scratch: Path) -> BaseModel:
    """After the checks that the labels are of the model's classes."""
    model = merged(given.model) if has_lora(given.model) else copy.deepcopy(given.model)
    model, processor = present(model.float(), given.processor.settled_by(data.facts.grey_scaling), training=True)
    model.requires_grad_(True).freeze()
    model.config.pretrained_backbone = True
    for cases in filter(None, (data.every_label, data.old)):
        pool = inputs.labelled_pool(cases.rows, model, processor)
        inputs.refuse_further_classes(pool, model.config.class_names)
    # No held-out score would show the loss of a class that no label has.
    labels, classes = LABELS[model.task], model.config.class_names
    if data.every_label and (absent := labels.absent_classes(data.every_label.rows, classes)):
        raise InputError(
            f"No labelled case has the model's class {listed(absent)}, so adapting would unlearn it. Label a few that "
            "do, or check --mask-values."
        )
    base = BaseModel(model, processor, settings, scratch, Passes(given))
    model.to(base.training_arguments().device)
    return base


def _cross_validation(base: BaseModel, data: AdaptationData) -> CrossValidation:
    """With the table that an audit of the given model would read."""
    assert data.labelled
    untouched, *undrawn = (base.passes.predictions(cases) for cases in (data.labelled, data.undrawn) if cases)
    scorer = PairedScorer(pd.concat([untouched, *undrawn], ignore_index=True), base.settings.for_scoring())
    return CrossValidation(data.labelled, data.learned, untouched, scorer, label_fit_of(untouched, scorer, base.model))


def _candidates(base: BaseModel, data: AdaptationData, validation: CrossValidation) -> Iterator[Candidate]:
    """Training takes minutes, so a classifier gets it only if the labels could show its worth, or on request."""
    if last_layer := LastLayer.if_possible(base, data.every_label, data.sample):
        yield last_layer
        labels, patients = pd.DataFrame(validation.label_fit.labels), validation.labelled.frame["patient_id"]
        rarer = np.minimum(*((labels == value).groupby(patients).any().sum() for value in (0, 1)))
        if rarer.mean() < WORTH_TRAINING and not (base.settings.max_steps or base.settings.learning_rate):
            return
    yield from trained_candidates(base, data.unlabelled, validation.divided_attributes, validation.helps)


def _checked(base: BaseModel, data: AdaptationData) -> Outcome:
    validation = _cross_validation(base, data)
    if np.isnan(validation.scores[UNTOUCHED].overall[0]):
        raise InputError("The labelled cases are all of one class, so no model can be scored. Label some of another.")
    label_fit = validation.label_fit
    untouched = label_fit.answers(validation.predictions[UNTOUCHED])
    if not (fault := label_fit.fault(untouched)):
        for candidate in _candidates(base, data, validation):
            validation.add(candidate)
    objections = {name: validation.objection(name) for name in validation.candidates}
    allowed = [name for name, reason in objections.items() if reason is None]
    best = validation.comparison.best(allowed)
    tried = [
        {"name": name, **_observed(scores), "objection": objections.get(name)}
        for name, scores in validation.scores.items()
    ]
    if best == UNTOUCHED:
        if set(objections.values()) == {NO_FIT} and not label_fit.fits(untouched):
            fault = (
                "The labels are not shown to fit their images. Check that each stands in its image's row, or add more."
            )
        record = _outcome(KEPT, best, fault or "No candidate is shown to do better without harm.", tried)
        return Outcome(None, record, validation.predictions[best], doubts_labels=bool(fault))
    overall, groups = validation.comparison.expected_gains(allowed)
    gain = {"overall": _gain(overall), "groups": by_attribute({group: _gain(each) for group, each in groups.items()})}
    reason = "Of the candidates that do no harm, it is the best for the worst group."
    if validation.candidates[best].is_held_near:
        reason = "The labels favour this change, and no group is shown to lose."
    record = _outcome(ADAPTED, best, reason, tried, gain)
    return Outcome(validation.candidates[best], record, validation.predictions[best])


def _unchecked(base: BaseModel, data: AdaptationData) -> Outcome:
    """The half steps, which did least harm where they could be checked."""
    whole_step: NewWeights | None
    if data.every_label:
        whole_step = LastLayer.if_possible(base, data.every_label, data.sample) or FineTuned(base)
    else:
        whole_step = Renormalised.if_possible(base, data.unlabelled)
    if whole_step is None:
        raise InputError(
            f"Without labels only batch norm can be adapted, from at least {MIN_UNLABELLED} images, and this model or "
            "data offers none. Label some cases, or train on the old scanner's labels with --method robust."
        )
    whole_step.fit([data.every_label] if data.every_label else [])
    chosen = Halfway(whole_step)
    reason = "Nothing shows that this helps, and it may harm. Label some cases before you use it."
    return Outcome(chosen, _outcome(UNCHECKED, chosen.name, reason, []))


def _operating_point(base: BaseModel, data: AdaptationData, attributes: list[str] | None) -> OperatingPoint | None:
    """A classifier's. A goal that these labels cannot fit is refused before any training."""
    if base.model.task.logit_axes:
        return None
    parts = [base.passes.predictions(cases) for cases in (data.labelled, data.sample) if cases]
    stored = base.passes.given.model.decision_rule
    point = OperatingPoint(base.model.task, pd.concat(parts, ignore_index=True), stored, base.settings, attributes)
    point.rule_for(point.untouched)
    return point


def _decided(point: OperatingPoint, outcome: Outcome, data: AdaptationData) -> tuple[DecisionRule, Record | None]:
    """The saved model's rule, and if it was checked, the rates before and after."""
    predictions, rule = point.untouched, replace(point.before, notes=[])
    if chosen := outcome.chosen:
        parts = [(data.labelled, outcome.held_out), (data.sample, None)]
        parts = [chosen.predict(cases) if known is None else known for cases, known in parts if cases]
        predictions = pd.concat(parts, ignore_index=True)
    if chosen or (point.settings.goals and not outcome.doubts_labels):
        rule = point.rule_for(predictions)
    if outcome.held_out is None:
        return rule, None
    audited = len(outcome.held_out) + len(data.undrawn or ())
    sides = {"before": (point.before, point.untouched), "after": (rule, predictions)}
    rates = {when: rates_under(own, table.head(audited), point.settings) for when, (own, table) in sides.items()}
    return rule, {"goals": rule.lasting_goals, **rates}


def _old_scanner(chosen: Candidate, cases: Cases) -> Record | None:
    """The scores on the source before and after. They take no part in the choice."""
    scorer = PairedScorer(chosen.base.passes.predictions(cases), chosen.base.settings.for_scoring())
    before, after = (scorer.by_group(scorer.measures(each)) for each in (None, chosen.predict(cases)))
    if np.isnan(before.overall[0]):
        return None
    return {"n_patients": scorer.n_patients(scorer.everyone), "before": _observed(before), "after": _observed(after)}


def _outcome(decision: str, chosen: str, reason: str, candidates: list[Record], gain: Record | None = None) -> Record:
    return {"decision": decision, "chosen": chosen, "reason": reason, "candidates": candidates, "gain": gain}


def _observed(scores: ResampledScores) -> Record:
    groups = by_attribute({group: float(each[0]) for group, each in scores.groups.items()})
    return {"overall": float(scores.overall[0]), "worst": float(scores.worst[0]), "groups": groups}


def _gain(resampled: np.ndarray) -> Record:
    return {"value": float(resampled.mean()), "interval": np.quantile(resampled, [0.025, 0.975]).tolist()}


def _save(chosen: Candidate, data: AdaptationData, folder: Path) -> None:
    """With a new card, as the old one's scores no longer hold."""
    images = concatenate_datasets([cases.rows for cases in (data.every_label, data.unlabelled) if cases])
    model = chosen.save(folder, images)
    facts, earlier = data.facts, model.card_for(folder, None).data
    n_patients = data.every_label.frame["patient_id"].nunique() if data.every_label else 0
    training = Training(
        method="adapt",
        simulated=facts.simulated or "simulated-data" in (earlier.get("tags") or ()),
        data_licence=facts.licence,
        n_images=len(data.every_label or ()),
        n_patients=n_patients if facts.has_patient_ids else None,
        domains=data.domains,
    )
    card = model_card(model, training, chosen.processor)
    card.text += "\nIt was adapted from another model, whose licence and limits, and those of its data, still apply.\n"
    card.save(folder / CARD_FILE)
