"""Idle connections and large bodies, against `antmoot serve` as a process on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from antmoot.server import body as body_module
from tests.support.server import Server
from tests.support.serving import SUM, TIMEOUT_SECONDS, WORKED, make_user_messages

BODY = {"model": "cot", "messages": make_user_messages(SUM)}
PARTIAL_REQUEST = (
    b"POST /v1/solve HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    b"content-length: 7000000\r\n\r\n{"
)
LIMITED_COMMAND = """
import resource, sys
from antmoot.cli import main
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def limited_server():
    """Yield a client and the process of a server that may open 256 files."""
    if os.name == "nt":
        pytest.skip("needs a limit on open files")
    with Server(WORKED) as backend:
        command = [sys.executable, "-c", LIMITED_COMMAND, "serve", "--port", "0", "--base-url", backend.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = re.search(r"http://127\.0\.0\.1:\d+/v1", process.stderr.readline())[0]
                limits = httpx2.Limits(max_keepalive_connections=0)
                with httpx2.Client(base_url=url, timeout=3 * TIMEOUT_SECONDS, limits=limits) as http:
                    yield http, psutil.Process(process.pid)
            finally:
                process.terminate()
            assert "Traceback" not in process.communicate(timeout=TIMEOUT_SECONDS)[1]


def open_connection(url):
    address = urlsplit(str(url))
    return socket.create_connection((address.hostname, address.port), TIMEOUT_SECONDS)


@pytest.mark.parametrize("data", [b"", b"POST /v1", PARTIAL_REQUEST], ids=["silent", "headers", "body"])
def test_server_answers_despite_300_stalled_connections(limited_server, data):
    http, _ = limited_server
    with ExitStack() as connections:
        for _ in range(300):
            connections.enter_context(open_connection(http.base_url)).sendall(data)
        assert http.post("/chat/completions", json=BODY, timeout=TIMEOUT_SECONDS).status_code == 200


@pytest.mark.parametrize(("field", "status"), [("metadata", 200), ("stream", 400)])
def test_server_reads_60_large_bodies_in_bounded_memory(limited_server, field, status):
    http, process = limited_server
    assert http.post("/chat/completions", json=BODY).status_code == 200
    content = json.dumps({**BODY, field: "a" * (7 << 20)}).encode()
    initial_bytes = process.memory_info().rss

    def send_body(_):
        response = http.post(
            "/chat/completions", content=content, headers={"content-type": "application/json"}
        )
        return response.status_code, process.memory_info().rss

    with ThreadPoolExecutor(60) as pool:
        statuses, resident_bytes = zip(*pool.map(send_body, range(60)), strict=True)
    assert set(statuses) == {status}
    assert max(resident_bytes) - initial_bytes < 200 << 20


def test_stalled_body_times_out(server, monkeypatch):
    monkeypatch.setattr(body_module, "READ_TIMEOUT_SECONDS", 0.05)
    with open_connection(server.url) as connection:
        connection.sendall(PARTIAL_REQUEST)
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
