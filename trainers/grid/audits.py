"""How a cell's model is scored: `fairdomain evaluate`'s settings, checked before the model is trained."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from datasets import DatasetDict

from fairdomain_hf.data import as_rows, describe
from fairdomain_hf.data.options import loader_keywords
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import write_folder
from fairdomain_hf.inference.evaluation.audit_plan import AuditPlan
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.evaluation.planning import plan_evaluation
from fairdomain_hf.inference.evaluation.protocols import PROTOCOL_OF
from fairdomain_hf.inference.model_inputs import told_frame
from fairdomain_hf.inference.settings import EVERY_SPLIT, NEEDS, NONE, EvaluationSettings
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.domains import find_domain
from fairdomain_hf.tables.groups import columns_of
from fairdomain_hf.tasks import TASKS
from fairdomain_hf.trainers.grid.definition import Grid, Options, Row
from fairdomain_hf.trainers.grid.identity import audit_name
from fairdomain_hf.trainers.runs.recipe import RECORD

_ROLES = ("source", "target")


class Datasets:
    """Each dataset of a grid, loaded once. Its rows stay on the disk."""

    def __init__(self) -> None:
        self._loaded: dict[str, DatasetDict] = {}

    def load(self, data: str, options: Options) -> DatasetDict:
        if (key := repr((data, sorted(options.items())))) not in self._loaded:
            self._loaded[key] = as_rows(data, **options)
        return self._loaded[key]


@dataclass(frozen=True)
class Untrained:
    """What is known of a model before it is trained. `protocols` are those that apply to it."""

    resolved: Options
    task: str
    processor: FairProcessor
    protocols: list[str]
    device: str


@dataclass(frozen=True)
class Scoring:
    """`name` is that of the audit's folder, and `shown` are the domains that the tables give a line."""

    name: str
    data: str
    settings: EvaluationSettings
    simulated: bool
    known_attributes: list[str]
    sources: list[str]
    shown: list[str]

    def write(self, run: Path) -> None:
        """The folder appears only with every variant's audit in it, so its presence marks the cell as finished."""
        with write_folder(run / self.name, replace=True) as folder:
            evaluate_model(run, self.data, folder, **asdict(self.settings))


def plan_scoring(grid: Grid, row: Row, attribute: str, model: Untrained, datasets: Datasets) -> Scoring:
    given, recipe = dict(row.evaluation[attribute]), model.resolved
    if "attributes" in given:
        raise InputError("`evaluate` takes no attributes. Every row is audited on those of the grid.")
    data = str(given.pop("data", None) or recipe["data"])
    inherited = ["bins", *(loader_keywords(None) if data == recipe["data"] else [])]
    usual = {name: recipe.get(name) for name in inherited}
    usual |= {"split": recipe["audit_split"], "resamples": grid.resamples, "device": model.device}
    settings = settings_from(EvaluationSettings, usual | given)
    if not isinstance(settings.threshold, dict | None):
        raise InputError(
            "A saved rule holds for one model's weights, and a grid trains its own. Give threshold a goal."
        )
    scaling = {"window": None, "grey_scaling": model.processor.grey_scaling}
    loaded = datasets.load(data, loader_keywords(settings) | {"task": model.task} | scaling)
    facts = describe(loaded)
    if data == recipe["data"]:
        settings = _with_training_domains(settings, recipe, loaded, row)
    # A further dataset may lack attributes, and then gets no measures of fairness for them.
    attributes = [name for name in grid.attributes if set(columns_of([name])) <= set(facts.attributes)]
    settings = replace(settings, attributes=attributes, protocols=_protocols(grid, row, settings, model) or [NONE])
    plan = plan_evaluation(settings, loaded, model.task, recipe[RECORD]["classes"], data)
    told_frame(plan.cases.frame, model.processor, data, settings.withhold, settings.prompt_column)
    name, simulated = audit_name(settings, given, facts.fingerprint), facts.simulated or recipe[RECORD]["simulated"]
    return Scoring(name, data, settings, simulated, facts.attributes, *_domains(row, plan, model.task))


def _with_training_domains(
    settings: EvaluationSettings, recipe: Options, data: DatasetDict, row: Row
) -> EvaluationSettings:
    """Unless the grid chooses, score the run's sources and targets, as far as the split has them."""
    if settings.domains or settings.source or settings.target:
        return settings
    splits = [rows for split, rows in data.items() if settings.split in (split, EVERY_SPLIT)]
    present = {name for rows in splits for name in rows.unique("domain")}
    source, target = (sorted(present.intersection(recipe.get(role) or ())) for role in _ROLES)
    others = [name for name in row.domains if name.lower() not in _ROLES]
    domains = list(dict.fromkeys([*source, *target, *others]))
    return replace(settings, domains=domains, source=source, target=target or None)


def _protocols(grid: Grid, row: Row, settings: EvaluationSettings, model: Untrained) -> list[str]:
    """Those that were asked for, and those that the tables need."""
    wanted = [name for name in settings.protocols or () if name != NONE]
    if row.protocol is not None:
        if row.protocol not in PROTOCOL_OF:
            raise InputError(f"there is no protocol {row.protocol!r}. The protocols are: {', '.join(PROTOCOL_OF)}.")
        wanted.append(PROTOCOL_OF[row.protocol])
    if unfit := [name for name in wanted if name not in model.protocols]:
        raise InputError(f"its protocol is for a model that {NEEDS[unfit[0]]}, which this one does not.")
    if any("prompt_std" in layout.columns for layout in grid.layouts):
        wanted.append("prompts")
    return [name for name in model.protocols if name in wanted]


def _domains(row: Row, plan: AuditPlan, task: str) -> tuple[list[str], list[str]]:
    """The sources, and the domains to show: by default the targets, or all if no target is scored."""
    if not (scored := sorted(set(plan.cases.frame["domain"][plan.cases.have(TASKS[task].label_column)]))):
        raise InputError(f"it has no labelled {plan.split} rows to score.")
    sources, targets = ([name for name in role if name in scored] for role in (plan.sources, plan.targets))
    shown: list[str] = []
    for name in row.domains or ["target"]:
        if name.lower() in _ROLES:
            shown += sources if name.lower() == "source" else targets or scored
        elif found := find_domain(name, scored):
            shown.append(found)
        else:
            raise InputError(f"its domain {name!r} has no labelled {plan.split} rows. Take: {', '.join(scored)}.")
    return sources, list(dict.fromkeys(shown)) or scored
