"""From a model and labelled rows to a saved audit, at the end of a run and in `fairdomain evaluate` alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from datasets import Dataset

from fairdomain_hf.data import DatasetFacts
from fairdomain_hf.groups import Bins, columns_of, parse_names
from fairdomain_hf.models.prediction import Context, Predictor
from fairdomain_hf.reports import WorstCases, print_audit, save_audit
from fairdomain_hf.scoring import Audit, audit
from fairdomain_hf.scoring.cases import columns_named
from fairdomain_hf.scoring.settings import Settings as AuditSettings
from fairdomain_hf.trainers.class_map import ClassMap
from fairdomain_hf.trainers.evaluation import Batching, Scorer
from fairdomain_hf.trainers.model_inputs import input_notes
from fairdomain_hf.trainers.pool import metadata

if TYPE_CHECKING:
    from fairdomain_hf.trainers.run import Run

EVERY_SPLIT = "all"


@dataclass(frozen=True)
class AuditPlan:
    """The rows to score and what to ask of them. `unlabelled` counts the split's rows that cannot be scored."""

    rows: Dataset
    facts: DatasetFacts
    classes: ClassMap
    split: str
    unlabelled: int
    attributes: list[str]
    bins: Bins
    sources: list[str]
    targets: list[str]
    resamples: int = AuditSettings.resamples
    seed: int = AuditSettings.seed

    def audit(self, scores: pd.DataFrame, notes: Sequence[str]) -> Audit:
        frame = metadata(self.rows)
        known = ["file_name", *["patient_id"] * self.facts.has_patient_ids, "domain", *columns_of(self.attributes)]
        scored = set(frame["domain"])  # a target may have no labels at all
        return audit(
            frame[known].join(scores),
            self.attributes,
            bins=self.bins,
            resamples=self.resamples,
            seed=self.seed,
            positive_label=self.classes.names[1] if "score" in scores else None,
            source=[domain for domain in self.sources if domain in scored],
            target=[domain for domain in self.targets if domain in scored],
            notes=[*self._notes(), *notes],
        )

    def _notes(self) -> list[str]:
        notes = ["The images are simulated."] if self.facts.simulated else []
        if self.split == EVERY_SPLIT:
            notes.append("Every split is scored. That is a fair test only of a model that trained on none of them.")
        elif self.split != "test":
            notes.append(f"These are scores on the {self.split} split.")
        if self.unlabelled:
            images = "images" if self.split == EVERY_SPLIT else f"{self.split} images"
            notes.append(f"{self.unlabelled} {images} have no label and are not scored.")
        return notes


def save_with_gallery(result: Audit, scorer: Scorer, context: Context, folder: Path) -> None:
    """The worst cases are predicted once more, so that no process has to keep or send pictures."""
    if not scorer.predictor.segments:
        return save_audit(result, folder)
    gallery = WorstCases(scorer.classes.names)
    dice = result.cases[columns_named(result.cases, "dice")].mean(axis=1).to_numpy()
    worst = np.argsort(dice, kind="stable")[: gallery.keep].tolist()
    for batch in Batching(scorer.batching.size).own(worst):
        for _, case, (prediction,) in scorer.predicted(batch, [context]):
            scores = scorer.case_scores(case, prediction, distances=False)
            gallery.add(case["file_name"], np.asarray(case["image"]), case["mask"], prediction, scores)
    save_audit(result, folder, gallery)


def audit_run(run: "Run") -> Any:
    """Audit the model as it was saved, so that the scores are those that its users will get.

    Every process must call it, and scores its share of the cases. Only the main one gets the audit.
    """
    args, roles, recipe = run.trainer.args, run.roles, run.recipe
    predictor = Predictor.load(run.folder / "model", args.device)
    model_classes = predictor.model.config.class_names
    data_classes = roles.facts.mask_classes if predictor.segments else roles.facts.label_classes
    plan = AuditPlan(
        rows=roles.audited,
        facts=roles.facts,
        classes=ClassMap.by_name(data_classes if predictor.segments else model_classes, data_classes, model_classes),
        split=recipe.audit_split,
        unlabelled=roles.unlabelled_in_audit,
        attributes=parse_names(recipe.attributes),
        bins=recipe.cuts(),
        sources=roles.sources if roles.targets else [],
        targets=roles.targets,
    )
    frame = metadata(plan.rows)
    context = predictor.context(frame.to_dict("records"))
    scorer = Scorer(predictor, plan.rows, plan.classes, Batching.of(args, quiet=args.disable_tqdm))
    (scores,) = scorer.scores([context])
    if not args.should_save:
        return None
    result = plan.audit(scores, input_notes(frame, predictor.processor))
    saved = run.folder / ("audit" if plan.split == "test" else f"audit-{plan.split}")
    save_with_gallery(result, scorer, context, saved)
    print_audit(result)
    print(f"The model is in {run.folder / 'model'}, and the report is {saved / 'report.html'}.")
    return result
