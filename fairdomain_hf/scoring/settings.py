"""The options of `audit`, `plan` and `compare`. They are the flags and Python's keywords, and need no NumPy."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from fairdomain_hf.errors import InputError, listed
from fairdomain_hf.settings import Checked, setting
from fairdomain_hf.tables.flags import IDS_WITHIN_HELP, parse_bins, parse_mask_values, parse_names, parse_pairs
from fairdomain_hf.tasks import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    from fairdomain_hf.scoring.cases.decision import DecisionRule

DEFAULT_MARGIN = 0.05
MIN_RESAMPLES, MAX_RESAMPLES = 100, 20_000
AIMS = ("sensitivity", "specificity")
FAILING = ("degraded", "disparity", "inconclusive")  # the gravest first
SCALINGS = ("fairdomain", "fairvlm", "std")
USUAL_SPREAD = 0.1  # the standard deviation of Dice that is assumed before any is measured
BLANK_HELP = "what a finding's empty label means: negative or ignore"
UNCERTAIN_HELP = "what a finding's label of -1 means: positive, negative or ignore"

Names = str | Iterable[str] | None
Numbers = float | str | Mapping[str, float]
Threshold: TypeAlias = "dict[str, float] | DecisionRule | None"
_NUMBERS = re.compile(r"[-+\d.,eE\s]*")


def named_numbers(given: Numbers, flag: str, example: str) -> dict[str, float]:
    """`"0.05,hd95=2"` as `{"": 0.05, "hd95": 2.0}`."""
    written = (each.rpartition("=")[::2] for each in str(given).split(",") if each.strip())
    pairs: list[tuple[Any, Any]] = list(given.items() if isinstance(given, Mapping) else written)
    try:
        numbers = {" ".join(str(name).lower().split()): float(value) for name, value in pairs}
    except (TypeError, ValueError):
        numbers = {}
    if len(numbers) < len(pairs) or not all(map(math.isfinite, numbers.values())):
        raise InputError(f"Cannot read {flag} {given}. Write it like {example}: finite numbers with a decimal point.")
    return numbers


def read_margin(given: Numbers) -> dict[str, float]:
    margins = named_numbers(given, "--margin", "0.05 or 0.05,hd95=2")
    if not all(margin > 0 for margin in margins.values()):
        raise InputError("--margin is the largest gap that you would accept, and must be above zero.")
    return margins


def read_floors(given: Numbers) -> dict[str, float]:
    floors = named_numbers(given, "--require", "dice=0.8")
    if "" in floors:
        raise InputError(f"--require {given} names no metric. Write it like dice=0.8, with a decimal point.")
    return floors


def _saved_rule(given: Any) -> "DecisionRule | None":
    """The rule, if `given` is one or names one. Text that reads as numbers is never a path."""
    if isinstance(given, Mapping | Real) or (isinstance(given, str) and _NUMBERS.fullmatch(given)):
        return None
    from fairdomain_hf.scoring.cases.decision import DecisionRule  # it loads NumPy, which --help does without

    if isinstance(given, DecisionRule):
        return given
    if isinstance(given, str | os.PathLike) and os.path.exists(os.path.expanduser(given)):
        return DecisionRule.load(Path(given))
    if "=" not in str(given):
        raise InputError(f"Cannot read --threshold {given}. It is no finite number, no goal and no saved rule's path.")
    return None


def read_threshold(given: Any) -> Threshold:
    """A number under the name "", an aim such as `{"sensitivity": 0.9}`, a rule, or for `none` an empty dict."""
    if given == {} or (isinstance(given, str) and given.strip().lower() == "none"):
        return {}
    if rule := _saved_rule(given):
        return rule
    found = named_numbers(given, "--threshold", "0.3 or sensitivity=0.9")
    if len(found) != 1 or not all(not name or (name in AIMS and 0 < value <= 1) for name, value in found.items()):
        raise InputError(f"--threshold is a number, or one aim from 0 to 1 for {' or '.join(AIMS)}, not {given}.")
    return found


def read_fixed_threshold(given: Any) -> Threshold:
    """The same for a command that has no labels."""
    found = read_threshold(given)
    if isinstance(found, dict) and any(found):
        raise InputError(
            f"--threshold {given} is a goal, and there are no labels here to fit it on. Fit it with `fairdomain "
            "calibrate`, and give the rule that it saves."
        )
    return found


def read_spacing(given: str | float | Iterable[float]) -> tuple[float, ...]:
    """One number stands for rows and columns alike."""
    try:
        written = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
        steps = tuple(map(float, written))
    except (TypeError, ValueError):
        steps = ()
    if not (1 <= len(steps) <= 3 and all(0 < step < math.inf for step in steps)):
        raise InputError(
            "--spacing is the millimetres between slices if there are any, rows and columns, all above 0. "
            "Write it like 0.2 or 3,0.8,0.8."
        )
    return steps * 2 if len(steps) == 1 else steps


def _read_domains(given: str | Iterable[str]) -> list[str]:
    """In a list, a name may hold a comma."""
    names = given.split(",") if isinstance(given, str) else map(str, given)
    return [name.strip().lower() for name in names if name.strip()]


def _read_notes(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def registered_direction(column: str) -> bool | None:
    """Whether higher is better in a column that is named as one of our scores, as `dice` and `hd95:cup` are."""
    from fairdomain_hf.scoring.metrics import METRICS  # it loads NumPy, which --help does without

    metric = METRICS.get(column.partition(":")[0])
    if metric is None or not metric.needs_labels or metric.better == "zero":
        return None
    return metric.higher_is_better


@dataclass
class TableOptions(Checked):
    """How a table of predictions is read."""

    attributes: list[str] = setting(
        [], "the columns to compare groups by, such as sex,age; race*sex is an intersection", read=parse_names
    )
    bins: dict[str, list[float]] = setting(
        {}, "cut a column into bands, such as age=40,60,80 (age: at 60); may be repeated", read=parse_bins, repeats=True
    )
    columns: dict[str, str] = setting({}, "your names for our columns, such as label=dx,score=prob", read=parse_pairs)
    split: str | None = setting(None, "take only the rows of this split")
    positive_label: str | None = setting(None, "the class that a high score means")
    ids_within: str | None = setting(None, IDS_WITHIN_HELP)


@dataclass
class ResamplingOptions(Checked):
    resamples: int = setting(1000, "bootstrap resamples", low=MIN_RESAMPLES, high=MAX_RESAMPLES)
    seed: int = setting(0, "the seed of the resamples")


@dataclass
class AuditOptions(ResamplingOptions):
    """What is judged. Every command that ends in an audit has these."""

    require: dict[str, float] = setting(
        None, "a score that every group must reach, such as dice=0.8 or hd95:cup=5", read=read_floors
    )
    margin: dict[str, float] = setting(
        None, f"the largest acceptable gap or fall, such as 0.05,hd95=2 (default: {DEFAULT_MARGIN})", read=read_margin
    )
    threshold: Threshold = setting(
        None,
        "the lowest positive score; an aim such as sensitivity=0.9, fitted on the validation split; a saved rule; or "
        f"none (default: the rule of the model or the table, else {DEFAULT_THRESHOLD})",
        read=read_threshold,
    )
    adjust_for: list[str] = setting(
        None, "also give each gap among patients who are alike in these columns, or in `size`", read=parse_names
    )
    scaling: str = setting("fairdomain", "the form of equity scaling", choices=SCALINGS)

    @property
    def aim(self) -> tuple[str, float] | None:
        """The metric and the value for which the threshold is to be fitted."""
        return next(((metric, value) for metric, value in self._numbers.items() if metric), None)

    @property
    def _numbers(self) -> dict[str, float]:
        return self.threshold if isinstance(self.threshold, dict) else {}

    @property
    def fits_threshold(self) -> bool:
        """Whether the audit needs rows whose `split` is `validation`, beside those that it audits."""
        return self.aim is not None

    def audit_keywords(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(AuditOptions)}


@dataclass
class AuditSettings(AuditOptions, TableOptions):
    """The options of `fairdomain audit`, which are the keywords of `fairdomain_hf.audit`."""

    source: list[str] = setting([], "the domains to compare from", read=_read_domains)
    target: list[str] = setting([], "the domains to compare to", read=_read_domains)
    skip_missing: bool = setting(False, "leave out the scores and labels that are missing, and go on")

    blank_labels: str | None = setting(None, BLANK_HELP)
    uncertain_labels: str | None = setting(None, UNCERTAIN_HELP)

    references: str | None = setting(None, "a folder of reference masks, named by case id")
    predictions: str | None = setting(
        None, "a folder of predicted masks, named alike. Alone, it gives sizes and confidence"
    )
    id: str | None = setting(None, "the table's column of those case ids")
    mask_values: str | None = setting(
        None, "what the masks' values mean, such as 0=background,1=rim,2=cup", read=parse_mask_values
    )
    prediction_values: str | None = setting(
        None, "the same for the predicted masks, if they differ", read=parse_mask_values
    )
    mask_axes: str | None = setting(None, "the order of the axes in a mask without an affine, such as xyz or zyx")
    spacing: tuple[float, ...] | None = setting(
        None, "the millimetres between slices, rows and columns of every mask, such as 3,0.8,0.8", read=read_spacing
    )
    nsd_tolerance: float | None = setting(
        None, "the millimetres within which borders agree, for the surface Dice (volumes: 1)"
    )

    values: list[str] = setting([], "audit the means of these columns of per-case numbers", read=parse_names)
    higher_is_better: list[str] = setting([], "the columns of --values in which higher is better", read=parse_names)
    lower_is_better: list[str] = setting([], "the columns of --values in which lower is better", read=parse_names)

    model_name: str | None = setting(None, "what the report calls the model")
    model_hash: str | None = setting(None, "what identifies a model that `predict` did not run, such as its checksum")
    intended_use: str | None = setting(None, "what the model is to be used for, for the acceptance page")
    before: str | None = setting(None, "the audit of the model before it was mended, for the acceptance page")
    fail_on: str | None = setting(None, "exit with status 3 on this verdict or a graver one", choices=FAILING)
    data_name: str | None = setting(None, "what the report calls the data (default: the table's name)")
    notes: list[str] = setting(
        [], "a sentence for the top of the report; may be repeated", read=_read_notes, repeats=True, flag="--note"
    )

    fitted: dict[str, float] = setting({}, "the thresholds that were found to reach the aim", flag=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        # In AuditOptions they are None when not given, since the names of stored grid cells rest on that.
        self.require, self.margin, self.adjust_for = self.require or {}, self.margin or {}, self.adjust_for or []
        stated = self.lower_is_better + self.higher_is_better
        for column in stated:
            if column not in self.values or stated.count(column) > 1:
                raise InputError(f"{column!r} must be among --values, with either lower or higher being better.")
        if unstated := [name for name in self.values if name not in stated and registered_direction(name) is None]:
            raise InputError(
                f"Is a higher or a lower value better in {listed(unstated)}? Name each column of --values under "
                "--higher-is-better or --lower-is-better."
            )

    @property
    def thresholds(self) -> dict[str, float]:
        """The thresholds in force, by class. One that holds for every class has the name ""."""
        return self.fitted if self.aim else self._numbers

    def margin_of(self, metric: str = "") -> float:
        return self.margin.get(metric, self.margin.get("", DEFAULT_MARGIN))

    def has_margin(self, metric: str) -> bool:
        """The general margin means nothing for a length or a volume."""
        from fairdomain_hf.scoring.metrics import metric_named

        return metric in self.margin or not metric_named(metric).in_own_units

    def is_higher_better(self, column: str) -> bool:
        if column in self.lower_is_better:
            return False
        return column in self.higher_is_better or bool(registered_direction(column))


@dataclass
class PlanSettings(TableOptions):
    """The options of `fairdomain plan`, which are the keywords of `fairdomain_hf.plan`."""

    labels: int | None = setting(None, "how many cases can be labelled", low=1)
    gap: float | None = setting(
        None, "the gap in Dice or AUC to be found. Without --labels, as many cases are chosen as that needs"
    )
    spread: float = setting(USUAL_SPREAD, "the standard deviation of Dice among cases of one confidence")
    seed: int = setting(0, "the seed of the draw")
    predictions: str | None = setting(None, "a folder of masks that a model predicted elsewhere, named by case id")
    id: str | None = setting(None, "the table's column of those case ids")
    prediction_values: str | None = setting(
        None, "what the values of those masks mean, such as 1=liver,2=tumour", read=parse_mask_values
    )
    skip_missing: bool = setting(False, "leave out those masks that have no row, and go on")
    threshold: Threshold = setting(
        None,
        "the lowest positive score, a saved rule, or none; the audit then takes it too (default: the table's)",
        read=read_fixed_threshold,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.predictions is None and (self.id or self.prediction_values):
            raise InputError("--id and --prediction-values are for a folder of masks. Name that with --predictions.")
        if self.labels is None and self.gap is None:
            raise InputError("Say how many cases can be labelled with --labels, or what gap is to be found with --gap.")
        if not all(0 < each <= 1 for each in (self.gap, self.spread) if each is not None):
            raise InputError("--gap and --spread are fractions above 0, such as 0.05.")


@dataclass
class CompareSettings(ResamplingOptions):
    """The options of `fairdomain compare`, which are the keywords of `fairdomain_hf.compare`."""

    attributes: list[str] = setting(
        [], "the columns to compare groups by; by default those that every run was audited for", read=parse_names
    )


def read_goals(given: Any) -> dict[str, float]:
    """Goals such as `{"sensitivity": 0.9, "specificity:mass": 0.8}`, a threshold under the name "", or a rule's."""
    given = rule.lasting_goals if (rule := _saved_rule(given)) else given
    goals = named_numbers(given, "--threshold", "sensitivity=0.9, specificity:CLASS=0.95 or 0.3")
    for name, value in goals.items():
        if name and not (name.partition(":")[0] in AIMS and 0 < value < 1):
            raise InputError(
                f"A goal for --threshold is a {' or a '.join(AIMS)} between 0 and 1, not {name}={value:g}."
            )
    if len({name.partition(":")[2] for name in goals}) < len(goals):
        raise InputError(f"--threshold {given}: one threshold can meet only one goal.")
    return goals


