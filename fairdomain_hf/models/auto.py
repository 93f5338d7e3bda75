"""Make the architectures known to the Auto classes."""

from collections.abc import Iterable

from transformers import AutoConfig, AutoModel, AutoProcessor

from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.processor import FairProcessor


def register_auto_classes(models: Iterable[type[FairModel]]) -> None:
    for model in models:
        AutoConfig.register(model.config_class.model_type, model.config_class)
        AutoModel.register(model.config_class, model)
        AutoProcessor.register(model.config_class, FairProcessor)
