"""A run's settings, as keywords and as a YAML recipe."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from transformers import TrainingArguments

from fairdomain_hf.errors import InputError
from fairdomain_hf.flags import Checked, flag_of, setting
from fairdomain_hf.groups import parse_names
from fairdomain_hf.trainers.methods import METHODS, method_named
from fairdomain_hf.trainers.settings import Settings

RECORD = "record"
FORMAT_VERSION = 1
MAX_IMAGE_SIZE = 2048
LOADER_OPTIONS = ("mask_values", "columns", "positive_label", "prompts", "split_lists", "race_coding")


@dataclass
class Recipe(Checked):
    """What to train, on what. The method's settings and `TrainingArguments` say how."""

    data: str = setting("simulated", "a folder, table, zip or Hub dataset, or simulated[:patients=400,...]")
    source: str | None = setting(None, "the labelled domains, such as a,b; by default all but the target")
    target: str | None = setting(None, "the domain to adapt to, or only to test on")
    model: str = setting("daformer", "an architecture, or a trained model's folder or Hub id")
    backbone: str | None = setting(None, "a pretrained encoder's Hub id or folder; without one, a small new one")
    model_config: str | None = setting(None, 'the architecture\'s settings as JSON, such as {"head_width": 256}')
    method: str = setting("erm", f"one of {', '.join(METHODS)}")
    environments: str | None = setting(None, "domains, appearance or an attribute, for the methods that need them")
    attributes: str | None = setting(None, "what to audit, such as sex,age,race*sex; by default what FIA reads")
    fia: str | None = setting(None, "the attributes that the model reads through fair identity attention")
    bins: str | None = setting(None, "where to cut numbers into groups, such as age=40,60,80;weight=70")
    image_size: int | None = setting(None, "by default it follows the source images", low=32, high=MAX_IMAGE_SIZE)
    image_mean: float | None = setting(None, "from 0 to 1; by default the backbone's own", high=1)
    image_std: float | None = setting(None, "from 0 to 1; by default the backbone's own", low=1e-6)
    audit_split: str = setting("test", "use validation while you choose settings", choices=("test", "validation"))
    mask_values: str | None = setting(None, "the class of each stored value, such as 255=background,128=rim,0=cup")
    columns: str | None = setting(None, "the table's own names for our columns, such as label=dx")
    positive_label: str | None = setting(None, "which of two labels is the positive one")
    prompts: str | None = setting(None, "a table of file_name and text to join on")
    split_lists: str | None = setting(None, "for a Harvard set, a folder with train.txt and test.txt")
    race_coding: str | None = setting(None, "for a Harvard set: public (2 is White) or legacy (2 is Asian)")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fia = ",".join(sorted(parse_names(self.fia))) or None
        self.attributes = ",".join(parse_names(self.attributes)) or self.fia
        if self.environments:
            self.environments = ",".join(parse_names(self.environments))

    def model_settings(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.model_config or "{}"))
        except (ValueError, TypeError):
            raise InputError(
                f'--model-config takes JSON such as {{"head_width": 256}}, not {self.model_config}'
            ) from None


def _names(settings_class: Any) -> list[str]:
    return [entry.name for entry in fields(settings_class) if entry.init]


def as_flag_text(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        if name == "bins":
            return ";".join(f"{column}={as_flag_text('', edges)}" for column, edges in value.items())
        if name in ("columns", "mask_values"):
            return ",".join(f"{key}={meaning}" for key, meaning in value.items())
        return json.dumps(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def split_options(options: Mapping[str, Any]) -> tuple[Recipe, Settings, dict[str, Any]]:
    """The recipe, the method's settings, and what was given for `TrainingArguments`."""
    given = {name: value for name, value in options.items() if value is not None}
    text_fields = {entry.name for entry in fields(Recipe) if entry.type in (str, str | None)}
    own = {name: given.pop(name) for name in _names(Recipe) if name in given}
    own |= {name: as_flag_text(name, own[name]) for name in own.keys() & text_fields}
    recipe = Recipe(**own)
    settings_class = method_named(recipe.method).settings_class
    settings = settings_class(**{name: given.pop(name) for name in _names(settings_class) if name in given})
    for name in given.keys() - set(_names(TrainingArguments)):
        raise unknown_setting(name, recipe.method)
    return recipe, settings, given


def unknown_setting(name: str, method: str) -> InputError:
    known = [*_names(Recipe), *_names(method_named(method).settings_class), *_names(TrainingArguments)]
    guesses = "".join(f" Did you mean {flag_of(guess)}?" for guess in get_close_matches(name, known, 1, 0.75))
    return InputError(f"{flag_of(name)} is no setting of --method {method}.{guesses}")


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
