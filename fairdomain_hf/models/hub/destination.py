"""The one way to the Hub: files from an allow-list, in one commit, and private unless the user says otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.hub.shim import SHIM
from fairdomain_hf.scoring.cases.decision import DECISION_FILE

CARD_FILE, WEIGHTS_FILE = "README.md", "model.safetensors"
PUBLISHED_FILES = (CARD_FILE, "config.json", WEIGHTS_FILE, SHIM.name, "preprocessor_config.json", DECISION_FILE)


@dataclass(frozen=True)
class Destination:
    """A repository to publish to. Only `private=False` allows a public one. The token defaults to the saved login."""

    repo_id: str
    private: bool | None = None
    token: str | bool | None = field(default=None, repr=False)
    revision: str | None = None

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repo_id or "")
        except HFValidationError as error:
            raise InputError(f"{self.repo_id!r} is no name for a Hub model, such as org/name. {error}") from None

    def check(self, cure: str) -> None:
        """Refuse an upload that is bound to fail, without changing anything on the Hub."""
        with self._hub(cure) as api:
            user = api.whoami()
            owner, _, name = self.repo_id.rpartition("/")
            role = user.get("auth", {}).get("accessToken", {}).get("role")
            if role == "read":
                raise InputError("The Hub token may only read. Use one that may write.")
            # Other kinds of token need not list all their user's organisations.
            owners = [account["name"] for account in [user, *user.get("orgs", [])]]
            if role == "write" and owner and owner.lower() not in map(str.lower, owners):
                raise InputError(f"The Hub token cannot publish under {owner}. It can under: {', '.join(owners)}.")
            with suppress(RepositoryNotFoundError):
                self._refuse_public(api, f"{owner or user['name']}/{name}")

    def upload(
        self,
        folder: Path,
        commit_message: str | None = None,
        commit_description: str | None = None,
        create_pr: bool = False,
        replace_card: bool = True,
    ) -> CommitInfo:
        """Commit the `PUBLISHED_FILES` that `folder` holds, all or none. A model's old decision rule goes with it."""
        names = [name for name in PUBLISHED_FILES if (folder / name).is_file()]
        with self._hub("Nothing on this machine is lost. Publish again when that is mended.") as api:
            repo_id = api.create_repo(self.repo_id, private=self.private is not False, exist_ok=True).repo_id
            self._refuse_public(api, repo_id)  # `private` has no effect on a repository that exists
            if self.revision and not self.revision.startswith("refs/pr/"):
                api.create_branch(repo_id, branch=self.revision, exist_ok=True)
            if not replace_card and api.file_exists(repo_id, CARD_FILE, revision=self.revision):
                names.remove(CARD_FILE)
            changes: list[Any] = [CommitOperationAdd(name, folder / name) for name in names]
            has_no_rule = WEIGHTS_FILE in names and DECISION_FILE not in names
            if has_no_rule and api.file_exists(repo_id, DECISION_FILE, revision=self.revision):
                changes.append(CommitOperationDelete(DECISION_FILE))
            return api.create_commit(
                repo_id,
                changes,
                commit_message=commit_message or "Publish with fairdomain-hf",
                commit_description=commit_description,
                revision=self.revision,
                create_pr=create_pr,
            )

    def _refuse_public(self, api: HfApi, repo_id: str) -> None:
        if self.private is not False and not api.model_info(repo_id).private:
            raise InputError(
                f"{repo_id} exists and is public, so nothing was uploaded. Make it private, choose another name, or "
                "publish in the open with --hub-private-repo false (private=False in Python)."
            )

    @contextmanager
    def _hub(self, cure: str) -> Iterator[HfApi]:
        token = self.token.strip() if isinstance(self.token, str) else self.token is not False and get_token()
        if not token:
            raise InputError("Publishing needs a Hub token. Run `hf auth login`, set HF_TOKEN, or give --hub-token.")
        try:
            yield HfApi(token=token, library_name="fairdomain-hf")
        except InputError:
            raise
        except Exception as error:  # the Hub's client, its HTTP library and its uploader share no narrower class
            reason = " ".join(str(error).replace(token, "TOKEN").split()).rstrip(".") or type(error).__name__
            raise InputError(f"Cannot publish {self.repo_id}: {reason}. {cure}") from None
