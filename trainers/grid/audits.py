"""How a cell's model is scored: `fairdomain evaluate`'s settings, checked before the model is trained."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from datasets import DatasetDict

from fairdomain_hf.data import describe, load_dataset
from fairdomain_hf.data.options import LoaderOptions, loader_keywords
from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.errors import InputError
from fairdomain_hf.files import written_whole
from fairdomain_hf.inference.auditing import EVERY_SPLIT, AuditPlan
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.evaluation.protocols import NEEDS, NONE, PROTOCOL_OF, parse_protocols
from fairdomain_hf.inference.evaluation.settings import EvaluationSettings, plan_evaluation
from fairdomain_hf.inference.model_inputs import told_frame
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.settings import add_settings, flag_of, settings_from
from fairdomain_hf.tables.cells import plain_text
from fairdomain_hf.tables.groups import columns_of
from fairdomain_hf.trainers.grid.definition import Grid, Row
from fairdomain_hf.trainers.grid.identity import audit_name
from fairdomain_hf.trainers.runs.recipe import RECORD


class Datasets:
    """Each dataset of a grid, loaded once. Its rows stay on the disk."""

    def __init__(self, task: str) -> None:
        self.task = task
        self._loaded: dict[str, DatasetDict] = {}

    def load(self, data: str, options: LoaderOptions) -> DatasetDict:
        keywords = loader_keywords(options)
        if (key := repr((data, keywords))) not in self._loaded:
            self._loaded[key] = load_dataset(data, task=self.task, **keywords)
        return self._loaded[key]

    def attributes(self) -> list[str]:
        return list(dict.fromkeys(name for data in self._loaded.values() for name in describe(data).attributes))


@dataclass(frozen=True)
class Untrained:
    """What is known of a model before it is trained. `protocols` are those that apply to it."""

    resolved: dict[str, Any]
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
    sources: list[str]
    shown: list[str]

    def write(self, run: Path) -> None:
        """The folder appears only with every variant's audit in it, so its presence marks the cell as finished."""
        with written_whole(run / self.name) as folder:
            evaluate_model(run, self.data, folder, **asdict(self.settings))


def plan_scoring(grid: Grid, row: Row, attribute: str, model: Untrained, datasets: Datasets) -> Scoring:
    flags, recipe = dict(row.evaluation[attribute]), model.resolved
    data = flags.pop("data", None) or recipe["data"]
    inherited = ["bins", *(loader_keywords(None) if data == recipe["data"] else [])]
    usual = {name: recipe.get(name) for name in inherited}
    usual |= {"split": recipe["audit_split"], "resamples": grid.resamples, "device": model.device}
    settings = settings_from(EvaluationSettings, usual | _typed(flags))
    loaded = datasets.load(data, settings)
    facts = describe(loaded)
    if data == recipe["data"]:
        settings = _with_training_domains(settings, recipe, loaded, row)
    # A further dataset may lack attributes, and then gets no measures of fairness for them.
    attributes = [name for name in grid.attributes if set(columns_of([name])) <= set(facts.attributes)]
    protocols = _protocols(grid, row, settings, model)
    settings = replace(settings, attributes=",".join(attributes), protocols=",".join(protocols) or NONE)
    plan = plan_evaluation(settings, loaded, datasets.task, recipe[RECORD]["classes"], data)
    told_frame(metadata(plan.rows), model.processor, data, settings.withhold, settings.prompt_column)
    name = audit_name(asdict(settings), facts.fingerprint)
    return Scoring(name, data, settings, facts.simulated or recipe[RECORD]["simulated"], *_domains(row, plan))


def _with_training_domains(
    settings: EvaluationSettings, recipe: dict[str, Any], data: DatasetDict, row: Row
) -> EvaluationSettings:
    """Unless the grid chooses, score the run's sources and targets, as far as the split has them."""
    if settings.domains or settings.source or settings.target:
        return settings
    present = {
        name for split, rows in data.items() if settings.split in (split, EVERY_SPLIT) for name in rows["domain"]
    }
    source, target = (
        [name for name in sorted(present) if f",{name}," in f",{recipe.get(role)},"] for role in ("source", "target")
    )
    others = [name for name in row.domains if plain_text(name) not in ("source", "target")]
    domains = ",".join(dict.fromkeys([*source, *target, *others]))
    return replace(settings, domains=domains, source=",".join(source), target=",".join(target) or None)


def _typed(flags: Mapping[str, str | None]) -> dict[str, Any]:
    if "attributes" in flags:
        raise InputError("`evaluate` takes no attributes. Every row is audited on those of the grid.")
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
    add_settings(parser, EvaluationSettings)
    try:
        known, _ = parser.parse_known_args([f"{flag_of(name)}={text}" for name, text in flags.items() if text])
    except argparse.ArgumentError as error:
        raise InputError(f"in `evaluate`, {error}") from None
    return dict(flags) | vars(known)


def _protocols(grid: Grid, row: Row, settings: EvaluationSettings, model: Untrained) -> list[str]:
    """Those that were asked for, and those that the tables need."""
    wanted = parse_protocols(settings.protocols) or []
    if row.protocol is not None:
        if row.protocol not in PROTOCOL_OF:
            raise InputError(f"there is no protocol {row.protocol!r}. The protocols are: {', '.join(PROTOCOL_OF)}.")
        wanted.append(PROTOCOL_OF[row.protocol])
    if unfit := [name for name in wanted if name not in model.protocols]:
        raise InputError(f"its protocol is for a model that {NEEDS[unfit[0]]}, which this one does not.")
    if any("prompt_std" in layout.columns for layout in grid.layouts):
        wanted.append("prompts")
    return [name for name in model.protocols if name in wanted]


def _domains(row: Row, plan: AuditPlan) -> tuple[list[str], list[str]]:
    """The sources, and the domains to show: by default the targets, or all if no target is scored."""
    scored = sorted(set(plan.rows["domain"]))
    sources, targets = ([name for name in role if name in scored] for role in (plan.sources, plan.targets))
    meanings = {plain_text(name): [name] for name in scored} | {"source": sources, "target": targets or scored}
    if unknown := [name for name in row.domains if plain_text(name) not in meanings]:
        raise InputError(f"its domain {unknown[0]!r} has no labelled {plan.split} rows. Take: {', '.join(meanings)}.")
    shown = [domain for name in row.domains or ["target"] for domain in meanings[plain_text(name)]]
    return sources, list(dict.fromkeys(shown)) or scored
