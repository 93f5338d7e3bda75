"""How a model is saved, loaded and published."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, ModelCard
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.hub import CARD_FILE, Destination, take_push_options
from fairdomain_hf.models.lora import has_lora, merged
from fairdomain_hf.models.shim import TASK_AUTO_CLASSES, in_shim, write_shim


class StoredModel(PreTrainedModel):
    # The folder or Hub id that holds this model's card, and the keywords that find it there.
    card_source: tuple[str, dict[str, Any]] | None = None

    def freeze(self) -> None:
        """Stop the gradient to the weights that are never trained. Loading forgets this, so it runs then too."""

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """transformers calls this after loading through the shim, and would then save copies of our source files."""

    def save_config(self, folder: str | Path) -> None:
        self._ready_config()
        self.config.save_pretrained(folder)

    def _ready_config(self) -> None:
        classes = dict.fromkeys(("AutoModel", TASK_AUTO_CLASSES[self.task].__name__), in_shim(type(self)))
        self.config.auto_map = {"AutoConfig": in_shim(self.config_class), **classes}
        self.config._auto_class = None  # see register_for_auto_class
        _forget_paths(self.config)

    def save_pretrained(self, save_directory: str | Path, *args: Any, push_to_hub: bool = False, **kwargs: Any) -> None:
        """As in transformers, with the shim, and with any LoRA merged into the saved weights."""
        push_options = take_push_options(save_directory, kwargs) if push_to_hub else {}
        if has_lora(self):
            merged(self, kwargs.pop("state_dict", None)).save_pretrained(save_directory, *args, **kwargs)
        else:
            self._ready_config()
            super().save_pretrained(save_directory, *args, **kwargs)
            write_shim(save_directory)
        if push_to_hub and kwargs.get("is_main_process", True):
            self.push_to_hub(**push_options)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but a weight that the files lack is an error: it would be left as arbitrary memory."""
        source, wants_report = pretrained_model_name_or_path, kwargs.pop("output_loading_info", False)
        place = {name: kwargs[name] for name in ("cache_dir", "revision", "subfolder") if name in kwargs}
        model, report = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        if lacking := sorted(report["missing_keys"]) + sorted(key for key, *_ in report["mismatched_keys"]):
            raise InputError(
                f"The saved model has no fitting weights for {lacking[0]} and {len(lacking) - 1} more. "
                "Load it with its own config; `with_fia` and `with_dafn` add those parts afterwards."
            )
        model.freeze()
        if source is not None:
            place = {name: str(value) for name, value in place.items() if value}
            model.card_source = str(Path(source).resolve() if Path(source).is_dir() else source), place
        return (model, report) if wants_report else model

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        tags: Sequence[str] = (),
        **commit: Any,
    ) -> CommitInfo:
        """Publish the weights, config and card, privately unless `private=False`.

        `commit` may hold `commit_message`, `commit_description` and `create_pr`.
        """
        destination = Destination(repo_id, private, token, revision)
        with tempfile.TemporaryDirectory() as stage:
            self.save_with_card(Path(stage), token, [tags] if isinstance(tags, str) else tags or ())
            return destination.upload(Path(stage), **commit)

    def save_with_card(self, folder: Path, token: str | bool | None = None, tags: Sequence[str] = ()) -> None:
        """The card is the one that the model was loaded with, less its scores if the model has changed since."""
        # Cards need the scoring code, which a program that only predicts should not wait for.
        from fairdomain_hf.models.card import model_card
        from fairdomain_hf.models.card_results import drop_stale_results, read_card

        self.save_pretrained(folder)
        path = self._card_path(token)
        card: ModelCard = read_card(path) if path else model_card(self)
        drop_stale_results(card, folder)
        if added := [*(self.model_tags or []), *tags]:
            card.data["tags"] = list(dict.fromkeys([*(card.data["tags"] or []), *added]))
        card.save(folder / CARD_FILE)

    def _card_path(self, token: str | bool | None) -> str | None:
        if self.card_source is None:
            return None
        source, place = self.card_source
        if Path(source).is_absolute() and not Path(source).is_dir():
            return None
        return cached_file(source, CARD_FILE, token=token, _raise_exceptions_for_missing_entries=False, **place)


def _forget_paths(config: PreTrainedConfig) -> None:
    """transformers saves the folder that a nested config was read from."""
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            part._name_or_path = ""
            _forget_paths(part)
