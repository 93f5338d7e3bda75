"""The architectures and their processor. Importing this makes them known to the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoProcessor

from fairdomain_hf.models.base import CLASSIFICATION, SEGMENTATION, FairConfig, FairModel, FairOutput
from fairdomain_hf.models.cdtrans import CDTrans, CDTransConfig
from fairdomain_hf.models.classifier import Classifier, ClassifierConfig
from fairdomain_hf.models.daformer import DAFormer, DAFormerConfig
from fairdomain_hf.models.fia import FairIdentityAttention
from fairdomain_hf.models.processor import FairProcessor
from fairdomain_hf.models.transunet import TransUNet, TransUNetConfig

__all__ = [
    "CLASSIFICATION",
    "MODELS",
    "SEGMENTATION",
    "CDTrans",
    "CDTransConfig",
    "Classifier",
    "ClassifierConfig",
    "DAFormer",
    "DAFormerConfig",
    "FairConfig",
    "FairIdentityAttention",
    "FairModel",
    "FairOutput",
    "FairProcessor",
    "TransUNet",
    "TransUNetConfig",
]

MODELS: dict[str, type[FairModel]] = {
    "daformer": DAFormer,
    "transunet": TransUNet,
    "classifier": Classifier,
    "cdtrans": CDTrans,
}

for _model in MODELS.values():
    AutoConfig.register(_model.config_class.model_type, _model.config_class)
    AutoModel.register(_model.config_class, _model)
    AutoProcessor.register(_model.config_class, FairProcessor)
