"""Checks a request's host, origin, key, content type and size before it reaches a route."""

import hmac
from contextlib import AsyncExitStack
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antmoot.core.budget import Budget
from antmoot.server.body import BodyReader
from antmoot.server.config import ServerConfig
from antmoot.server.errors import ApiError

DOCS_ASSETS_PATH = "/docs/files"
PUBLIC_PATHS = {"/", "/health", "/docs", "/openapi.json"}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        self._app, self._config = app, config
        self._body_reader = BodyReader(config.max_body_bytes, config.resolve_budget(Budget()).seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as resources:
            await self._handle_request(scope, receive, send, resources)

    async def _handle_request(
        self, scope: Scope, receive: Receive, send: Send, resources: AsyncExitStack
    ) -> None:
        request = Request(scope, receive)
        buffered_messages: list[Message] = []
        try:
            self._check_origin(request.headers)
            if scope["path"] not in PUBLIC_PATHS and not scope["path"].startswith(f"{DOCS_ASSETS_PATH}/"):
                self._check_key(request.headers)
            if request.method == "POST" and scope["path"].startswith("/v1/"):
                buffered_messages.append(
                    {"type": "http.request", "body": await self._body_reader.read_json(request, resources)}
                )
        except ApiError as error:
            return await error.to_response(scope["path"])(scope, receive, send)
        except ClientDisconnect:
            return None

        async def receive_buffered() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        return await self._app(scope, receive_buffered, send)

    def _check_origin(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # DNS rebinding gives another site the same origin, but does not give it the key.
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._config.key and not is_loopback(hostname):
            message = "without a key, the server accepts only a loopback Host header: set ANTMOOT_SERVER_KEY"
            raise ApiError(403, "host_not_allowed", message)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise ApiError(403, "origin_not_allowed", "a web page from another origin cannot use this server")

    def _check_key(self, headers: Headers) -> None:
        if not (key := self._config.key):
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        provided_keys = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        if not any(
            hmac.compare_digest(provided.strip().encode(), key.encode()) for provided in provided_keys
        ):
            message = "send the server's key as Authorization: Bearer KEY, or as x-api-key: KEY"
            raise ApiError(401, "invalid_api_key", message)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
