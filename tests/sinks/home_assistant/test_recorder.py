"""The connection settings of `RecorderClient`. test_statistics_sink.py covers its commands."""

import ssl
import threading

import pytest
from pydantic import ValidationError
from websockets.sync.server import serve

from loadlens.config.endpoints import HomeAssistantConfig
from loadlens.errors import InputError
from loadlens.sinks.base import RetryableWriteError
from loadlens.sinks.home_assistant.recorder import RecorderClient
from tests.support.servers import LOOPBACK, create_self_signed_certificate, reserve_port


def test_https_url_needs_the_certificate_in_ca_file(tmp_path, program):
    program("openssl")
    certificate_path, key_path = create_self_signed_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    request_paths, port = [], reserve_port()

    def accept_any_token(connection):
        request_paths.append(connection.request.path)
        connection.send('{"type": "auth_required"}')
        connection.recv()
        connection.send('{"type": "auth_ok"}')

    url = f"https://{LOOPBACK}:{port}/proxy/"
    with serve(accept_any_token, LOOPBACK, port, ssl=context) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(RetryableWriteError, match="certificate"):
            RecorderClient(HomeAssistantConfig(url=url), "token")
        RecorderClient(HomeAssistantConfig(url=url, ca_file=certificate_path), "token").close()
    assert request_paths == ["/proxy/api/websocket"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "homeassistant.local:8123"}, "start with http://"),
        ({"token_file": "token"}, "token_file needs url"),
        ({"url": f"http://{LOOPBACK}", "ca_file": "ca.pem"}, "starts with https://"),
    ],
)
def test_invalid_keys_are_rejected(keys, message):
    with pytest.raises(ValidationError, match=message):
        HomeAssistantConfig(**keys)


def test_url_needs_a_token_from_the_file_or_the_environment(monkeypatch):
    config = HomeAssistantConfig(url=f"http://{LOOPBACK}")
    monkeypatch.setenv("LOADLENS_HOME_ASSISTANT_TOKEN", "")
    with pytest.raises(InputError, match=r"home_assistant\.token_file"):
        config.read_token()
    monkeypatch.setenv("LOADLENS_HOME_ASSISTANT_TOKEN", "secret\n")
    assert config.read_token() == "secret"
