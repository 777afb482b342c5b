"""HTTP over aiohttp. `Connection` imports this module on first use, because aiohttp is slow to import."""

import asyncio
import re
import selectors
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from ssl import SSLContext
from typing import Any
from urllib.request import getproxies
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from pydantic_core import to_json
from yarl import URL

from antmoot.backends.remote.endpoint import Endpoint
from antmoot.backends.remote.errors import TransportError
from antmoot.core.errors import InputError

CONNECT_TIMEOUT = 5.0
KEEP_ALIVE_SECONDS = 5.0
MAX_HEADER_SIZE = 100 * 1024
SOCKS_SCHEMES = ("socks5", "socks5h")

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Response:
    """A response whose body has not been read."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    @property
    def size(self) -> int:
        """The bytes of the body so far, before or after decompression, whichever is more."""
        content = self._response.content
        return max(content.total_bytes, content.total_raw_bytes)

    async def read_fragment(self) -> bytes:
        """Return the next decompressed bytes of the body, or b"" at its end."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _convert_error(error) from None

    def release(self) -> None:
        """Return the connection to the pool, or close it if the body is incomplete."""
        self._response.release()


class HttpClient:
    """A connection pool for one endpoint. It follows no redirect, and limits only the time to connect."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._build_url = cache(lambda path: URL(endpoint.url + path).with_query(endpoint.query))
        # aiohttp sends a session's headers to the proxy too, outside the TLS tunnel.
        self._headers = endpoint.headers
        url = URL(endpoint.url)
        proxy = find_proxy(url)
        uses_tls = "https" in (url.scheme, proxy and proxy.scheme)
        options = {
            "limit": 0,
            "keepalive_timeout": KEEP_ALIVE_SECONDS,
            "ssl": not uses_tls or _load_ssl_context(),
        }
        socks_proxy = proxy if proxy and proxy.scheme in SOCKS_SCHEMES else None
        self._session = aiohttp.ClientSession(
            connector=_create_socks_connector(socks_proxy, options) if socks_proxy else _Connector(**options),
            proxy=None if socks_proxy else proxy,
            headers={"user-agent": "antmoot"},
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # A load balancer at an IP address may set cookies.
            max_field_size=MAX_HEADER_SIZE,
        )

    @property
    def is_closed(self) -> bool:
        return self._session.closed

    async def send_request(
        self, path: str, body: Mapping[str, Any] | None, on_sent: Callable[[], None]
    ) -> Response:
        """POST `body` as JSON, or GET if it is None. `on_sent` is called once `body` has been written."""
        method, payload = ("GET", None) if body is None else ("POST", _JsonPayload(body, on_sent))
        url = self._build_url(path)
        try:
            response = await self._session.request(
                method, url, data=payload, headers=self._headers, allow_redirects=False
            )
        except Exception as error:  # A SOCKS connector's errors have no base class in common with aiohttp's.
            raise _convert_error(error) from None
        # llama.cpp closes the connection just after a stream, without announcing it.
        if response.headers.get("server") == "llama.cpp" and isinstance(self._session.connector, _Connector):
            self._session.connector.allows_reuse = False
        return Response(response)

    async def aclose(self) -> None:
        await self._session.close()


class _Connector(aiohttp.TCPConnector):
    """Discards a pooled connection that the server has closed, even if the event loop has yet to notice.

    A request on such a connection fails like one that the server received, so it would be charged.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.allows_reuse = True
        self._used_protocols: WeakSet[object] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        while (connection := await super().connect(*arguments, **options)).protocol in self._used_protocols:
            if self.allows_reuse and connection.transport and not _is_readable(connection.transport):
                return connection
            connection.close()
        self._used_protocols.add(connection.protocol)
        return connection


def _is_readable(transport: asyncio.Transport) -> bool:
    with _Selector() as selector:
        selector.register(transport.get_extra_info("socket"), selectors.EVENT_READ)
        return bool(selector.select(0))


class _JsonPayload(aiohttp.BytesPayload):
    def __init__(self, body: Mapping[str, Any], on_sent: Callable[[], None]) -> None:
        super().__init__(to_json(body), content_type="application/json")
        self._on_sent = on_sent

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        await super().write_with_length(writer, content_length)
        self._on_sent()


def find_proxy(url: URL) -> URL | None:
    """Return the proxy for `url`, from `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.

    aiohttp's `trust_env` ignores `ALL_PROXY` and networks, reads `.netrc`, and uses a thread per request.
    """
    settings = getproxies()
    address = settings.get(url.scheme) or settings.get("all")
    if not address or any(
        _matches_exclusion(url, entry.strip()) for entry in settings.get("no", "").split(",")
    ):
        return None
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.host and proxy.scheme in ("http", "https", *SOCKS_SCHEMES):
            return proxy
    # The message omits the address, which may contain a password.
    raise InputError(f"{url.scheme.upper()}_PROXY or ALL_PROXY must be an http, https or socks5 URL")


def _matches_exclusion(url: URL, entry: str) -> bool:
    """Return whether an entry of `NO_PROXY` covers `url`: `*`, a network, or `[SCHEME://]HOST[:PORT]`."""
    host = url.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        pattern = URL(entry if "://" in entry else f"all://{entry}")
    except ValueError:
        return False
    domain = (pattern.host or "").removeprefix("*")
    if domain.startswith("."):
        matches_host = host.endswith(domain)
    else:
        matches_host = pattern.host in ("*", host) or (bool(domain) and host.endswith(f".{domain}"))
    return (
        matches_host and pattern.scheme in ("all", url.scheme) and pattern.explicit_port in (None, url.port)
    )


def _create_socks_connector(proxy: URL, options: Mapping[str, Any]) -> aiohttp.BaseConnector:
    try:
        from aiohttp_socks import ProxyConnector  # type: ignore[import-not-found, unused-ignore]
    except ModuleNotFoundError:
        raise InputError("a SOCKS proxy needs the package aiohttp-socks: pip install aiohttp-socks") from None
    proxy = proxy.with_scheme("socks5").with_port(proxy.explicit_port or 1080)
    connector: aiohttp.BaseConnector = ProxyConnector.from_url(str(proxy), rdns=True, **options)
    return connector


def _convert_error(error: Exception) -> TransportError:
    """Describe `error` without the URLs in aiohttp's messages, which may contain credentials."""
    reason = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return TransportError(re.sub(r"\w+://\S+", "the URL", reason) or type(error).__name__)


@cache
def _load_ssl_context() -> SSLContext:
    """Trust the certificates of `SSL_CERT_FILE`, `SSL_CERT_DIR` or the system, as the hub's client does."""
    import httpx2

    return httpx2.create_ssl_context()