@dataclass
class CalibrationSettings(TableOptions):
    """The options of `fairdomain calibrate`, which are the keywords of `fairdomain_hf.calibrate`."""

    threshold: dict[str, float] | None = setting(
        None,
        "the goal, such as sensitivity=0.9 or specificity:CLASS=0.95; the old threshold, to keep its sensitivity; or a "
        "saved rule, to keep its goals (default: the table's own thresholds)",
        read=read_goals,
    )
    source: list[str] = setting([], "the old scanner's domains; by default those labelled in full", read=_read_domains)
    target: list[str] = setting([], "the new scanner's domains; by default the others", read=_read_domains)
    by_group: bool = setting(False, "give each group its own threshold; the decision then reads the attribute")
    skip_missing: bool = setting(False, "leave out the scores and labels that are missing, and go on")
    blank_labels: str | None = setting(None, BLANK_HELP)
    uncertain_labels: str | None = setting(None, UNCERTAIN_HELP)
    seed: int = setting(0, "the seed of the draws behind the intervals")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by_group and len(self.attributes) != 1:
            raise InputError("--by-group needs one attribute. For two together, write --attributes sex*age.")

    def for_reading(self) -> AuditSettings:
        """The table is read as an audit reads it."""
        shared = ("attributes", "bins", "positive_label", "blank_labels", "uncertain_labels")
        return AuditSettings(**{name: getattr(self, name) for name in shared})
