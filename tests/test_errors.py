import errno
from importlib import import_module

import numpy as np
import pytest
import torch
from PIL import Image

from fairdomain_hf import InputError, exit_on_bad_input
from fairdomain_hf.cli import COMMANDS, main
from fairdomain_hf.errors import message_for_user
from fairdomain_hf.images import picture_files, read_image

MORE_THAN_ANY_COMPUTER = 1 << 60


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_says_that_memory_ran_out(command, monkeypatch, capsys):
    module = import_module(f"fairdomain_hf.cli.{command}")
    for allocate, place in (
        (lambda _: np.empty(MORE_THAN_ANY_COMPUTER, np.uint8), "computer"),
        (lambda _: torch.empty(MORE_THAN_ANY_COMPUTER, dtype=torch.uint8), "computer"),
        (raising(OSError(errno.ENOMEM, "Cannot allocate memory")), "computer"),
        (raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")), "GPU"),
        (raising(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")), "GPU"),
    ):
        monkeypatch.setattr(module, "main", allocate)
        assert main([command]) == 2
        assert capsys.readouterr().err.startswith(f"fairdomain {command}: The {place} ran out of memory")


def test_a_lack_of_memory_is_not_blamed_on_a_file_or_a_model(tmp_path, monkeypatch, capsys):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    monkeypatch.setattr(picture_files, "decode_pillow", raising(MemoryError()))
    with pytest.raises(MemoryError):
        read_image(tmp_path / "a.png")
    with pytest.raises(SystemExit), exit_on_bad_input():
        raise InputError("This model cannot take such an image.") from RuntimeError("CUDA error: out of memory")
    assert "The GPU ran out of memory" in capsys.readouterr().err


def test_other_errors_are_left_as_they_are():
    assert message_for_user(RuntimeError("The shapes do not match")) is None
    assert message_for_user(InputError("out of memory.png does not exist.")) == "out of memory.png does not exist."
