"""Make the architectures known to the Auto classes."""

from collections.abc import Iterable

from transformers import AutoConfig, AutoModel, AutoProcessor

# The same name at the top of transformers 5.17 is a placeholder that asks for torchvision.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from fairdomain_hf.models.architectures.unet3d import UNet3D
from fairdomain_hf.models.base import FairModel
from fairdomain_hf.models.foreign.base import ForeignModel
from fairdomain_hf.models.foreign.stock import StockModel
from fairdomain_hf.models.hub.shim import AUTO_CLASSES
from fairdomain_hf.models.processing.processor import FairProcessor
from fairdomain_hf.models.processing.stock_processor import StockProcessor
from fairdomain_hf.models.processing.volume_processor import VolumeProcessor


def register_auto_classes(models: Iterable[type[FairModel]]) -> None:
    for model in models:
        config = model.config_class
        AutoConfig.register(config.model_type, config)
        AutoModel.register(config, model)
        for pipeline in AUTO_CLASSES if issubclass(model, ForeignModel) else [model.task.pipeline]:
            AUTO_CLASSES[pipeline].register(config, model)
        own: dict[type, type[FairProcessor]] = {StockModel: StockProcessor, UNet3D: VolumeProcessor}
        processor = own.get(model, FairProcessor)
        AutoProcessor.register(config, processor)
        # One class for either backend, so that installing torchvision changes no pixel.
        AutoImageProcessor.register(config, image_processor_classes=dict.fromkeys(("pil", "torchvision"), processor))
