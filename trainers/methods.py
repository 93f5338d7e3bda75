"""The training methods, by the name that `--method` takes."""

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.aadg import AADGTrainer
from fairdomain_hf.trainers.base import FairTrainer
from fairdomain_hf.trainers.cbst import CBSTTrainer
from fairdomain_hf.trainers.cdtrans import CDTransTrainer
from fairdomain_hf.trainers.cgdm import CGDMTrainer
from fairdomain_hf.trainers.daformer import DAFormerTrainer
from fairdomain_hf.trainers.daformer_dg import DAFormerDGTrainer
from fairdomain_hf.trainers.fairvlm import FairVLMTrainer
from fairdomain_hf.trainers.g2dm import G2DMTrainer
from fairdomain_hf.trainers.gin_ipa import GinIpaTrainer
from fairdomain_hf.trainers.group_dro import GroupDROTrainer
from fairdomain_hf.trainers.irm import IRMTrainer
from fairdomain_hf.trainers.pixmatch import PixMatchTrainer

METHODS: dict[str, type[FairTrainer]] = {
    "erm": FairTrainer,
    "daformer": DAFormerTrainer,
    "gin-ipa": GinIpaTrainer,
    "cdtrans": CDTransTrainer,
    "cgdm": CGDMTrainer,
    "irm": IRMTrainer,
    "group-dro": GroupDROTrainer,
    "g2dm": G2DMTrainer,
    "pixmatch": PixMatchTrainer,
    "cbst": CBSTTrainer,
    "daformer-dg": DAFormerDGTrainer,
    "aadg": AADGTrainer,
    "fairvlm": FairVLMTrainer,
}


def method_named(name: str) -> type[FairTrainer]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. The methods are: {', '.join(METHODS)}.")
    return METHODS[name]
