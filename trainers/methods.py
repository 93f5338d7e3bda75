"""The training methods, by the name that `--method` takes."""

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.base import FairTrainer
from fairdomain_hf.trainers.daformer import DAFormerTrainer
from fairdomain_hf.trainers.gin_ipa import GinIpaTrainer

METHODS: dict[str, type[FairTrainer]] = {
    "erm": FairTrainer,
    "daformer": DAFormerTrainer,
    "gin-ipa": GinIpaTrainer,
}


def method_named(name: str) -> type[FairTrainer]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. The methods are: {', '.join(METHODS)}.")
    return METHODS[name]
