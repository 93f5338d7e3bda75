"""A run's text settings, chosen from the source's prompts."""

from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.parts.text import DEFAULT_TEXT_ENCODER, DEFAULT_TEXT_LENGTH, load_tokenizer
from fairdomain_hf.models.processing.templates import template_fields
from fairdomain_hf.settings import flag_of
from fairdomain_hf.trainers.runs.recipe import Recipe
from fairdomain_hf.trainers.runs.roles import Roles

TEXT_LENGTHS = (DEFAULT_TEXT_LENGTH, 96, 128)


def set_up_text(processor: FairProcessor, recipe: Recipe, roles: Roles, prompted: bool) -> None:
    """Give the processor its tokenizer, length and template, and write what was chosen into the recipe."""
    if not prompted:
        for name in ("text_encoder", "text_length", "prompt_template"):
            if getattr(recipe, name):
                raise InputError(f"{flag_of(name)} is for a model that reads text: samed or lvit.")
        return
    if unknown := sorted(set(template_fields(recipe.prompt_template or "")) - set(roles.facts.attributes)):
        listed = ", ".join(roles.facts.attributes) or "none"
        raise InputError(f"--prompt-template names {{{unknown[0]}}}, which is no attribute. There are: {listed}.")
    processor.prompt_template = recipe.prompt_template or processor.prompt_template
    if processor.tokenizer is not None:
        if recipe.text_length not in (None, processor.text_length):
            raise InputError(f"{recipe.model} reads {processor.text_length} tokens. Leave --text-length out.")
        return
    recipe.text_encoder = recipe.text_encoder or DEFAULT_TEXT_ENCODER
    processor.tokenizer = load_tokenizer(recipe.text_encoder)
    prompts = sorted(set(processor.prompts_of_rows(metadata(roles.source).to_dict("records"))))
    for length in [recipe.text_length] if recipe.text_length else TEXT_LENGTHS:
        processor.text_length = recipe.text_length = length
        if not processor.count_truncated(prompts):
            break
