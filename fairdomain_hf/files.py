"""One way to write a file and one to write a folder, each whole or not at all, and the reading of what was stored."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from fairdomain_hf.errors import InputError

UNFINISHED = ".writing-"
LOCK = ".fairdomain-lock"
MAX_DEPTH = 50
MAX_YAML_VALUES = 100_000
MAX_YAML_BYTES = 1_000_000
_WRONG_PLACE = (
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG),
    *(errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY),
)
_CURE = "Choose another --output-dir."
_TOO_DEEP = f"its values are nested more than {MAX_DEPTH} deep"

AnyPath = str | os.PathLike[str]


class WriteError(InputError, OSError):
    """The disk did not take what was written, most often because it is full."""


class LockedError(InputError):
    """Another process is at work in the folder."""


def write_file(path: AnyPath, content: str | bytes, *, private: bool = False) -> None:
    """Write or replace a file, text as UTF-8. A `private` one, which holds cases, can be read only by its owner."""
    path = Path(path)
    with failure_explained(path), _scratch(path) as scratch:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        _flush(scratch)
        scratch.replace(path)


@contextmanager
def write_folder(
    folder: AnyPath, *, replace: bool | Sequence[str] = False, private: bool = False, cure: str = _CURE
) -> Iterator[Path]:
    """Yield an empty folder, whose content becomes that of `folder` when the block ends well.

    Args:
        folder: where the result goes.
        replace: what may be there already. `False`: nothing. `True`: anything, and all of it goes. File names: those
            files of an earlier result, which go even if the block does not write them again; other files stay.
        private: the result holds cases, so only its owner can read it.
        cure: what to advise if the place cannot be written to.
    """
    check_folder(folder, replace)
    folder = Path(folder).expanduser().resolve()
    beside = folder if isinstance(replace, bool) else folder / replace[0]
    with failure_explained(folder, cure):
        _clear_unfinished(beside.parent)
        with _scratch(beside) as scratch:
            check_folder(folder, replace)  # again, since another writer may have finished meanwhile
            scratch.mkdir(mode=0o700)
            (new := scratch / "new").mkdir()
            yield new
            for path in [*new.rglob("*"), new]:
                if private:
                    path.chmod(0o700 if path.is_dir() else 0o600)
                if replace:
                    _flush(path)
            if isinstance(replace, bool):
                if replace and folder.is_dir():
                    folder.rename(scratch / "old")
                elif folder.is_dir():
                    folder.rmdir()
                new.rename(folder)
            else:
                for name in replace:
                    if (new / name).exists():
                        (new / name).replace(folder / name)
                    else:
                        (folder / name).unlink(missing_ok=True)
            _flush(beside.parent)


def write_once(folder: Path, fill: Callable[[Path], object], cure: str = _CURE, private: bool = False) -> None:
    """Make a folder of a cache, unless it is there. Of several processes, one fills it and the others wait."""
    try:
        if not folder.exists():
            with write_folder(folder, private=private, cure=cure) as scratch:
                fill(scratch)
    except InputError:
        if not folder.exists():
            raise


def check_folder(folder: AnyPath, replace: bool | Sequence[str] = False) -> None:
    """Refuse now what `write_folder` would refuse after the work. Of named files, ours come with the first."""
    target = Path(folder).expanduser().resolve()
    with failure_explained(target):
        if replace is False:
            if target.exists() and (target.is_file() or any(target.iterdir())):
                raise InputError(f"{folder} is not an empty folder, and nothing was written. Choose a new one.")
            if target == Path.cwd() or os.path.ismount(target):
                kind = "the working folder" if target == Path.cwd() else "a mounted volume"
                raise InputError(f"{folder} is {kind}, which cannot be replaced. Name a new folder inside it.")
        elif target.exists() and not target.is_dir():
            raise InputError(f"{folder} is a file. Name a folder as --output-dir.")
        elif replace is not True:
            taken = [name for name in replace if (target / name).exists()]
            if taken and (taken[0] != replace[0] or b'"format_version"' not in (target / taken[0]).read_bytes()[:100]):
                raise InputError(
                    f"{Path(folder) / taken[0]} exists and was not written by fairdomain. Choose another --output-dir."
                )


def discard(folder: Path) -> None:
    """Delete a folder. Renaming is one act and deleting is many, so a kill never leaves half of it under its name."""
    if folder.parent.is_dir():
        with _scratch(folder) as scratch:  # This waits for another process that is deleting it.
            if folder.is_dir():
                folder.rename(scratch)


@contextmanager
def lock_folder(folder: AnyPath, on_wait: Callable[[], object] | None = None) -> Iterator[None]:
    """Have a folder to oneself. A second process is refused or, with `on_wait`, calls that and waits its turn.

    The system drops the lock of a process that is killed. What such a process left unfinished is cleared here.
    """
    with failure_explained(Path(folder)):
        lock = _lock(Path(folder) / LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if on_wait is None:
                raise LockedError(
                    f"Another process is writing to {folder}. Wait until it ends, or choose another --output-dir."
                ) from None
            on_wait()
            lock.acquire()
    try:
        _clear_unfinished(Path(folder))
        yield
    finally:
        _release(lock)


@contextmanager
def failure_explained(path: Path, cure: str = _CURE) -> Iterator[None]:
    try:
        yield
    except (WriteError, BrokenPipeError):
        raise
    except (OSError, SafetensorError) as error:
        if isinstance(error, OSError) and error.errno in _WRONG_PLACE:
            raise WriteError(f"Cannot write {path} ({error.strerror}). {cure}") from None
        free = shutil.disk_usage(next(filter(os.path.isdir, path.absolute().parents))).free
        raise WriteError(
            f"Cannot write {path} ({error}). Its disk has {free / 1e6:,.0f} MB free. What was saved before is kept: "
            "make room there, and run the same command again."
        ) from None


def check_format(found: object, newest: int, what: object) -> int:
    """The `format_version` of something stored, unless this release cannot know it."""
    if not isinstance(found, int) or isinstance(found, bool):
        raise InputError(f"{what} is damaged or was not written by fairdomain: its format_version is {found!r}.")
    if found > newest:
        raise InputError(
            f"{what} has format {found}, and this release reads up to format {newest}. Upgrade fairdomain-hf."
        )
    return found


def read_stored(path: AnyPath, newest: int) -> dict[str, Any]:
    """A JSON file that we wrote, with a `format_version` of at most `newest`."""
    record = read_json(path)
    check_format(record.get("format_version") if isinstance(record, dict) else None, newest, path)
    return record


def read_json(path: AnyPath) -> Any:
    return parse_json(_read(path), path)


def parse_json(text: str | bytes, what: object) -> Any:
    try:
        level = [value := json.loads(text)]
        for _ in range(MAX_DEPTH + 1):
            groups = (each.values() if type(each) is dict else each for each in level if type(each) in (dict, list))
            if not (level := [item for group in groups for item in group]):
                return value
        problem = _TOO_DEEP
    except RecursionError:
        problem = _TOO_DEEP
    except ValueError as error:
        problem = str(error)
    raise InputError(f"{what} is damaged or is not JSON: {problem}.")


def json_text(record: object) -> str:
    return json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def read_yaml(path: AnyPath, loader: type[yaml.SafeLoader | yaml.BaseLoader] = yaml.SafeLoader) -> Any:
    """A YAML file's one document, unless it is too large or too deep once its aliases are written out."""
    if len(content := _read(path, MAX_YAML_BYTES + 1)) > MAX_YAML_BYTES:
        raise InputError(f"Cannot read {path}: it has more than {MAX_YAML_BYTES:,} bytes, too many for settings.")
    try:
        reader = loader(content)
        if (root := reader.get_single_node()) is None:
            return None
        _check_expansion(root)
        return reader.construct_document(root)
    except RecursionError:
        problem = _TOO_DEEP
    except (yaml.YAMLError, ValueError) as error:
        problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
    raise InputError(f"Cannot read {path} as YAML: {problem}")


