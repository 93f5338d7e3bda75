"""The architectures and their processor. Importing this makes them known to the Auto classes."""

from importlib import import_module

from wrapt import register_post_import_hook

from fairdomain_hf.models.auto import register_auto_classes
from fairdomain_hf.models.base import CLASSIFICATION, SEGMENTATION, FairModel
from fairdomain_hf.models.cdtrans import CDTrans, CDTransConfig
from fairdomain_hf.models.classifier import Classifier, ClassifierConfig
from fairdomain_hf.models.config import FairConfig
from fairdomain_hf.models.dafn import DAFN
from fairdomain_hf.models.daformer import DAFormer, DAFormerConfig
from fairdomain_hf.models.fia import FairIdentityAttention
from fairdomain_hf.models.lvit import LViT, LViTConfig
from fairdomain_hf.models.outputs import FairOutput
from fairdomain_hf.models.processor import FairProcessor
from fairdomain_hf.models.prompted import ExtraPrompts
from fairdomain_hf.models.samed import SAMed, SAMedConfig
from fairdomain_hf.models.transunet import TransUNet, TransUNetConfig

__all__ = [
    "CLASSIFICATION",
    "DAFN",
    "MODELS",
    "SEGMENTATION",
    "CDTrans",
    "CDTransConfig",
    "Classifier",
    "ClassifierConfig",
    "DAFormer",
    "DAFormerConfig",
    "ExtraPrompts",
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
    "daformer": DAFormer,
    "transunet": TransUNet,
    "samed": SAMed,
    "lvit": LViT,
    "classifier": Classifier,
    "cdtrans": CDTrans,
}

register_auto_classes(MODELS.values())
# Pipelines are slow to import, so ours wait until someone wants one.
register_post_import_hook(lambda _: import_module(f"{__name__}.pipelines"), "transformers.pipelines")
