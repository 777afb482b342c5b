"""Downloads from the hub under a timeout that exceeds what the client supports."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

EVALUATE_SCRIPT = "import antmoot; antmoot.evaluate('gsm8k', 'cot')"
# Imports the client first, so that it has read the environment before antmoot clamps the timeout.
EMBED_SCRIPT = """
import asyncio, huggingface_hub.hf_api
from antmoot.backends.embeddings import LocalEncoder
asyncio.run(LocalEncoder().encode(["a"]))
"""


@pytest.fixture
def empty_hub():
    """The URL of a server that answers 404, and the paths of its HEAD requests."""
    paths = []

    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(404)

        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


@pytest.mark.parametrize(
    ("script", "repository"),
    [(EVALUATE_SCRIPT, "gsm8k"), (EMBED_SCRIPT, "MiniLM")],
    ids=["benchmark", "model"],
)
def test_download_connects_under_an_oversized_timeout(empty_hub, tmp_path, script, repository):
    url, paths = empty_hub
    variables = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": str(10**9)}
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    error_line = process.stderr.splitlines()[-1]
    assert any(repository in path for path in paths)
    assert process.returncode == 1
    assert error_line.startswith("antmoot.core.errors.") and repository in error_line
