"""A chat endpoint, on a loopback server, and a local instruction model."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts import SRCPSettings, counterfactuals
from fairdomain_hf.prompts.generators import local_model

NOTE = "A 64-year-old White man has fever and a small left effusion."
REWRITE = "A 51-year-old White woman has pyrexia and a small left effusion."


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, str(self.headers), body))
        status, content = self.server.first.pop(0) if self.server.first else (self.server.status, REWRITE)
        choice = {"index": 0, "finish_reason": self.server.finish, "message": {"role": "assistant", "content": content}}
        self.send_response(status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    monkeypatch.delenv("FAIRDOMAIN_GENERATOR_KEY", raising=False)
    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        chat.requests, chat.first, chat.headers, chat.status, chat.finish = [], [], {}, 200, "stop"
        url = f"http://127.0.0.1:{chat.server_port}/v1"
        chat.settings = SRCPSettings(generator=url, generator_model="writer", max_attempts=2)
        threading.Thread(target=chat.serve_forever, args=(0.01,), daemon=True).start()
        yield chat
        chat.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr("urllib3.util.retry.time.sleep", (found := []).append)
    return found


def test_a_named_endpoint_is_asked_once_and_never_sees_the_hub_token(server, encoder, capsys):
    assert counterfactuals([NOTE], server.settings) == counterfactuals([NOTE], server.settings) == [[REWRITE]]
    assert len(server.requests) == 2
    path, _, body = server.requests[0]
    assert (path, body["model"]) == ("/v1/chat/completions", "writer")
    assert body["messages"][-1]["content"].endswith(NOTE)
    assert "hf_private" not in str(server.requests)
    assert capsys.readouterr().err.count(f"Sending 1 prompts to {server.settings.generator}") == 1


def test_the_key_comes_from_the_environment_and_is_stored_nowhere(server, encoder, cache, monkeypatch):
    monkeypatch.setenv("FAIRDOMAIN_GENERATOR_KEY", "own-key")
    counterfactuals([NOTE], server.settings)
    assert "Bearer own-key" in server.requests[0][1]
    assert ["own-key" in file.read_text() for file in cache.rglob("*.json")] == [False]


def test_a_refusal_is_explained_and_not_cached(server, encoder):
    server.status = 401
    with pytest.raises(InputError, match=r"HTTP 401.*FAIRDOMAIN_GENERATOR_KEY"):
        counterfactuals([NOTE], server.settings)
    server.status = 200
    assert counterfactuals([NOTE], server.settings) == [[REWRITE]]


@pytest.mark.parametrize(
    ("status", "headers", "waited"), [(429, {"Retry-After": "7"}, [7, 7, 7]), (429, {}, [2, 4]), (503, {}, [2, 4])]
)
def test_a_busy_endpoint_is_asked_again_after_a_pause(server, encoder, pauses, status, headers, waited):
    server.first, server.headers = [(status, "")] * 3, headers
    assert counterfactuals([NOTE], server.settings) == [[REWRITE]]
    assert pauses == waited


def test_an_endpoint_that_stays_busy_is_given_up(server, encoder, pauses):
    server.status, server.headers = 429, {"Retry-After": "86400"}
    with pytest.raises(InputError, match="HTTP 429"):
        counterfactuals([NOTE], server.settings)
    assert pauses == [120] * 7


@pytest.mark.parametrize(
    ("content", "finish"), [("", "stop"), (None, "content_filter"), (" ", "stop"), ("A", "length")]
)
def test_an_empty_or_cut_off_answer_is_dropped_and_asked_for_again_next_time(server, encoder, capsys, content, finish):
    server.first, server.finish = [(200, content)] * 2, finish
    assert counterfactuals([NOTE], server.settings) == [[]]
    assert "2 replies were empty" in capsys.readouterr().err
    server.finish = "stop"
    assert counterfactuals([NOTE], server.settings) == [[REWRITE]]


def test_only_the_empty_answers_are_paid_for_again(server, encoder):
    server.first = [(200, REWRITE), (200, "")]
    assert [counterfactuals([NOTE], server.settings) for _ in range(3)] == [[[REWRITE]]] * 3
    first, empty, again = (body["seed"] for *_, body in server.requests)
    assert first != empty == again


def test_offline_mode_and_a_proxy_leave_a_local_endpoint_alone(server, encoder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
    assert counterfactuals([NOTE], server.settings) == [[REWRITE]]
    assert server.requests[0][0] == "/v1/chat/completions"  # a proxy would be sent the whole URL


def test_offline_mode_sends_no_note_outside(server, encoder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("ipaddress.IPv4Address.is_global", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        counterfactuals([NOTE], server.settings)
    assert server.requests == []


def test_a_redirect_is_not_followed(server, encoder):
    server.status, server.headers = 307, {"Location": "/elsewhere"}
    with pytest.raises(InputError, match="HTTP 307"):
        counterfactuals([NOTE], server.settings)
    assert len(server.requests) == 1


def test_the_rules_open_no_connection(server, encoder, monkeypatch):
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: connections.append(address))
    assert counterfactuals([NOTE], SRCPSettings())[0]
    assert connections == server.requests == []


def test_a_local_model_is_seeded_and_leaves_the_global_stream_alone(tmp_path):
    words = {word: index for index, word in enumerate(["<unk>", "aa", "bb", "cc", "dd"])}
    backend = Tokenizer(models.WordLevel(words, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    config = GPT2Config(vocab_size=5, n_embd=8, n_layer=1, n_head=1, bos_token_id=None, eos_token_id=None)
    GPT2LMHeadModel(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no chat template"):
        local_model(str(tmp_path))

    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    state = torch.get_rng_state()
    generate = local_model(str(tmp_path))
    assert generate("aa bb", 0) == generate("aa bb", 0) != generate("aa bb", 1)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["generator", "similarity_encoder"])
def test_a_folder_without_a_model_is_refused(name, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=f"Cannot load the {name.replace('_', ' ')}"):
        counterfactuals([NOTE], SRCPSettings(**{name: tmp_path / "empty"}))
