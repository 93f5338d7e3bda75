"""From a model and a new scanner's cases to a folder with the better model and the reasons for it."""

import copy
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from datasets import concatenate_datasets

from fairdomain_hf.data import describe
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import check_folder, json_text, write_file, write_folder
from fairdomain_hf.inference.evaluation.command import rows_for_model
from fairdomain_hf.inference.familiarity import remember_images
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.seen import record_seen, run_of
from fairdomain_hf.inference.settings import refuse_model_folder
from fairdomain_hf.models import FairModel, present
from fairdomain_hf.models.hub.card import Training, model_card
from fairdomain_hf.models.hub.destination import CARD_FILE
from fairdomain_hf.models.parts.lora import has_lora, merged
from fairdomain_hf.reports.adapt.terminal import print_adaptation
from fairdomain_hf.reports.wording import listed
from fairdomain_hf.settings import settings_from
from fairdomain_hf.trainers.adapt.candidates import MIN_UNLABELLED, CandidateFitter, Weights
from fairdomain_hf.trainers.adapt.choice import UNTOUCHED, Scores, best, unflattered_gains
from fairdomain_hf.trainers.adapt.scanner import NewScanner, new_scanner
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from fairdomain_hf.trainers.adapt.trial import NO_FIT, RENORMALISED, Trial, answers_of, panel_of
from fairdomain_hf.trainers.engine import inputs
from fairdomain_hf.trainers.engine.batches import Pool

RECORD_FILE, FORMAT_VERSION = "adaptation.json", 1
ADAPTED, KEPT, UNCHECKED = "adapted", "kept", "unchecked"
MIN_LABELS = 8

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
    given = Predictor.load(model, device, processor, settings.window)
    settings.bins = given.processor.bins | (settings.bins or {})
    rows = rows_for_model(data, settings, given, split="train")
    if settings.attributes is None:
        settings.attributes = [name for name in given.processor.attribute_groups if name in describe(rows).attributes]
    where = str(data) if isinstance(data, str | Path) else "The data"
    scanner = new_scanner(rows, settings, given.model.task.label_column, run_of(model), where)
    _refuse_too_few_labels(scanner, given.model, settings)

    with tempfile.TemporaryDirectory() as scratch:
        workshop = _workshop(given, scanner, settings, Path(scratch))
        can_check = scanner.n_patients >= MIN_LABELS
        weights, outcome = _checked(workshop, scanner, given) if can_check else _unchecked(workshop, scanner)
    changed = workshop.holding(weights) if weights else None
    record = {"format_version": FORMAT_VERSION, **outcome, **_setting_out(scanner, given.model, settings)}
    record["source"] = _old_scanner(workshop, scanner, given, changed)

    with write_folder(folder) as stage:
        if changed is None:
            given.model.save_with_card(stage / "model")
            given.processor.save_pretrained(stage / "model")
        else:
            used = [cases.rows for cases in (scanner.labelled, scanner.unlabelled) if cases]
            remember_images(changed, concatenate_datasets(used))
            _save_changed(changed, workshop, scanner, stage / "model")
        if changed is not None or run_of(model):
            trained = [scanner.labelled.rows] if scanner.labelled and changed is not None else []
            record_seen(stage, trained, earlier=model)
        write_file(stage / RECORD_FILE, json_text(record), private=True)
    print_adaptation(record, folder)
    return Adaptation(folder, record)


def _refuse_too_few_labels(scanner: NewScanner, model: FairModel, settings: AdaptSettings) -> None:
    if scanner.n_patients < MIN_LABELS and not settings.unchecked:
        enough = "10 to 40 patients" if model.task.has_masks else "100 patients, with 20 in each class,"
        raise InputError(
            f"{scanner.n_patients or 'No'} patients of the new scanner have a {model.task.label_column}, and with "
            f"fewer than {MIN_LABELS} no change can be checked. About {enough} would do, as `fairdomain plan` "
            "chooses them. To change the model without a check, which can make it worse, add --unchecked."
        )


def _workshop(given: Predictor, scanner: NewScanner, settings: AdaptSettings, scratch: Path) -> CandidateFitter:
    """On a trainable copy, after the checks that the labels are of the model's classes."""
    model = merged(given.model) if has_lora(given.model) else copy.deepcopy(given.model)
    model, processor = present(model.float(), given.processor, training=True)
    model.requires_grad_(True).freeze()
    model.config.pretrained_backbone = True
    for cases in filter(None, (scanner.labelled, scanner.old)):
        pool = inputs.labelled_pool(cases.rows, model, processor)
        if model.task.has_masks:
            inputs.refuse_further_classes(pool, model.config.class_names)
        if cases is scanner.labelled and model.task.exclusive:
            _refuse_absent_classes(pool, model.config.class_names)
    workshop = CandidateFitter(model, processor, settings, scratch)
    model.to(workshop.arguments().device)
    return workshop


def _refuse_absent_classes(pool: Pool, classes: list[str]) -> None:
    """Training would teach the model to give up such a class, and no held-out score would show it."""
    found = {
        int(index)
        for labels in (pool.masks() if pool.has_masks else [np.asarray(pool.labels)])
        for index in np.unique(labels)
    }
    if absent := [name for index, name in enumerate(classes) if index not in found]:
        raise InputError(
            f"No labelled case has the model's class {listed(absent)}, so adapting would unlearn it. Label a few that "
            "do, or check --mask-values."
        )