def _check_expansion(root: yaml.Node) -> None:
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if not isinstance(node, yaml.ScalarNode):
            items = [item for pair in node.value for item in pair] if isinstance(node, yaml.MappingNode) else node.value
            if (count := count + len(items)) > MAX_YAML_VALUES:
                raise ValueError(f"with its aliases written out, it has more than {MAX_YAML_VALUES:,} values")
            waiting += [(item, depth + 1) for item in items]


def _read(path: AnyPath, most: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}).") from None


@contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    """A free name beside `target`. Its lock keeps out a second writer, and tells a live writer from a killed one."""
    scratch = target.with_name(UNFINISHED + target.name)
    lock = _lock(scratch.with_name(scratch.name + LOCK))
    lock.acquire()
    try:
        _remove(scratch)
        yield scratch
    finally:
        _remove(scratch)
        _release(lock)


def _clear_unfinished(folder: Path) -> None:
    """Remove what killed writers left in a folder. Only a name that comes with one of our locks is touched."""
    for path in folder.glob(f"{UNFINISHED}*{LOCK}"):
        with suppress(OSError):  # Its writer is alive, or is another user.
            (lock := _lock(path)).acquire(blocking=False)
            _remove(path.with_name(path.name.removesuffix(LOCK)))
            _release(lock)


def _lock(path: Path) -> FileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, thread_local=False)


def _release(lock: FileLock) -> None:
    # The file goes while it is held, so that nobody else can be holding it. Windows removes it on release.
    with suppress(OSError):
        os.unlink(lock.lock_file)
    lock.release()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Wait until a file's content, or a folder's names, would outlive a power cut."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
