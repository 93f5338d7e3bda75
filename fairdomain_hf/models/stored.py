"""How a model is saved and loaded."""

from typing import Any

from transformers import PreTrainedModel

from fairdomain_hf.errors import InputError
from fairdomain_hf.models.lora import has_lora, merged


class StoredModel(PreTrainedModel):
    def freeze(self) -> None:
        """Stop the gradient to the weights that are never trained. Loading forgets this, so it runs then too."""

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, with any LoRA merged into the saved weights."""
        if has_lora(self):
            return merged(self).save_pretrained(*args, **kwargs)
        return super().save_pretrained(*args, **kwargs)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but a weight that the files lack is an error: it would be left as arbitrary memory."""
        wants_report = kwargs.pop("output_loading_info", False)
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        if lacking := sorted(report["missing_keys"]) + sorted(key for key, *_ in report["mismatched_keys"]):
            raise InputError(
                f"The saved model has no fitting weights for {lacking[0]} and {len(lacking) - 1} more. "
                "Load it with its own config; `with_fia` and `with_dafn` add those parts afterwards."
            )
        model.freeze()
        return (model, report) if wants_report else model
