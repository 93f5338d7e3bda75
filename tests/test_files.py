import errno
import multiprocessing
import os
import signal
import stat
import subprocess
import sys

import pytest

from fairdomain_hf import InputError
from fairdomain_hf.files import (
    LockedError,
    WriteError,
    check_format,
    discard,
    lock_folder,
    parse_json,
    read_stored,
    read_yaml,
    write_file,
    write_folder,
)

FORK = multiprocessing.get_context("fork")
OURS = '{"format_version": 1}'


def content(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_private_file_is_owner_only_even_where_a_public_one_stood(tmp_path):
    write_file(path := tmp_path / "new" / "a", b"old")
    path.chmod(0o644)
    write_file(path, "é", private=True)
    assert (path.read_bytes(), mode(path), os.listdir(path.parent)) == (b"\xc3\xa9", 0o600, ["a"])


@pytest.mark.parametrize(
    ("replace", "expected"), [(True, {"a.json": "new"}), (["a.json", "b"], {"a.json": "new", "mine": "kept"})]
)
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, replace, expected):
    before = {"a.json": OURS, "b": "stale", "mine": "kept"}
    for name, text in before.items():
        write_file(tmp_path / "out" / name, text)
    with pytest.raises(WriteError, match="MB free"), write_folder(tmp_path / "out", replace=replace) as scratch:
        (scratch / "a.json").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert content(tmp_path) == {f"out/{name}": text for name, text in before.items()}
    with write_folder(tmp_path / "out", replace=replace) as scratch:
        (scratch / "a.json").write_text("new")
    assert content(tmp_path) == {f"out/{name}": text for name, text in expected.items()}
    discard(tmp_path / "out")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("replace", "message"), [(False, "not an empty folder"), (["a.json", "b"], "not written by")])
def test_a_users_file_is_never_replaced(tmp_path, replace, message):
    (tmp_path / "b").write_text("mine")
    with pytest.raises(InputError, match=message), write_folder(tmp_path, replace=replace):
        pytest.fail("the work was begun")
    assert content(tmp_path) == {"b": "mine"}


def test_the_next_writer_clears_what_a_killed_one_left_but_not_a_live_ones_work(tmp_path):
    def killed():
        with write_folder(tmp_path / "first", private=True) as scratch:
            (scratch / "scan.png").write_text("patient")
            os.kill(os.getpid(), signal.SIGKILL)

    (tmp_path / ".writing-notes").write_text("mine")
    (writer := FORK.Process(target=killed)).start()
    writer.join()
    assert "patient" in content(tmp_path).values() and mode(tmp_path / ".writing-first") == 0o700
    with write_folder(tmp_path / "live", private=True) as live:
        (live / "a").write_text("live")
        with write_folder(tmp_path / "other"):
            pass
    assert content(tmp_path) == {".writing-notes": "mine", "live/a": "live"}
    assert (mode(tmp_path / "live"), mode(tmp_path / "live/a")) == (0o700, 0o600)


def test_a_locked_folder_keeps_others_out_until_it_is_released(tmp_path):
    with lock_folder(tmp_path), pytest.raises(LockedError, match="Another process"), lock_folder(tmp_path):
        pytest.fail("two held the lock")
    with lock_folder(tmp_path):
        pass
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 3}', "format 3, and this release reads up to format 2. Upgrade"),
        ('{"format_version": "1"}', "damaged"),
        ("[]", "damaged"),
        ('{"format_ver', "is not JSON"),
        ("[" * 100_000, "nested more than"),
        ("[" * 200 + "]" * 200, "nested more than"),
    ],
    ids=range(6),
)
def test_a_stored_file_that_cannot_be_known_is_refused(tmp_path, text, message):
    write_file(tmp_path / "a.json", text)
    with pytest.raises(InputError, match=message):
        read_stored(tmp_path / "a.json", 2)
    assert check_format(1, 2, "it") == 1 and parse_json('{"a": [[1]]}', "it") == {"a": [[1]]}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "aliases"),
        (MERGES, "aliases"),
        ("a: &a [*a]", "nested"),
        ("a:\n" + "- " * 2000, "nested"),
        ("a: [1", "line 1"),
        ("a: 2024-13-45", "month"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
    ],
    ids=range(7),
)
def test_yaml_that_would_hang_or_crash_is_refused(tmp_path, text, message):
    write_file(tmp_path / "a.yaml", text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "a.yaml")


def test_ordinary_aliases_work(tmp_path):
    write_file(tmp_path / "a.yaml", "base: &base {x: 1}\nrow: {<<: *base, y: 2}")
    assert read_yaml(tmp_path / "a.yaml")["row"] == {"x": 1, "y": 2}


COMMAND = """
import os, signal, sys
from fairdomain_hf import cli, files
from fairdomain_hf.cli import data

def work(words):
    with files.write_folder(words[0]) as scratch:
        (scratch / "a").write_text("whole")
        print("line\\n" * 10_000) if words[1] == "print" else os.kill(os.getpid(), signal.SIGTERM)

data.main = work
sys.exit(cli.main(["data", *sys.argv[1:]]))
"""


@pytest.mark.parametrize(("event", "status", "left"), [("print", 0, {"out/a": "whole"}), ("stop", 143, {})])
def test_a_command_outlives_its_reader_and_cleans_up_when_stopped(tmp_path, event, status, left):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", COMMAND, tmp_path / "out", event]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr, content(tmp_path)) == (status, b"", left)
