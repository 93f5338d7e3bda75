"""A run's settings, as keywords and as a YAML recipe."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from transformers import TrainingArguments

from fairdomain_hf.data.options import LoaderOptions
from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.settings import as_flag_text, flag_of, setting
from fairdomain_hf.tables.groups import Bins, parse_bins, parse_names
from fairdomain_hf.trainers.engine.settings import Settings
from fairdomain_hf.trainers.methods.registry import METHODS, method_named
from fairdomain_hf.trainers.objectives import OBJECTIVES, Objective, ObjectiveSettings

RECORD = "record"
FORMAT_VERSION = 1
MAX_IMAGE_SIZE = 2048
OFF = "none"


@dataclass
class Recipe(LoaderOptions):
    """What to train, on what. The method's settings and `TrainingArguments` say how."""

    data: str = setting("simulated", "a folder, table, zip or Hub dataset, or simulated[:patients=400,...]")
    source: str | None = setting(None, "the labelled domains, such as a,b; by default all but the target")
    target: str | None = setting(None, "the domain to adapt to, or only to test on")
    model: str = setting("daformer", "an architecture, or a trained model's folder or Hub id")
    backbone: str | None = setting(None, "a pretrained encoder's Hub id or folder; without one, a small new one")
    model_config: str | None = setting(None, 'the architecture\'s settings as JSON, such as {"head_width": 256}')
    text_encoder: str | None = setting(None, "for samed and lvit, a Hub id or folder; by default MiniLM")
    text_length: int | None = setting(None, "the tokens read of a prompt: 64, or up to 128 if needed", low=4, high=4096)
    prompt_template: str | None = setting(None, "the prompt of rows without text; it may hold {age} and the like")
    lora: bool | None = setting(None, "train a pretrained transformer through adapters; on for samed")
    lora_rank: int | None = setting(None, "the adapters' rank: 4 for samed, else 8", low=1, high=1024)
    method: str = setting("erm", f"one of {', '.join(METHODS)}")
    objective: str | None = setting(None, f"a fairness objective: {', '.join(OBJECTIVES)} or {OFF}")
    objective_attributes: str | None = setting(None, "the attributes that it trains on; by default --attributes")
    environments: str | None = setting(None, "domains, appearance or an attribute, for the methods that need them")
    attributes: str | None = setting(None, "what to audit, such as sex,age,race*sex; by default those in use")
    fia: str | None = setting(None, "the attributes that the model reads through fair identity attention")
    dafn: str | None = setting(None, f"the attributes by whose groups the model normalises its features, or {OFF}")
    bins: str | None = setting(None, "where to cut numbers into groups, such as age=40,60,80;weight=70")
    image_size: int | None = setting(None, "by default it follows the source images", low=32, high=MAX_IMAGE_SIZE)
    image_mean: float | None = setting(None, "from 0 to 1; by default the backbone's own", high=1)
    image_std: float | None = setting(None, "from 0 to 1; by default the backbone's own", low=1e-6)
    audit_split: str = setting("test", "use validation while you choose settings", choices=("test", "validation"))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fia = ",".join(sorted(parse_names(self.fia))) or None
        self.dafn = ",".join(sorted(parse_names(self.dafn))) or None
        if self.objective_attributes is not None:
            self.objective_attributes = ",".join(parse_names(self.objective_attributes))
            if not self.objective_attributes:
                raise InputError("--objective-attributes is empty. Name some, or leave it out to use --attributes.")
        self.attributes = ",".join(parse_names(self.attributes) or self.attributes_in_use) or None
        self._switch_on_parts()
        if self.environments:
            self.environments = ",".join(parse_names(self.environments))

    def _switch_on_parts(self) -> None:
        """The objective, and DAFN where the method wants it, work on `attributes` unless they have their own."""
        method = method_named(self.method)
        self.objective = self.objective or method.default_objective
        if method.dafn_by_default and not self.dafn:
            self.dafn = ",".join(sorted(parse_names(self.attributes))) or None
            if not self.dafn:
                raise InputError(f"--method {self.method} works on groups of patients. Name them with --attributes.")
        if objective_named(self.objective):
            self.objective_attributes = self.objective_attributes or self.attributes
            if not self.objective_attributes:
                raise InputError(f"--objective {self.objective} compares groups. Name them with --attributes.")
        elif self.objective == OFF:
            self.objective_attributes = None
        elif self.objective_attributes:
            raise InputError("--objective-attributes needs an --objective.")

    @property
    def dafn_attributes(self) -> list[str]:
        return [] if self.dafn == OFF else parse_names(self.dafn)

    @property
    def attributes_in_use(self) -> list[str]:
        """Those that the model reads or the objective trains on."""
        return parse_names([*parse_names(self.fia), *self.dafn_attributes, *parse_names(self.objective_attributes)])

    def cuts(self) -> Bins:
        return parse_bins(self.bins.split(";") if self.bins else None)

    def model_settings(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.model_config or "{}"))
        except (ValueError, TypeError):
            raise InputError(
                f'--model-config takes JSON such as {{"head_width": 256}}, not {self.model_config}'
            ) from None


