"""The training methods, by the name that `--method` takes."""

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.engine.base import FairTrainer
from fairdomain_hf.trainers.methods.aadg.trainer import AADGTrainer
from fairdomain_hf.trainers.methods.cbst import CBSTTrainer
from fairdomain_hf.trainers.methods.cdtrans import CDTransTrainer
from fairdomain_hf.trainers.methods.cgdm import CGDMTrainer
from fairdomain_hf.trainers.methods.daformer.adaptation import DAFormerTrainer
from fairdomain_hf.trainers.methods.daformer.generalisation import DAFormerDGTrainer
from fairdomain_hf.trainers.methods.fairvlm import FairVLMTrainer
from fairdomain_hf.trainers.methods.g2dm import G2DMTrainer
from fairdomain_hf.trainers.methods.gin_ipa import GinIpaTrainer
from fairdomain_hf.trainers.methods.group_dro import GroupDROTrainer
from fairdomain_hf.trainers.methods.irm import IRMTrainer
from fairdomain_hf.trainers.methods.pixmatch import PixMatchTrainer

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
