"""Connects to a Ray cluster, or starts a local one. Only this module uses Ray's private API."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants, services, worker

from antmoot.core.errors import AntmootError, InputError

CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def patch_ray(*, starts_nodes: bool) -> Iterator[None]:
    """Apply the settings for which Ray has no public option. Check them when Ray's version pin changes.

    With `starts_nodes`, new nodes listen only on loopback and omit the dashboard process, which queries the
    cloud metadata addresses even when the dashboard and usage statistics are disabled.
    """
    with ExitStack() as stack:
        # Ray reports a worker's death on standard output, where --json must print exactly one document.
        stack.enter_context(patch.object(worker, "_worker_logs_enabled", False))
        if starts_nodes:
            variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
            stack.enter_context(patch.dict(os.environ, variables))
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(patch.object(node.Node, "start_api_server"))
        yield


@contextmanager
def connect_to_ray(requested_address: bool | str) -> Iterator[None]:
    """Connect for the duration of the block. A connection that already exists is used and left open."""
    if ray.is_initialized():
        yield
        return
    try:
        address = _resolve_address(requested_address)
        with patch_ray(starts_nodes=address == "local"):
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except OSError as error:
        raise AntmootError(f"cannot reach the Ray cluster: {error}") from None
    with patch_ray(starts_nodes=False):
        try:
            yield
        finally:
            ray.shutdown()


def _resolve_address(requested_address: bool | str) -> str:
    """Return "local", or the HOST:PORT of a head node that accepts connections."""
    address = requested_address if isinstance(requested_address, str) else None
    if address in (None, "auto"):
        address = services.get_ray_address_from_environment(address, None)  # type: ignore[arg-type]
    if address in (None, "local"):
        return "local"
    try:
        url = urlsplit(f"//{address}")
        port = url.port
    except ValueError:
        port = None
    if not port:
        raise InputError(
            f"--ray takes the head node's HOST:PORT, auto or local, and no ray:// address: got {address!r}"
        )
    # Ray would retry an unreachable address for minutes.
    socket.create_connection((url.hostname, port), CONNECT_TIMEOUT_SECONDS).close()
    return str(address)
