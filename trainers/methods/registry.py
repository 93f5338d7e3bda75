"""The training methods, by the name that `--method` takes."""

from fairdomain_hf.trainers.methods import settings
from fairdomain_hf.trainers.registry import Registry

METHODS = Registry(
    "method",
    {
        "erm": ("engine.base:FairTrainer", settings.Settings),
        "robust": ("methods.robust:RobustTrainer", settings.RobustSettings),
        "daformer": ("methods.daformer.adaptation:DAFormerTrainer", settings.DAFormerSettings),
        "gin-ipa": ("methods.gin_ipa:GinIpaTrainer", settings.GinIpaSettings),
        "cdtrans": ("methods.cdtrans:CDTransTrainer", settings.CDTransSettings),
        "cgdm": ("methods.cgdm:CGDMTrainer", settings.CGDMSettings),
        "irm": ("methods.irm:IRMTrainer", settings.IRMSettings),
        "group-dro": ("methods.group_dro:GroupDROTrainer", settings.GroupDROSettings),
        "g2dm": ("methods.g2dm:G2DMTrainer", settings.G2DMSettings),
        "pixmatch": ("methods.pixmatch:PixMatchTrainer", settings.PixMatchSettings),
        "cbst": ("methods.cbst:CBSTTrainer", settings.CBSTSettings),
        "daformer-dg": ("methods.daformer.generalisation:DAFormerDGTrainer", settings.DAFormerDGSettings),
        "aadg": ("methods.aadg.trainer:AADGTrainer", settings.AADGSettings),
        "fairvlm": ("methods.fairvlm:FairVLMTrainer", settings.FairVLMSettings),
    },
)
method_named = METHODS.named
