"""The architectures and their processor. Importing this makes them known to the Auto classes."""

from fairdomain_hf.models.architectures.cdtrans import CDTrans, CDTransConfig
from fairdomain_hf.models.architectures.classifier import Classifier, ClassifierConfig
from fairdomain_hf.models.architectures.daformer import DAFormer, DAFormerConfig
from fairdomain_hf.models.architectures.fpn import FPN, FPNConfig
from fairdomain_hf.models.architectures.lvit import LViT, LViTConfig
from fairdomain_hf.models.architectures.samed import SAMed, SAMedConfig
from fairdomain_hf.models.architectures.transunet import TransUNet, TransUNetConfig
from fairdomain_hf.models.auto import register_auto_classes
from fairdomain_hf.models.base import CLASSIFICATION, SEGMENTATION, FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.dafn import DAFN
from fairdomain_hf.models.fia import FairIdentityAttention
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.processor import FairProcessor
from fairdomain_hf.models.prompted import ExtraPrompts

__all__ = [
    "CLASSIFICATION",
    "DAFN",
    "FPN",
    "MODELS",
    "SEGMENTATION",
    "CDTrans",
    "CDTransConfig",
    "Classifier",
    "ClassifierConfig",
    "DAFormer",
    "DAFormerConfig",
    "ExtraPrompts",
    "FPNConfig",
    "FairConfig",
    "FairIdentityAttention",
    "FairModel",
    "FairOutput",
    "FairProcessor",
    "LViT",
    "LViTConfig",
    "SAMed",
    "SAMedConfig",
    "TransUNet",
    "TransUNetConfig",
]

MODELS: dict[str, type[FairModel]] = {
    "fpn": FPN,
    "daformer": DAFormer,
    "transunet": TransUNet,
    "samed": SAMed,
    "lvit": LViT,
    "classifier": Classifier,
    "cdtrans": CDTrans,
}

register_auto_classes(MODELS.values())
