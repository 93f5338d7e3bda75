"""Every test in this folder has the stand-in for its Hub, no real token, and no way to connect to anything else."""

import socket
import threading

import pytest
import transformers.utils.hub
from huggingface_hub import close_session, constants, hf_api

from tests.models.hub.stand_in import TOKEN, StandInHub


@pytest.fixture(scope="module", autouse=True)
def stand_in(tmp_path_factory):
    server, home, connect = StandInHub(), tmp_path_factory.mktemp("hub-home"), socket.socket.connect

    def connect_to_stand_in_only(self, address):
        if address != server.server_address:
            pytest.fail(f"A test tried to reach {address}.")
        return connect(self, address)

    clients = [hf_api.api, transformers.utils.hub.hf_api()]  # made before the patches, which they would outlive
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", connect_to_stand_in_only)
        # The libraries read the environment when they are imported, so it only serves subprocesses.
        settings = {"HF_HUB_CACHE": str(home / "hub"), "HF_TOKEN_PATH": str(home / "token")}
        for name, value in (settings | {"HF_HUB_DISABLE_XET": True, "HF_HUB_OFFLINE": False}).items():
            patch.setattr(constants, name, value)
            patch.setenv(name, str(value))
        for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": str(home), "no_proxy": "*"}.items():
            patch.setenv(name, value)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE", "HUGGINGFACE_CO_STAGING"):
            patch.delenv(name, raising=False)
        patch.setattr(constants, "ENDPOINT", server.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}")
        for client in clients:
            patch.setattr(client, "endpoint", server.url)
        close_session()  # another test may have left a connection to the real Hub open
        yield server
    close_session()
    server.shutdown()
    server.server_close()


@pytest.fixture
def hub(stand_in, monkeypatch):
    """An empty Hub, to which the user is logged in."""
    stand_in.clear()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return stand_in
