import pytest

from tests.support.server import Server
from tests.support.serving import WORKED, start_server


@pytest.fixture(scope="module")
def shared_server():
    with Server() as backend, start_server(backend) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A server with default settings, whose scripted backend has received no request."""
    shared_server.backend.reply = WORKED
    shared_server.backend.requests.clear()
    return shared_server
