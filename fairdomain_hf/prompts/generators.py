"""Three sources of rewrites. Each is a function of a prompt and a seed that returns one rewrite."""

import os
from collections.abc import Callable
from random import Random

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.demographics import Demographics
from fairdomain_hf.prompts.settings import KEY_VARIABLE, RULES, SRCPSettings
from fairdomain_hf.prompts.synonyms import Synonyms
from fairdomain_hf.prompts.text import apply_edits

Generator = Callable[[str, int], str]

TEMPERATURE = 0.8
TIMEOUT_SECONDS = 120
_INSTRUCTION = (
    "Reword the clinical text. Use other words for about a third of it. If it gives the patient's age, sex, race, "
    "ethnicity or language, change them, unless a fact in the text depends on them. Keep every finding, negation, "
    "side, position, severity and measurement, and add nothing. Answer with the reworded text alone."
)
_EXAMPLE = (
    "A 64-year-old White man presents with shortness of breath. Chest X-ray shows a small left effusion. No fever.",
    "A 51-year-old Asian woman presents with dyspnoea. Chest radiograph reveals a small left effusion. No fever.",
)


def generator_for(settings: SRCPSettings, synonyms: Synonyms) -> Generator:
    if settings.generator == RULES:
        return rules(synonyms, settings.synonym_rate)
    if settings.uses_endpoint:
        return chat_endpoint(settings.generator, settings.generator_model)
    return local_model(settings.generator)


def rules(synonyms: Synonyms, rate: float) -> Generator:
    def rewrite(prompt: str, seed: int) -> str:
        random = Random(seed)
        return apply_edits(prompt, Demographics(prompt).redrawn(random) + synonyms.replacements(prompt, rate, random))

    return rewrite


def local_model(name: str) -> Generator:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        dtype = torch.float32 if device == "cpu" else "auto"
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False).to(device)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the generator {name!r}. Write {RULES}, an instruction model's Hub id or folder, or a URL "
            f"that starts with http:// or https://. ({str(error).splitlines()[0]})"
        ) from None
    if not tokenizer.chat_template:
        raise InputError(f"The generator {name!r} has no chat template. Choose an instruction model.")

    def rewrite(prompt: str, seed: int) -> str:
        inputs = tokenizer.apply_chat_template(
            _conversation(prompt), add_generation_prompt=True, return_dict=True, return_tensors="pt"
        ).to(device)
        with torch.random.fork_rng():  # a training run draws the same numbers whether or not the cache was warm
            torch.manual_seed(seed)
            output = model.generate(
                **inputs, do_sample=True, temperature=TEMPERATURE, max_new_tokens=_token_limit(prompt)
            )
        return str(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    return rewrite


def chat_endpoint(url: str, model: str | None) -> Generator:
    from huggingface_hub import InferenceClient

    # Given no key, the client would send the user's Hugging Face token to this URL.
    key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
    client = InferenceClient(base_url=url, api_key=key, timeout=TIMEOUT_SECONDS)

    def rewrite(prompt: str, seed: int) -> str:
        try:
            answer = client.chat_completion(
                _conversation(prompt), model=model, temperature=TEMPERATURE, max_tokens=_token_limit(prompt), seed=seed
            ).choices[0]
            return "" if answer.finish_reason == "length" else answer.message.content or ""
        except Exception as error:  # the client's HTTP library, and so its errors, differ between releases
            # The server's own words are left out: they may quote the note or the key.
            status = getattr(getattr(error, "response", None), "status_code", None)
            raise InputError(
                f"The endpoint {url} gave no chat completion ({f'HTTP {status}' if status else type(error).__name__}). "
                f"Check the URL, --generator-model and the key in {KEY_VARIABLE}. Finished prompts are cached."
            ) from None

    return rewrite


def _conversation(prompt: str) -> list[dict]:
    """No system message, which some chat templates refuse."""
    return [
        {"role": "user", "content": f"{_INSTRUCTION}\n\n{_EXAMPLE[0]}"},
        {"role": "assistant", "content": _EXAMPLE[1]},
        {"role": "user", "content": f"{_INSTRUCTION}\n\n{prompt}"},
    ]


def _token_limit(prompt: str) -> int:
    """Room for about twice the prompt's length."""
    return 16 + len(prompt) // 2
