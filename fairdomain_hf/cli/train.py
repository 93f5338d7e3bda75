"""`fairdomain train`."""

from fairdomain_hf.trainers import read_flags, train


def main(argv: list[str]) -> None:
    train(**read_flags(argv))
