"""Three sources of rewrites. Each is a function of a prompt and a seed that returns one rewrite."""

import os
import socket
from collections.abc import Callable
from http import HTTPStatus
from ipaddress import ip_address
from random import Random
from typing import Any
from urllib.parse import urlsplit

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.demographics import Demographics
from fairdomain_hf.prompts.rephrasing import Rephraser
from fairdomain_hf.prompts.settings import KEY_VARIABLE, RULES, SRCPSettings
from fairdomain_hf.prompts.synonyms import Synonyms
from fairdomain_hf.prompts.text import apply_edits

Generator = Callable[[str, int], str]

TEMPERATURE = 0.8
TIMEOUT_SECONDS = 120
# Unless the server says how long to wait, the pauses double, and add up to two minutes.
RETRIES, BUSY = 7, (408, 429, 500, 502, 503, 504)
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
        return Rephraser(synonyms, settings) if settings.rephrase else rules(synonyms, settings.synonym_rate)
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
    import requests
    from huggingface_hub import is_offline_mode
    from urllib3 import Retry

    is_local = _is_local(url)
    if not is_local and is_offline_mode():
        raise InputError(f"HF_HUB_OFFLINE is set, and {url} is outside your network. Unset it to send the notes there.")
    retry = Retry(
        RETRIES,
        connect=1,
        read=1,
        status_forcelist=BUSY,
        allowed_methods=["POST"],
        backoff_factor=1,
        retry_after_max=TIMEOUT_SECONDS,
        raise_on_status=False,
    )
    session, key = requests.Session(), os.environ.get(KEY_VARIABLE, "").strip() or "none"
    session.mount(f"{urlsplit(url).scheme}://", requests.adapters.HTTPAdapter(max_retries=retry))

    def with_key(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {key}"  # as `auth`, or a password from ~/.netrc would replace it
        return request

    def rewrite(prompt: str, seed: int) -> str:
        question: dict[str, Any] = {"messages": _conversation(prompt), "temperature": TEMPERATURE, "seed": seed}
        try:
            response = session.post(
                _completions_url(url),
                json=question | {"max_tokens": _token_limit(prompt)} | ({"model": model} if model else {}),
                auth=with_key,
                timeout=TIMEOUT_SECONDS,
                # The notes go to the named server alone.
                allow_redirects=False,
                proxies={"no_proxy": str(urlsplit(url).hostname)} if is_local else None,
            )
            if response.status_code == HTTPStatus.OK:
                answer = response.json()["choices"][0]
                return "" if answer.get("finish_reason") == "length" else (answer["message"]["content"] or "").strip()
            problem = f"HTTP {response.status_code}"
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            problem = type(error).__name__  # the server's own words may quote the note or the key
        raise InputError(
            f"The endpoint {url} gave no chat completion ({problem}). Check the URL, --generator-model, your quota and "
            f"the key in {KEY_VARIABLE}. Finished prompts are cached."
        )

    return rewrite


def _is_local(url: str) -> bool:
    """On this machine or on a private network."""
    try:
        found = socket.getaddrinfo(urlsplit(url).hostname, None)
    except (OSError, UnicodeError):
        return False
    return not any(ip_address(address[0]).is_global for *_, address in found)


def _completions_url(url: str) -> str:
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    if not path.endswith("/chat/completions"):
        path = f"{path.removesuffix('/v1')}/v1/chat/completions"
    return parts._replace(path=path).geturl()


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
