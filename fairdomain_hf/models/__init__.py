"""The architectures and their processor. Importing this makes them known to the Auto classes."""

from fairdomain_hf.models.architectures.cdtrans import CDTrans, CDTransConfig
from fairdomain_hf.models.architectures.classifier import Classifier, ClassifierConfig
from fairdomain_hf.models.architectures.daformer import DAFormer, DAFormerConfig
from fairdomain_hf.models.architectures.fpn import FPN, FPNConfig
from fairdomain_hf.models.architectures.lvit import LViT, LViTConfig
from fairdomain_hf.models.architectures.prompted import ExtraPrompts
from fairdomain_hf.models.architectures.samed import SAMed, SAMedConfig
from fairdomain_hf.models.architectures.transunet import TransUNet, TransUNetConfig
from fairdomain_hf.models.architectures.unet3d import UNet3D, UNet3DConfig
from fairdomain_hf.models.auto import register_auto_classes
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.foreign.stock import StockConfig, StockModel
from fairdomain_hf.models.foreign.wrapped import WrappedConfig, WrappedModel, wrap
from fairdomain_hf.models.loading import present, task_of
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.parts.dafn import DAFN
from fairdomain_hf.models.parts.fia import FairIdentityAttention
from fairdomain_hf.models.processing.processor import FairProcessor
from fairdomain_hf.models.processing.stock_processor import StockProcessor
from fairdomain_hf.models.processing.volume_processor import VolumeProcessor
from fairdomain_hf.tasks import CLASSIFICATION, MULTI_LABEL, SEGMENTATION, TASKS, Task

__all__ = [
    "ARCHITECTURES",
    "CLASSIFICATION",
    "DAFN",
    "FPN",
    "MODELS",
    "MULTI_LABEL",
    "SEGMENTATION",
    "TASKS",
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
    "StockConfig",
    "StockModel",
    "StockProcessor",
    "Task",
    "TransUNet",
    "TransUNetConfig",
    "UNet3D",
    "UNet3DConfig",
    "VolumeProcessor",
    "WrappedConfig",
    "WrappedModel",
    "present",
    "task_of",
    "wrap",
]

# Those that read pictures. They all take FIA and DAFN.
MODELS: dict[str, type[FairModel]] = {
    "fpn": FPN,
    "daformer": DAFormer,
    "transunet": TransUNet,
    "samed": SAMed,
    "lvit": LViT,
    "classifier": Classifier,
    "cdtrans": CDTrans,
}
ARCHITECTURES = MODELS | {"unet3d": UNet3D}

register_auto_classes([*ARCHITECTURES.values(), StockModel, WrappedModel])
