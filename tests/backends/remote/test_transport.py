"""Proxies, TLS, compression and the framing of server-sent events."""

import gzip
import os
import shutil
import socket
import ssl
import subprocess
import sys
from base64 import b64encode
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from antmoot.backends.remote import client, transport
from antmoot.backends.remote.events import EventDecoder
from antmoot.core.errors import FatalError, InputError, TransientError
from tests.support.remote import make_request, open_remote_model
from tests.support.server import Raw, Server

COMPLETION = b'{"choices": [{"message": {"content": "7"}}]}'


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_request_goes_to_proxy_with_its_credentials(monkeypatch, variable):
    with Server() as proxy:
        monkeypatch.setenv(variable, f"me:p%40ss@127.0.0.1:{proxy.port}")
        async with open_remote_model() as (server, model):
            with pytest.raises(FatalError, match="404"):  # The scripted server does not forward.
                await model.complete(make_request())
    (headers,) = proxy.headers
    assert headers["host"] == f"127.0.0.1:{server.port}" and not server.headers
    assert headers["proxy-authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


async def test_refused_tunnel_is_not_charged_and_hides_credentials(monkeypatch):
    with Server() as proxy, Server() as server:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{proxy.port}")
        server.url = f"https://127.0.0.1:{server.port}/v1?k=v"
        async with open_remote_model(server=server) as (_, model):
            with pytest.raises(FatalError, match=r"cannot reach .*Not Found") as caught:
                await model.complete(make_request())
    assert caught.value.usage is None
    assert "hunter2" not in str(caught.value) and "k=v" not in str(caught.value)


async def test_proxy_tunnel_request_omits_server_credentials(monkeypatch):
    with Server() as proxy, Server() as server:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.port}")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-gateway-key: hunter2")
        server.url = f"https://me:password@127.0.0.1:{server.port}/v1"
        async with open_remote_model(server=server, prefix="openai") as (_, model):
            with pytest.raises(FatalError, match="cannot reach"):
                await model.complete(make_request())
    assert proxy.headers[0].keys() == {"host", "user-agent", "accept", "accept-encoding"}


@pytest.mark.parametrize(
    ("entry", "excluded_url", "proxied_url"),
    [
        ("example.test", "http://a.example.test", "http://anexample.test"),
        ("other.test, EXAMPLE.test", "http://example.test", "http://example.test.org"),
        (".example.test", "http://a.example.test", "http://example.test"),
        ("*.example.test", "http://a.example.test", "http://example.test"),
        ("example.test:8000", "http://example.test:8000", "http://example.test"),
        ("https://example.test", "https://example.test", "http://example.test"),
        ("192.0.2.0/25", "http://192.0.2.7:8000", "http://192.0.2.200"),
        ("192.0.2.1:8000", "http://192.0.2.1:8000", "http://192.0.2.1"),
        ("::1", "http://[::1]:8000", "http://[::2]"),
        ("[::1],,[", "http://[::1]", "http://example.test"),
    ],
)
def test_no_proxy_excludes_matching_urls(monkeypatch, entry, excluded_url, proxied_url):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", entry)
    assert transport.find_proxy(URL(excluded_url)) is None
    assert transport.find_proxy(URL(proxied_url)) == URL("http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", f"{entry},*")
    assert transport.find_proxy(URL(proxied_url)) is None


@pytest.mark.parametrize(("scheme", "message"), [("ftp", "must be an http"), ("socks5h", "aiohttp-socks")])
async def test_unusable_proxy_is_input_error(monkeypatch, scheme, message):
    monkeypatch.setitem(sys.modules, "aiohttp_socks", None)
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://proxy.test")
    with pytest.raises(InputError, match=message):
        async with open_remote_model():
            pass


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
async def test_certificate_is_verified_against_ssl_cert_file(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True)  # noqa: ASYNC221
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setattr(transport, "_load_ssl_context", transport._load_ssl_context.__wrapped__)
    with Server("7", ssl_context=context) as server:
        async with open_remote_model(server=server) as (_, model):
            with pytest.raises(FatalError, match="CERTIFICATE_VERIFY_FAILED"):
                await model.complete(make_request())
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with open_remote_model(server=server) as (_, model):
            assert (await model.complete(make_request())).text == "7"


async def test_connection_and_cookie_are_reused():
    async with open_remote_model(Raw(200, COMPLETION, {"set-cookie": "replica=2"})) as (server, model):
        for _ in range(2):
            await model.complete(make_request())
        assert len(server.connections) == 1
    assert server.headers[1]["cookie"] == "replica=2"


async def test_connection_that_server_closed_is_not_reused():
    async with open_remote_model("7") as (server, model):
        await model.complete(make_request())
        for connection in list(server.connections):
            connection.shutdown(socket.SHUT_RDWR)
        assert (await model.complete(make_request())).text == "7"


async def test_size_limit_applies_after_decompression(monkeypatch):
    response = Raw(200, gzip.compress(COMPLETION + b" " * 2**20), {"content-encoding": "gzip"})
    async with open_remote_model(response) as (_, model):
        assert (await model.complete(make_request())).text == "7"
        monkeypatch.setattr(client, "MAX_BODY_SIZE", 2**19)
        with pytest.raises(TransientError, match="larger than"):
            await model.complete(make_request())


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 80)))
def test_events_do_not_depend_on_fragment_boundaries(newline, offsets):
    stream = "data: a\n\n: comment\n\n\nevent: message\ndata: b\ndata:c\n\ndata: d".replace("\n", newline)
    boundaries, decoder = [0, *sorted(set(offsets) - {0}), None], EventDecoder()
    fragments = [stream[start:end] for start, end in pairwise(boundaries)]
    events = [event for fragment in fragments for event in decoder.decode_text(fragment)]
    assert events == ["a", "b\nc"]
