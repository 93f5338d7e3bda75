"""A run's settings, as keywords and as a YAML recipe. Nothing here needs torch."""

import os
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from fairdomain_hf.data.options import LoaderOptions
from fairdomain_hf.errors import InputError, did_you_mean
from fairdomain_hf.files import check_format, read_yaml
from fairdomain_hf.settings import AsWritten, flag_of, setting, typed, typed_value
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.trainers.engine.arguments import argument_kinds, typed_argument
from fairdomain_hf.trainers.engine.settings import Settings
from fairdomain_hf.trainers.methods.registry import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES, OFF
from fairdomain_hf.trainers.objectives.settings import ObjectiveSettings

RECORD = "record"
FORMAT_VERSION = 1
MAX_IMAGE_SIZE = 2048

Cuts = dict[str, list[float]]


def _name_or_object(value: Any) -> Any:
    return str(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _one_name(value: Any) -> str | None:
    if len(names := parse_names(value)) > 1:
        raise InputError(f"--environments takes one name. For the groups of both, write {'*'.join(names)}.")
    return names[0] if names else None


@dataclass
class Recipe(LoaderOptions):
    """What to train, on what. The method's settings and `TrainingArguments` say how."""

    data: Any = setting("simulated", "a folder, table, zip, Hub id or simulated[:patients=400]", read=_name_or_object)
    source: list[str] | None = setting(None, "the labelled domains, such as a,b; by default all but the target")
    target: list[str] | None = setting(None, "the domain to adapt to, or only to test on")
    model: Any = setting(None, "an architecture, folder or Hub id; by default fpn or classifier", read=_name_or_object)
    backbone: str | None = setting(None, "a pretrained encoder's Hub id or folder; without one, a small new one")
    model_config: dict[str, Any] | None = setting(None, 'the architecture\'s settings, such as {"head_width": 256}')
    text_encoder: str | None = setting(None, "for samed and lvit, a Hub id or folder; by default MiniLM")
    text_length: int | None = setting(None, "the tokens read of a prompt: 64, or up to 128 if needed", low=4, high=4096)
    prompt_template: str | None = setting(None, "the prompt of rows without text; it may hold {age} and the like")
    lora: bool | None = setting(None, "train a pretrained encoder through adapters; on for samed")
    lora_rank: int | None = setting(None, "the adapters' rank: 4 for samed, else 8", low=1, high=1024)
    method: str = setting("erm", f"one of {', '.join(METHODS)}")
    objective: str | None = setting(None, f"a fairness objective: {', '.join(OBJECTIVES)} or {OFF}")
    objective_attributes: list[str] | None = setting(
        None, "what it trains on; by default --attributes", read=parse_names
    )
    environments: str | None = setting(None, "domains, styles, appearance or an attribute", read=_one_name)
    attributes: list[str] | None = setting(None, "what to audit, such as sex,age,race*sex", read=parse_names)
    fia: list[str] | None = setting(None, "attributes to read through fair identity attention", read=parse_names)
    fia_full_attention: bool = setting(False, "let FIA attend to every pixel, as in the paper", formerly=True)
    dafn: list[str] | None = setting(None, f"attributes whose groups normalise features, or {OFF}", read=parse_names)
    group_terms: bool = setting(True, "let FIA and DAFN learn a term for each group, unlike the papers", formerly=False)
    pool_rare_groups: bool = setting(True, "name no group of under 5 patients in the model", formerly=False)
    bins: Cuts | None = setting(None, "where to cut numbers, such as age=40,60,80;weight=70", read=parse_bins)
    image_size: int | None = setting(None, "by default it follows the source images", low=32, high=MAX_IMAGE_SIZE)
    pad: bool | None = setting(None, "keep each image's shape by padding; false stretches it", formerly=False)
    image_mean: float | None = setting(None, "from 0 to 1; by default the backbone's own", high=1)
    image_std: float | None = setting(None, "from 0 to 1; by default the backbone's own", low=1e-6)
    audit_split: str = setting("test", "use validation while you choose settings", choices=("test", "validation"))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fia, self.dafn = sorted(self.fia or ()) or None, sorted(self.dafn or ()) or None
        if self.objective_attributes == []:
            raise InputError("--objective-attributes is empty. Name some, or leave it out to use --attributes.")
        self.attributes = self.attributes or self.attributes_in_use or None
        self._switch_on_parts()

    def _switch_on_parts(self) -> None:
        """The objective, and DAFN where the method wants it, work on `attributes` unless they have their own."""
        method = METHODS.settings_class(self.method)
        self.objective = self.objective or method.default_objective
        if method.dafn_by_default and not self.dafn:
            if not self.attributes:
                raise InputError(f"--method {self.method} works on groups of patients. Name them with --attributes.")
            self.dafn = sorted(self.attributes)
        if self.objective == OFF:
            self.objective_attributes = None
        elif self.objective:
            self.objective_attributes = self.objective_attributes or self.attributes
            if not self.objective_attributes:
                raise InputError(f"--objective {self.objective} compares groups. Name them with --attributes.")
        elif self.objective_attributes:
            raise InputError("--objective-attributes needs an --objective.")

    @property
    def data_name(self) -> str:
        return self.data if isinstance(self.data, str) else "The dataset"

    @property
    def dafn_attributes(self) -> list[str]:
        return [name for name in self.dafn or () if name != OFF]

    @property
    def attributes_in_use(self) -> list[str]:
        """Those that the model reads or the objective trains on."""
        return parse_names([*(self.fia or ()), *self.dafn_attributes, *(self.objective_attributes or ())])

    def cuts(self) -> Cuts:
        return self.bins or {}

    def model_settings(self) -> dict[str, Any]:
        return self.model_config or {}


def chosen_parts(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings classes of the chosen method and objective, under titles such as `--method irm`."""
    method = typed("method", str, options.get("method") or Recipe.method)
    parts = {f"--method {method}": (settings_class := METHODS.settings_class(method))}
    if (
        objective := typed("objective", str, options.get("objective") or settings_class.default_objective or OFF)
    ) != OFF:
        parts[f"--objective {objective}"] = OBJECTIVES.settings_class(objective)
    return parts


def _fields(*classes: Any) -> dict[str, Field[Any]]:
    return {entry.name: entry for each in reversed(classes) for entry in fields(each) if entry.init}


def typed_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `train`, from any mix of text and values. None stands for the default."""
    own, found = _fields(Recipe, *chosen_parts(options).values()), {}
    for name, value in options.items():
        if value is None:
            continue
        if name not in own and name not in argument_kinds():
            raise unknown_setting(name, options)
        found[name] = typed_value(own[name], value) if name in own else typed_argument(name, value)
    return found


class Options(NamedTuple):
    """A run's keywords, sorted by whom they are for. `arguments` are those given for `TrainingArguments`."""

    recipe: Recipe
    settings: Settings
    arguments: dict[str, Any]
    objective_settings: ObjectiveSettings | None


def split_options(options: Mapping[str, Any]) -> Options:
    given = typed_options(options)
    parts: list[Any] = [Recipe, *chosen_parts(given).values()]
    recipe, settings, *objective = (
        part(**{name: given.pop(name) for name in _fields(part) if name in given}) for part in parts
    )
    return Options(recipe, settings, given, objective[0] if objective else None)


def all_setting_names() -> set[str]:
    """Those of every method and objective, whichever are chosen."""
    classes = [registry.settings_class(name) for registry in (METHODS, OBJECTIVES) for name in registry]
    return {*_fields(Recipe, *classes), *argument_kinds()}


def unknown_setting(name: str, options: Mapping[str, Any]) -> InputError:
    if owners := [objective for objective in OBJECTIVES if name in _fields(OBJECTIVES.settings_class(objective))]:
        return InputError(f"{flag_of(name)} is a setting of --objective {' or '.join(owners)}.")
    parts = chosen_parts(options)
    hint = did_you_mean(name, [*_fields(Recipe, *parts.values()), *argument_kinds()], 0.75, flag_of)
    return InputError(f"{flag_of(name)} is no setting of {next(iter(parts))}.{hint}")


def _as_written(path: str | Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """A recipe's settings, still untyped, and its record if a run wrote it."""
    content = read_yaml(Path(path), AsWritten)
    if not isinstance(content, dict):
        raise InputError(f"{path} is no recipe. Write one setting to a line, such as `max_steps: 300`.")
    options = {str(name).replace("-", "_"): value for name, value in content.items()}
    if not isinstance(record := options.pop(RECORD, None), dict):
        return options, None
    record = typed(RECORD, dict, record)
    check_format(record.get("format_version", FORMAT_VERSION), FORMAT_VERSION, str(path))
    newer = (entry for name, entry in _fields(Recipe, *chosen_parts(options).values()).items() if name not in options)
    former = {entry.name: entry.metadata.get("formerly", entry.default) for entry in newer}
    record["formerly"] = {name: value for name, value in former.items() if value not in (None, MISSING)}
    return options | record["formerly"], record


def read_recipe(path: str | Path) -> dict[str, Any]:
    """A recipe's typed settings. A run's also has its `record`, and the former values of later settings."""
    options, record = _as_written(path)
    return typed_options(options) | ({} if record is None else {RECORD: record})


def recipe_options(path: str | Path) -> dict[str, Any]:
    """The keywords that train as a recipe says. They are typed once the flags have had their say on the method."""
    options, record = _as_written(path)
    given = {name: value for name, value in options.items() if value is not None}
    return given if record is None else precision_of(record) | given


def precision_of(record: Mapping[str, Any]) -> dict[str, bool]:
    """A run that began in float32 stays in it. One that began in bf16 takes what its present device has."""
    return {"bf16": False} if record.get("precision", "no") == "no" else {}
