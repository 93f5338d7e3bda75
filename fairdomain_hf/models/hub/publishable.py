"""What a model and a processor share when they are saved or published."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from huggingface_hub import CommitInfo, ModelCard

from fairdomain_hf.models.hub.destination import CARD_FILE, Destination
from fairdomain_hf.models.hub.shim import write_shim

PUSH_OPTIONS = ("repo_id", "private", "token", "revision", "commit_message", "commit_description", "create_pr")


class Publishable:
    """Goes before a transformers base class, whose own ways to the Hub would make a public repository.

    Attributes:
        replaces_card: whether its card takes the place of one that the repository has.
        standalone: whether it is saved as a class of transformers, and so loads without this package.
    """

    replaces_card: ClassVar[bool] = True
    standalone = False

    def card_for(self, folder: Path, token: str | bool | None) -> ModelCard:
        """The card that goes with what was just saved in `folder`."""
        raise TypeError(f"{type(self).__name__} must define card_for.")

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """transformers calls this after loading through the shim, and would then save copies of our source files."""

    def save_pretrained(self, save_directory: str | Path, *, push_to_hub: bool = False, **kwargs: Any) -> Any:
        """As in transformers, with the shim."""
        options = {name: kwargs.pop(name) for name in PUSH_OPTIONS if push_to_hub and name in kwargs}
        written = self.write_files(save_directory, **kwargs)
        if not self.standalone and Path(save_directory).is_dir():
            write_shim(save_directory)
        if push_to_hub and kwargs.get("is_main_process", True):
            self.push_to_hub(options.pop("repo_id", Path(save_directory).name), **options)
        return written

    def write_files(self, folder: str | Path, **kwargs: Any) -> Any:
        return super().save_pretrained(folder, **kwargs)  # type: ignore[misc]

    def save_with_card(self, folder: Path, token: str | bool | None = None, tags: str | Sequence[str] = ()) -> None:
        self.save_pretrained(folder)
        card = self.card_for(folder, token)
        if added := [*(getattr(self, "model_tags", None) or []), *([tags] if isinstance(tags, str) else tags or [])]:
            card.data["tags"] = list(dict.fromkeys([*(card.data["tags"] or []), *added]))
        card.save(folder / CARD_FILE)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        tags: str | Sequence[str] = (),
        **commit: Any,
    ) -> CommitInfo:
        """Publish with a card, privately unless `private=False`.

        `commit` may hold `commit_message`, `commit_description` and `create_pr`.
        """
        destination = Destination(repo_id, private, token, revision)
        with tempfile.TemporaryDirectory() as stage:
            self.save_with_card(Path(stage), token, tags)
            return destination.upload(Path(stage), replace_card=self.replaces_card, **commit)
