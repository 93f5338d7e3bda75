"""What stands for the code of a method or an objective in a cell's name."""

import ast
import hashlib
import inspect
import json
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

# The declared revisions of our own classes and of `adapt`. Moving or tidying code leaves them alone. Whoever changes
# what one computes, without a new setting, puts any new word here, and grids train its cells again.
REVISIONS = {
    "AADGTrainer": ["290cf145b250"],
    "CBSTTrainer": ["4f99d69b8ec3", "acc3f8f3e6f9"],
    "CDTransTrainer": ["f36492db65e9", "2dfc8a07ebbd"],
    "CGDMTrainer": ["ae528cdb0942", "2dfc8a07ebbd"],
    "DAFormerDGTrainer": ["2a8edafde745", "0cb6e6f5ccbb"],
    "DAFormerTrainer": ["b57a67437f28", "0cb6e6f5ccbb"],
    "FairTrainer": [],
    "FairVLMTrainer": ["b690e99d5612"],
    "G2DMTrainer": ["feb52396bfd3"],
    "GinIpaTrainer": ["2ffa2734cbfb"],
    "GroupDROTrainer": ["8d50916e31e7"],
    "IRMTrainer": ["d99c56d91c9b"],
    "PixMatchTrainer": ["771201180d47", "acc3f8f3e6f9"],
    "RobustTrainer": ["1"],
    "Adversarial": ["2920d5c0f0c9"],
    "FCL": ["6758c003fc52"],
    "FEBS": ["b921b8697865"],
    "GroupDRO": ["c0c22e6090f9"],
    "adapt": ["1"],
}
_OURS = "fairdomain_hf"


def digest(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:12]


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == _OURS


@cache  # an edit while the grid runs does not change the code that is loaded
def revision_of(part: type) -> list[str]:
    """A user's class is known by its file and by the local files that this imports, so that every edit is trained."""
    words, ours, files, helpers = [], list[type](), set(), set[Path]()
    for kind in part.__mro__:
        if any(issubclass(each, kind) for each in [object, *ours]):
            continue
        if is_ours(kind):
            ours.append(kind)
            words += REVISIONS.get(kind.__name__, [])
            continue
        try:
            source = (path := Path(inspect.getfile(kind)).resolve()).read_text("utf-8", "replace")
            files.add(path)
        except (OSError, TypeError):  # typed in a notebook or at the prompt
            source = "".join(_without_file(value) for value in vars(kind).values() if inspect.isfunction(value))
        words.append(digest({"source": source}))
        module = sys.modules.get(kind.__module__)
        _add_local_files(_names_used(module, source), kind.__module__.partition(".")[0], helpers)
    return words + sorted(digest({"source": path.read_text("utf-8", "replace")}) for path in helpers - files)


def _without_file(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        code = function.__code__
        return repr((code.co_code, code.co_names, [each for each in code.co_consts if not inspect.iscode(each)]))


def _names_used(module: Any, source: str) -> set[str]:
    """The modules that the source imports anywhere, and those whose objects the module holds, however it got them."""
    held = (inspect.getmodule(value) for value in list(getattr(module, "__dict__", {}).values()))
    return {each.__name__ for each in held if each} | set(_imports(source, getattr(module, "__package__", "")))


def _imports(source: str, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(source.removeprefix("\ufeff"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _add_local_files(names: set[str], own_package: str, found: set[Path]) -> None:
    """Local is what was not installed, and the package that the class itself lies in. Nothing is imported."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for name in names:
        parts, folders = name.split("."), None
        for depth in range(1, len(parts) + 1) if parts[0] not in (_OURS, "__main__") else ():
            module = ".".join(parts[:depth])
            spec = getattr(sys.modules.get(module), "__spec__", None) or PathFinder.find_spec(parts[depth - 1], folders)
            if spec is None:
                break
            if spec.has_location and (path := Path(str(spec.origin)).resolve()) not in found:
                if parts[0] != own_package and any(path.is_relative_to(Path(each).resolve()) for each in installed):
                    break
                found.add(path)
                package = module if spec.submodule_search_locations else module.rpartition(".")[0]
                _add_local_files(set(_imports(path.read_text("utf-8", "replace"), package)), own_package, found)
            if not (folders := list(spec.submodule_search_locations or ())):
                break
