"""A short list of runs in which every method, objective and model appears, so that a newly registered one does too."""

from collections import Counter

from transformers import AutoConfig, AutoModel

from fairdomain_hf.models import MODELS
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.objectives import OBJECTIVES
from tests.trainers.tiny import PAIRS

MIT = {
    "model_type": "segformer",
    "hidden_sizes": [8, 8, 16, 16],
    "depths": [1, 1, 1, 1],
    "num_attention_heads": [1, 1, 2, 2],
}
SWIN = {"model_type": "swin", "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4, "image_size": 64}


def _lineup():
    """Each method takes the model and the objective that have been used least."""
    uses, runs = Counter(), {}
    for method in METHODS:
        model = min((model for model, name in PAIRS if name == method), key=uses.__getitem__)
        fitting = [name for name, objective in OBJECTIVES.items() if MODELS[model].task in objective.tasks]
        objective = METHODS.settings_class(method).default_objective or min(fitting, key=uses.__getitem__)
        uses.update([model, objective])
        runs[method] = {"model": model, "method": method, "objective": objective, "fia": "race", "dafn": "race"}
    assert uses.keys() == {*MODELS, *OBJECTIVES}
    return runs


LINEUP = _lineup()


def saved_backbone(folder, config):
    """The settings for a run that starts from an encoder on the disk, as LoRA needs."""
    AutoModel.from_config(AutoConfig.for_model(**config)).save_pretrained(folder)
    return {"backbone": str(folder), "model_config": None}