def objective_named(name: str | None) -> type[Objective] | None:
    if name not in (*OBJECTIVES, OFF, None):
        raise InputError(f"There is no objective {name!r}. The objectives are: {', '.join(OBJECTIVES)}.")
    return OBJECTIVES.get(name or OFF)


def _names(settings_class: Any) -> list[str]:
    return [entry.name for entry in fields(settings_class) if entry.init]


class Options(NamedTuple):
    """A run's keywords, sorted by whom they are for. `arguments` are those given for `TrainingArguments`."""

    recipe: Recipe
    settings: Settings
    arguments: dict[str, Any]
    objective_settings: ObjectiveSettings | None


def split_options(options: Mapping[str, Any]) -> Options:
    given = {name: value for name, value in options.items() if value is not None}

    def taken(settings_class: Any) -> Any:
        texts = {entry.name for entry in fields(settings_class) if entry.type in (str, str | None)}
        own = {name: given.pop(name) for name in _names(settings_class) if name in given}
        return settings_class(**own | {name: as_flag_text(name, own[name]) for name in own.keys() & texts})

    recipe = taken(Recipe)
    settings, objective = taken(method_named(recipe.method).settings_class), objective_named(recipe.objective)
    objective_settings = taken(objective.settings_class) if objective else None
    for name in given.keys() - set(_names(TrainingArguments)):
        raise unknown_setting(name, recipe.method)
    return Options(recipe, settings, given, objective_settings)


def all_setting_names() -> set[str]:
    """Those of every method and objective, whichever are chosen."""
    methods = [method.settings_class for method in METHODS.values()]
    objectives = [objective.settings_class for objective in OBJECTIVES.values()]
    return {name for settings in (Recipe, TrainingArguments, *methods, *objectives) for name in _names(settings)}


def unknown_setting(name: str, method: str) -> InputError:
    if owners := [objective for objective in OBJECTIVES if name in _names(OBJECTIVES[objective].settings_class)]:
        return InputError(f"{flag_of(name)} is a setting of --objective {' or '.join(owners)}.")
    known = [*_names(Recipe), *_names(method_named(method).settings_class), *_names(TrainingArguments)]
    return InputError(f"{flag_of(name)} is no setting of --method {method}.{did_you_mean(name, known, 0.75, flag_of)}")


def read_recipe_file(path: str | Path, as_text: bool = False) -> dict[str, Any]:
    """A recipe's settings. `as_text` leaves each as typed, where YAML would read `no` as False and `010` as 8."""
    try:
        content = yaml.load(Path(path).read_bytes(), yaml.BaseLoader if as_text else yaml.SafeLoader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is no recipe. Write one setting to a line, such as `max_steps: 300`.")
    return {str(name).replace("-", "_"): value for name, value in content.items()}


def check_format(recipe: Mapping[str, Any], path: str | Path) -> None:
    if (version := recipe.get(RECORD, {}).get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade fairdomain-hf."
        )
