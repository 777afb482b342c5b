"""Credentials in custom headers and query strings."""

import pytest

from antmoot import InputError, ModelError
from antmoot.backends.remote import Endpoint, RemoteModel
from tests.support.remote import make_request, open_remote_model
from tests.support.server import Raw, Server, error_response


async def test_custom_header_key_is_redacted(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Gateway-Auth: Bearer gw-12345")
    async with open_remote_model(error_response(403, "gw-12345 has expired"), prefix="openai") as (
        server,
        model,
    ):
        with pytest.raises(ModelError, match=r"403: \*\*\* has expired"):
            await model.complete(make_request())
    assert server.headers[0]["gateway-auth"] == "Bearer gw-12345"


async def test_url_encoded_query_key_is_redacted():
    with Server(Raw(404, b"Cannot POST /v1/chat/completions?key=ab%2Bcd%3D")) as server:
        model = RemoteModel(Endpoint.from_url(f"{server.url}?key=ab%2Bcd%3D"), "mock")
        with pytest.raises(ModelError, match=r"key=\*\*\*\)"):
            await model.complete(make_request())
        await model.close()


@pytest.mark.parametrize(
    ("variable", "value"), [("OPENAI_ORG_ID", "“org-1”"), ("OPENAI_CUSTOM_HEADERS", "My Team: org-1")]
)
def test_invalid_header_error_names_variable_without_its_value(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable) as caught:
        Endpoint.from_url("http://127.0.0.1:1", prefix="openai")
    assert "org-1" not in str(caught.value)


def test_groq_url_without_path_gets_provider_path():
    assert Endpoint.from_url("http://127.0.0.1:1", prefix="groq").url == "http://127.0.0.1:1/openai/v1"
