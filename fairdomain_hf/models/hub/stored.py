"""How a model is saved, loaded and published."""

import hashlib
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard
from transformers import PreTrainedModel
from transformers.utils import cached_file

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.hub.destination import CARD_FILE, WEIGHTS_FILE
from fairdomain_hf.models.hub.publishable import Publishable
from fairdomain_hf.models.hub.shim import AUTO_CLASSES, in_shim
from fairdomain_hf.models.parts.lora import has_lora, merged
from fairdomain_hf.scoring.cases.decision import DECISION_FILE, DecisionRule

HUB_OPTIONS = ("cache_dir", "revision", "subfolder", "token", "local_files_only", "force_download")


class StoredModel(Publishable, PreTrainedModel):
    # The folder or Hub id that holds this model's card, and the keywords that find it there.
    card_source: tuple[str, dict[str, Any]] | None = None
    # How its scores become decisions. It is saved and loaded with the weights, and training drops it.
    decision_rule: DecisionRule | None = None

    def freeze(self) -> None:
        """Stop the gradient to the weights that are never trained. Loading forgets this, so it runs then too."""

    def save_config(self, folder: str | Path) -> None:
        self._ready_config()
        self.config.save_pretrained(folder)

    def _ready_config(self) -> None:
        classes = dict.fromkeys(("AutoModel", AUTO_CLASSES[self.task.pipeline].__name__), in_shim(type(self)))
        self.config.auto_map = {"AutoConfig": in_shim(self.config_class), **classes}
        self.config._auto_class = None  # see register_for_auto_class

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> Any:
        """With the decision rule. One that lies there already stays only as long as the weights beside it do."""
        folder = Path(save_directory)
        fitted_for = _digest(folder) if (folder / DECISION_FILE).is_file() else None
        written = super().save_pretrained(save_directory, **kwargs)
        if kwargs.get("is_main_process", True):
            if self.decision_rule:
                self.decision_rule.save(folder)
            elif fitted_for and fitted_for != _digest(folder):
                (folder / DECISION_FILE).unlink()
        return written

    def write_files(self, folder: str | Path, **kwargs: Any) -> Any:
        """Any LoRA is merged into the saved weights."""
        if has_lora(self):
            return merged(self, kwargs.pop("state_dict", None)).write_files(folder, **kwargs)
        self._ready_config()
        return super().write_files(folder, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but a weight that the files lack is an error: it would be left as arbitrary memory."""
        source, wants_report = pretrained_model_name_or_path, kwargs.pop("output_loading_info", False)
        place = dict(kwargs)
        model, report = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        if lacking := sorted(report["missing_keys"]) + sorted(key for key, *_ in report["mismatched_keys"]):
            raise InputError(
                f"The saved model has no fitting weights for {lacking[0]} and {len(lacking) - 1} more. "
                "Load it with its own config; `with_fia` and `with_dafn` add those parts afterwards."
            )
        model.freeze()
        if source is not None:
            model.remember_source(source, place)
            model.decision_rule = stored_rule(source, place)
        return (model, report) if wants_report else model

    def remember_source(self, source: str | Path, options: dict[str, Any]) -> None:
        place = {name: str(options[name]) for name in ("cache_dir", "revision", "subfolder") if options.get(name)}
        self.card_source = str(Path(source).resolve() if Path(source).is_dir() else source), place

    @property
    def origin(self) -> str | None:
        """The folder or Hub id where its processor may lie."""
        return self.card_source[0] if self.card_source else None

    def card_for(self, folder: Path, token: str | bool | None) -> ModelCard:
        """The card that the model was loaded with, less its scores if the model has changed since."""
        # Cards need the scoring code, which a program that only predicts should not wait for.
        from fairdomain_hf.models.hub.card import model_card
        from fairdomain_hf.models.hub.card_results import drop_stale_results, read_card

        path = self._card_path(token)
        card = read_card(path) if path else model_card(self)
        drop_stale_results(card, folder)
        return card

    def _card_path(self, token: str | bool | None) -> str | None:
        if self.card_source is None:
            return None
        source, place = self.card_source
        if Path(source).is_absolute() and not Path(source).is_dir():
            return None
        return cached_file(source, CARD_FILE, token=token, _raise_exceptions_for_missing_entries=False, **place)


def stored_rule(source: str | Path, options: dict[str, Any] | None = None) -> DecisionRule | None:
    """The decision rule in a model's folder or Hub repository. `options` are those of `from_pretrained`."""
    place = {name: value for name, value in (options or {}).items() if name in HUB_OPTIONS and value}
    path = cached_file(
        str(source),
        DECISION_FILE,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **place,
    )
    return DecisionRule.load(path) if path else None


def _digest(folder: Path) -> bytes | None:
    if not (folder / WEIGHTS_FILE).is_file():
        return None
    with (folder / WEIGHTS_FILE).open("rb") as weights:
        return hashlib.file_digest(weights, "sha256").digest()


def model_place(name: str | Path) -> str:
    """The `model/` inside a run's folder, else the name as it is."""
    inside_run = Path(name) / "model"
    return str(inside_run if inside_run.is_dir() else name)
