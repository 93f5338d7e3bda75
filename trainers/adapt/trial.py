"""Try each candidate on patients that it was not trained on, and decide."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from tqdm.auto import tqdm

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.scorer import predictions
from fairdomain_hf.models import FairModel, FairProcessor
from fairdomain_hf.scoring.cases.masks import score_masks
from fairdomain_hf.trainers.adapt.candidates import CandidateFitter, Weights, held_out_folds, mean_weights
from fairdomain_hf.trainers.adapt.choice import UNTOUCHED, Panel, Scores, objection
from fairdomain_hf.trainers.adapt.label_fit import LabelFit, sketch
from fairdomain_hf.trainers.adapt.scanner import case_weights, groups_of
from fairdomain_hf.trainers.engine.inputs import labelled_pool

RENORMALISED = "renormalised"
NO_FIT = "its predictions fit their own labels no better than other images' labels"


@dataclass
class Answers:
    """A model's answers for some cases: the `values` that `Panel` scores, and the `sketches` that `LabelFit` reads."""

    values: np.ndarray
    sketches: np.ndarray

    def copy(self) -> "Answers":
        return Answers(self.values.copy(), self.sketches.copy())

    def fill(self, rows: np.ndarray, found: "Answers") -> None:
        self.values[rows], self.sketches[rows] = found.values, found.sketches


def answers_of(model: FairModel, processor: FairProcessor, cases: Cases) -> Answers:
    names = model.config.class_names
    if not model.task.has_masks:
        chances = np.stack(predictions(model, processor, cases.rows))[:, list(model.task.score_columns(names).values())]
        return Answers(chances, chances)
    values, sketches, step = [], [], 1 if cases.are_volumes else 64  # masks have their images' size
    for start in range(0, len(cases), step):
        some = cases.select(np.arange(len(cases)) // step == start // step)
        for case, mask in enumerate(predictions(model, processor, some.rows)):
            scores = score_masks(np.asarray(some.mask(case)), mask, names, distances=False)
            values.append([scores[f"dice:{name}"] for name in names[1:]])
            sketches.append(sketch(mask))
    return Answers(np.array(values, float), np.stack(sketches))


def panel_of(workshop: CandidateFitter, cases: Cases) -> Panel:
    model, settings, truth = workshop.model, workshop.settings, None
    if not model.task.has_masks:
        names, labels = (
            model.config.class_names,
            np.asarray(labelled_pool(cases.rows, model, workshop.processor).labels),
        )
        truth = np.eye(len(names))[labels] if model.task.exclusive else np.where(labels <= 1, labels, np.nan)
        truth = truth[:, list(model.task.score_columns(names).values())]
    patients = cases.frame["patient_id"].to_numpy()
    return Panel(patients, case_weights(cases.frame), groups_of(cases.frame, settings), truth, settings.seed)


@dataclass
class Trial:
    """The candidates, each with its held-out answers and the weights that it would be saved with."""

    workshop: CandidateFitter
    cases: Cases
    untouched: Answers
    answers: dict[str, Answers] = field(default_factory=dict)
    weights: dict[str, Weights] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.answers[UNTOUCHED] = self.untouched

    @cached_property
    def panel(self) -> Panel:
        return panel_of(self.workshop, self.cases)

    @cached_property
    def fit(self) -> LabelFit:
        if self.panel.truth is not None:
            return LabelFit(self.panel.truth, seed=self.panel.seed)
        masks = np.stack([sketch(np.asarray(self.cases.mask(case))) for case in range(len(self.cases))])
        return LabelFit(masks, len(self.workshop.model.config.class_names), self.panel.seed)

    def scores(self, name: str) -> Scores:
        return Scores.of(self.panel, self.answers[name].values)

    def try_all(self, unlabelled: Cases | None) -> None:
        self._try_fine_tuning("fine-tuned", halfway=True)
        counts = Counter(attribute for attribute, _ in self.panel.groups)
        if attributes := [attribute for attribute, count in counts.items() if count > 1]:
            self._try_fine_tuning("fine-tuned on balanced groups", balanced=attributes)
        if weights := self.workshop.renormalised(unlabelled):
            for name, each in ((RENORMALISED, weights), (f"half {RENORMALISED}", self.workshop.halfway(weights))):
                self.answers[name], self.weights[name] = self._answers(each, self.cases), each
            if self.scores(RENORMALISED).overall[0] > self.scores(UNTOUCHED).overall[0]:
                self._try_fine_tuning(f"{RENORMALISED} and fine-tuned", start=weights)

    def objection(self, name: str) -> str | None:
        """Why the candidate may not replace the model, or None if it may."""
        answers, panel = self.answers[name], self.panel
        if not self.fit.fits(answers.sketches):
            return NO_FIT
        if reason := objection(panel, self.scores(name), self.scores(UNTOUCHED)):
            return reason
        if panel.truth is None:
            own = self.fit.clearly_own(self.untouched.sketches, answers.sketches)
            if panel.scores(answers.values - self.untouched.values, own)[0] < 0:
                return "it loses on the masks that surely belong to their images, so others may not"
        return None

    def _try_fine_tuning(
        self, name: str, start: Weights | None = None, balanced: list[str] | None = None, halfway: bool = False
    ) -> None:
        """Each fold's model answers for the patients that it left out. The candidate is the mean of those models."""
        workshop, panel, members = self.workshop, self.panel, []
        half = f"half {name}"
        self.answers |= {each: self.untouched.copy() for each in [name, half][: 1 + halfway]}
        strata = None if panel.truth is None else np.nan_to_num(panel.truth)
        folds = list(held_out_folds(self.cases.frame, panel.groups, strata, panel.seed))
        for held_out in tqdm(folds, name.capitalize(), unit="fold", leave=False, disable=None):
            mixed = [each for each in balanced or [] if self._groups_among(~held_out, each) > 1]
            members.append(workshop.fine_tuned(self.cases.select(~held_out), start, mixed))
            cases = self.cases.select(held_out)
            self.answers[name].fill(held_out, self._answers(members[-1], cases))
            if halfway:
                self.answers[half].fill(held_out, self._answers(workshop.halfway(members[-1]), cases))
        self.weights[name] = mean_weights(*members)
        if halfway:
            self.weights[half] = workshop.halfway(self.weights[name])

    def _groups_among(self, rows: np.ndarray, attribute: str) -> int:
        return sum(members[rows].any() for (name, _), members in self.panel.groups.items() if name == attribute)

    def _answers(self, weights: Weights, cases: Cases) -> Answers:
        return answers_of(self.workshop.holding(weights), self.workshop.processor, cases)