def _checked(workshop: CandidateFitter, scanner: NewScanner, given: Predictor) -> tuple[Weights | None, Record]:
    assert scanner.labelled
    trial = Trial(workshop, scanner.labelled, answers_of(given.model, given.processor, scanner.labelled))
    if np.isnan(trial.scores(UNTOUCHED).overall[0]):
        raise InputError("The labelled cases are all of one class, so no model can be scored. Label some of another.")
    if not (fault := trial.fit.fault(trial.untouched.sketches)):
        trial.try_all(scanner.unlabelled)
    scores = {name: trial.scores(name) for name in trial.answers}
    objections = {name: trial.objection(name) for name in trial.weights}
    chosen = best(scores, [name for name, reason in objections.items() if reason is None])
    candidates = [{"name": name, **_scores(each), "objection": objections.get(name)} for name, each in scores.items()]
    outcome = {"decision": KEPT, "chosen": chosen, "reason": None, "candidates": candidates, "gain": None}
    if chosen == UNTOUCHED:
        if not fault and set(objections.values()) == {NO_FIT} and not trial.fit.fits(trial.untouched.sketches):
            fault = (
                "The labels are not shown to fit their images. Check that each stands in its image's row, or add more."
            )
        return None, outcome | {"reason": fault or "No candidate is shown to do better without harm."}
    gains = unflattered_gains(trial.panel, {name: answers.values for name, answers in trial.answers.items()})
    overall = _gain(gains.pop(None))
    return trial.weights[chosen], outcome | {
        "decision": ADAPTED,
        "reason": "Of the candidates that do no harm, it is the best for the worst group.",
        "gain": {"overall": overall, "groups": _by_attribute({group: _gain(gain) for group, gain in gains.items()})},
    }


def _unchecked(workshop: CandidateFitter, scanner: NewScanner) -> tuple[Weights, Record]:
    """The half steps, which did least harm where they could be checked."""
    if scanner.labelled:
        name, weights = "fine-tuned", workshop.fine_tuned(scanner.labelled)
    elif renormalised := workshop.renormalised(scanner.unlabelled):
        name, weights = RENORMALISED, renormalised
    else:
        raise InputError(
            f"Without labels only batch norm can be adapted, from at least {MIN_UNLABELLED} images, and this model or "
            "data offers none. Label some cases, or train on the old scanner's labels with --method robust."
        )
    reason = "Nothing shows that this helps, and it may harm. Label some cases before you use it."
    outcome: Record = {
        "decision": UNCHECKED,
        "chosen": f"half {name}",
        "reason": reason,
        "candidates": [],
        "gain": None,
    }
    return workshop.halfway(weights), outcome


def _old_scanner(
    workshop: CandidateFitter, scanner: NewScanner, given: Predictor, changed: FairModel | None
) -> Record | None:
    """The scores on the source before and after. They take no part in the choice."""
    if not scanner.old or changed is None:
        return None
    panel = panel_of(workshop, scanner.old)
    before, after = (
        Scores.of(panel, answers_of(model, processor, scanner.old).values)
        for model, processor in ((given.model, given.processor), (changed, workshop.processor))
    )
    if np.isnan(before.overall[0]):
        return None
    return {"n_patients": len(set(panel.patients)), "before": _scores(before), "after": _scores(after)}


def _setting_out(scanner: NewScanner, model: FairModel, settings: AdaptSettings) -> Record:
    return {
        "metric": model.task.metric,
        "target": scanner.domains,
        "n_labelled_patients": scanner.n_patients,
        "n_unlabelled_cases": len(scanner.unlabelled or ()),
        "attributes": settings.attributes,
        "seed": settings.seed,
        "notes": scanner.notes,
    }


def _scores(scores: Scores) -> Record:
    groups = _by_attribute({group: float(each[0]) for group, each in scores.groups.items()})
    return {"overall": float(scores.overall[0]), "worst": float(scores.worst[0]), "groups": groups}


def _gain(resampled: np.ndarray) -> Record:
    return {"value": float(resampled.mean()), "interval": np.quantile(resampled, [0.025, 0.975]).tolist()}


def _by_attribute(values: Mapping[Any, Any]) -> dict[str, Record]:
    nested: dict[str, Record] = {}
    for (attribute, name), value in values.items():
        nested.setdefault(attribute, {})[name] = value
    return nested


def _save_changed(model: FairModel, workshop: CandidateFitter, scanner: NewScanner, folder: Path) -> None:
    """With a new card, as the old one's scores no longer hold."""
    model.save_pretrained(folder)
    workshop.processor.save_pretrained(folder)
    facts, earlier = scanner.facts, model.card_for(folder, None).data
    training = Training(
        method="adapt",
        simulated=facts.simulated or "simulated-data" in (earlier.get("tags") or ()),
        data_licence=facts.licence,
        n_images=len(scanner.labelled or ()),
        n_patients=scanner.n_patients if facts.has_patient_ids else None,
        domains=scanner.domains,
    )
    card = model_card(model, training, workshop.processor)
    card.text += "\nIt was adapted from another model, whose licence and limits, and those of its data, still apply.\n"
    card.save(folder / CARD_FILE)
