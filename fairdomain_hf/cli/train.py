"""`fairdomain train`."""

from fairdomain_hf.cli.startup import loaded
from fairdomain_hf.trainers.runs.flags import read_flags
from fairdomain_hf.trainers.runs.folder import resumable_options


def main(argv: list[str]) -> None:
    options = read_flags(argv)
    resumable_options(options)  # what it refuses is refused before torch loads
    loaded("train")(**options)
