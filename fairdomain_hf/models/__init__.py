"""The architectures and their processor. Importing this makes them known to the Auto classes."""

from fairdomain_hf.models.architectures.cdtrans import CDTrans, CDTransConfig
from fairdomain_hf.models.architectures.classifier import Classifier, ClassifierConfig
from fairdomain_hf.models.architectures.daformer import DAFormer, DAFormerConfig
from fairdomain_hf.models.architectures.fpn import FPN, FPNConfig
from fairdomain_hf.models.architectures.lvit import LViT, LViTConfig
from fairdomain_hf.models.architectures.prompted import ExtraPrompts
from fairdomain_hf.models.architectures.samed import SAMed, SAMedConfig
from fairdomain_hf.models.architectures.transunet import TransUNet, TransUNetConfig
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
from fairdomain_hf.tasks import CLASSIFICATION, MULTI_LABEL, SEGMENTATION, TASKS, Task

__all__ = [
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
    "WrappedConfig",
    "WrappedModel",
    "present",
    "task_of",
    "wrap",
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

register_auto_classes([*MODELS.values(), StockModel, WrappedModel])
