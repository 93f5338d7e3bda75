"""The text side of a prompted model: a Hub encoder that is never trained, and its tokenizer."""

from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import MODEL_MAPPING, AutoTokenizer, PreTrainedConfig, PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.parts.encoders import load_weights, read_backbone_config, without_pooler

DEFAULT_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_TEXT_LENGTH = 64


class TextEncoder(nn.Module):
    """A vector for each token. It runs without dropout and without a gradient, in training too."""

    def __init__(self, config: PreTrainedConfig, length: int) -> None:
        super().__init__()
        model_class = self._class_for(config)
        self.backbone = model_class(config, **without_pooler(model_class)).eval()
        self.channels: int = config.hidden_size
        # RoBERTa and its kin keep two positions for themselves.
        if length > (limit := getattr(config, "max_position_embeddings", length + 2) - 2):
            raise InputError(f"--text-length is {length}, and this text encoder reads at most {limit} tokens.")

    @classmethod
    def load_backbone(cls, name: str) -> PreTrainedModel:
        config = read_backbone_config(name, "text encoder")
        model_class = cls._class_for(config)
        return load_weights(model_class, name, config, **without_pooler(model_class))

    @staticmethod
    def _class_for(config: PreTrainedConfig) -> Any:
        model_class = MODEL_MAPPING.get(type(config), None)
        reads_text = getattr(model_class, "main_input_name", None) == "input_ids" and hasattr(config, "hidden_size")
        if not reads_text or config.is_encoder_decoder:
            raise InputError(f"A {config.model_type!r} model is no text encoder. Use one such as MiniLM or BERT.")
        return model_class

    def train(self, mode: bool = True) -> Self:
        return self

    @torch.no_grad()
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        config = self.backbone.config
        if config.model_type == "bert" and config._attn_implementation == "sdpa":
            # Given a flat mask, transformers would wait for the device to learn whether any token is padding.
            attention_mask = attention_mask.bool()[:, None, None].expand(-1, 1, input_ids.shape[1], -1)
        return self.backbone(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def load_tokenizer(text_encoder: str) -> Tokenizer:
    """The encoder's tokenizer as one object that holds no code and no path, set to pad on the right."""
    TextEncoder._class_for(read_backbone_config(text_encoder, "text encoder"))
    try:
        loaded = AutoTokenizer.from_pretrained(text_encoder, trust_remote_code=False)
        tokenizer = loaded.backend_tokenizer
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"Cannot load the tokenizer of {text_encoder!r}: {str(error).splitlines()[0]}") from None
    # transformers makes an empty tokenizer for a folder that has none.
    if loaded.pad_token is None or len(loaded) <= len(loaded.all_special_tokens):
        raise InputError(f"{text_encoder!r} has no tokenizer that pads. Use an encoder such as MiniLM or BERT.")
    tokenizer.no_truncation()
    tokenizer.enable_padding(pad_id=loaded.pad_token_id, pad_token=loaded.pad_token)
    return tokenizer
