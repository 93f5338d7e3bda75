"""Methods and objectives by name. Their modules need torch, so each is imported only when it is asked for."""

from collections.abc import Iterator, MutableMapping
from pkgutil import resolve_name
from typing import Any

from fairdomain_hf.errors import InputError


class Registry(MutableMapping[str, Any]):
    """Classes by name. Assign to it to add your own: `METHODS["mine"] = MyTrainer`.

    Args:
        kind: what it holds, for messages.
        built_in: for each name, `module:Class` within `fairdomain_hf.trainers`, and that class's settings class.
    """

    def __init__(self, kind: str, built_in: dict[str, tuple[str, type]]) -> None:
        self.kind, self.built_in = kind, built_in
        self._entries: dict[str, Any] = dict(built_in)

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        return resolve_name(f"{__package__}.{entry[0]}") if isinstance(entry, tuple) else entry

    def __setitem__(self, name: str, found: Any) -> None:
        self._entries[name] = found

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def settings_class(self, name: str) -> Any:
        if name not in self:
            raise InputError(f"There is no {self.kind} {name!r}. The {self.kind}s are: {', '.join(self)}.")
        entry = self._entries[name]
        return entry[1] if isinstance(entry, tuple) else entry.settings_class

    def named(self, name: str) -> Any:
        self.settings_class(name)
        return self[name]

    def names_by_module(self, within: str = "") -> dict[str, list[str]]:
        """The built-in classes and their settings classes, by their module's path below `within`."""
        names: dict[str, list[str]] = {}
        for place, settings in self.built_in.values():
            settings_place = f"{settings.__module__.removeprefix(f'{__package__}.')}:{settings.__name__}"
            for module, _, name in (each.partition(":") for each in (place, settings_place)):
                names.setdefault(module.removeprefix(within), []).append(name)
        return names
