"""The writers of whole files and folders that training uses."""

from fairdomain_hf.files import UNFINISHED, WriteError, discard, write_whole, written_whole

__all__ = ["UNFINISHED", "WriteError", "discard", "write_whole", "written_whole"]
