"""All that touches aiohttp. Its errors quote whole URLs, so none of them leaves this module, even as a cause."""

import asyncio
import os
import socket
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urljoin

import aiohttp
from aiohttp.abc import AbstractResolver, AbstractStreamWriter, ResolveResult
from yarl import URL

from aiorecords.errors import AccessError, Error, StorageError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.names.paths import printable
from aiorecords.storage.network.receiver import Receiver
from aiorecords.storage.network.retry import Fault, Watch
from aiorecords.storage.network.transport import Body, Request
from aiorecords.storage.tasks import SharedCall

UNKNOWN_HOST_SECONDS = 2.0
FIRST_CONTACT_SECONDS = 8.0

_CONNECT_SECONDS = 10.0
_BUFFER_BYTES = 1 << 20
_HEADER_READ_BYTES = 4 << 10
_MAX_DOCUMENT_BYTES = 1 << 30
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)

# Kept for the process, so that an outage at the start of a later epoch is still known for an outage.
_have_answered: set[str] = set()


class Response:
    """A reply whose headers have arrived."""

    __slots__ = ("_held", "_raw", "_taken", "_watch", "headers", "status")

    def __init__(self, raw: aiohttp.ClientResponse, watch: Watch) -> None:
        self._raw = raw
        self._watch = watch
        self._taken = 0
        self._held: asyncio.Transport | None = None
        self.status = raw.status
        self.headers: Mapping[str, str] = raw.headers

    @property
    def length(self) -> int | None:
        text = self.headers.get("Content-Length", "")
        return int(text) if text.isdecimal() else None

    def location(self) -> str | None:
        """The absolute target of a redirect, encoded as the server gave it."""
        try:
            return urljoin(str(self._raw.url), self.headers["Location"])
        except (KeyError, ValueError):
            return None

    def hold(self) -> None:
        """Receive nothing until the next read. aiohttp would buffer megabytes that no memory budget counts."""
        transport = self._transport
        if transport is not None and transport.is_reading():
            transport.pause_reading()
            self._held = transport

    @property
    def _transport(self) -> asyncio.Transport | None:
        transport = self._raw.connection.transport if self._raw.connection is not None else None
        return None if transport is None or transport.is_closing() else transport

    async def read_chunk(self) -> bytes:
        """The next bytes, or none at the end."""
        held, self._held = self._held, None
        if held is not None and not held.is_closing():
            held.resume_reading()
        try:
            while True:
                # Not read() or readany(): they join what is buffered, which is one more copy.
                chunk, ends_http_chunk = await self._raw.content.readchunk()
                if chunk or not ends_http_chunk or self._raw.content.at_eof():
                    self._taken += len(chunk)
                    return chunk
        except _NETWORK_ERRORS:
            pass
        raise Fault("the reply was cut short")

    def direct_bytes(self) -> int:
        """The length of the rest of the body if `read_rest_into` can be used now, or else 0."""
        raw, length = self._raw, self.length
        if length is None or self._transport is None or "Transfer-Encoding" in self.headers:
            return 0
        # aiohttp must hold no bytes: none waiting to be read, and none in a parser that a full buffer paused.
        if raw.content.total_bytes != self._taken or self._taken > _BUFFER_BYTES or raw.content.exception():
            return 0
        return length - self._taken

    async def read_rest_into(self, buffer: memoryview, on_bytes: Callable[[int], None]) -> None:
        """Fill `buffer`, which is `direct_bytes` long, and tell `on_bytes` of each piece."""
        assert self._transport is not None
        # The end of the stream returns the connection to the pool, and its next request brings a new parser.
        receiver = Receiver(self._transport, buffer, on_bytes, self._raw.content.feed_eof)
        if not await receiver.receive():
            raise Fault("the reply was cut short")

    async def read(self, limit_bytes: int = _MAX_DOCUMENT_BYTES) -> bytes:
        """Read a listing, an error or another document, and close."""
        chunks, size = [], 0
        try:
            while size < limit_bytes and (chunk := await self.read_chunk()):
                self._watch.activity += 1
                chunks.append(chunk)
                size += len(chunk)
        finally:
            self.close()
        return b"".join(chunks)

    def close(self) -> None:
        """Keep the connection for another request if the body has all arrived, and drop it if not."""
        self._raw.close()


class _HeadersFirst(aiohttp.ClientResponse):
    """Takes little of the body along with the headers, which leaves the rest to be received in place."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        transport: Any = connection.transport
        usual = getattr(transport, "max_size", None)  # Only asyncio's plain sockets have one.
        if usual is None:
            return await super().start(connection)
        transport.max_size = _HEADER_READ_BYTES
        try:
            return await super().start(connection)
        finally:
            transport.max_size = usual


class _Payload(aiohttp.Payload):
    """Reports progress, and starts again from the first byte when aiohttp resends a PUT on its own."""

    _autoclose = True

    def __init__(self, body: Body, watch: Watch) -> None:
        super().__init__(body, content_type="application/octet-stream")
        self._size = body.size
        self._watch = watch

    async def write(self, writer: AbstractStreamWriter) -> None:
        async for chunk in self._value.chunks():
            await writer.write(chunk)
            self._watch.activity += 1

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("an upload is not text")


class _Resolver(AbstractResolver):
    """aiohttp's own resolver uses the default executor, where a stuck lookup would block the interpreter's exit."""

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._pool.call(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=numeric)
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        pass


class Connections:
    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._session = aiohttp.ClientSession(
            # No limit: a paused stream keeps its slot, so any limit could hang. Callers bound what they ask for.
            connector=aiohttp.TCPConnector(limit=0, resolver=_Resolver(pool)),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            auto_decompress=False,
            response_class=_HeadersFirst,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity", "User-Agent": "aiorecords"},
            read_bufsize=_BUFFER_BYTES,
        )
        # Not trust_env: it costs a thread hop for each request, and sends passwords from .netrc.
        self._proxy_settings = urllib.request.getproxies_environment()
        self._proxies: dict[str, str | None] = {}
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._context_loaders: dict[str, SharedCall[ssl.SSLContext]] = {}

    async def send(self, request: Request, watch: Watch) -> Response:
        service = request.service or ""
        try:
            url = URL(request.url, encoded=True)
            service = service or f"{url.host}:{url.port}"
            raw = await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=_Payload(request.body, watch) if request.body and request.body.size else None,
                allow_redirects=False,
                proxy=self._proxy(url) if self._proxy_settings else None,
                ssl=request.verify if isinstance(request.verify, bool) else await self._context(request.verify),
            )
        except Error:
            raise
        except _NETWORK_ERRORS as error:
            problem = _classify(error, request.name, is_known=service in _have_answered)
        else:
            _have_answered.add(service)
            return Response(raw, watch)
        raise problem

    def _proxy(self, url: URL) -> str | None:
        host = f"{url.host}:{url.port}"
        if host not in self._proxies:
            bypass: Any = getattr(urllib.request, "proxy_bypass_environment")  # noqa: B009
            proxy = None if bypass(host, self._proxy_settings) else self._proxy_settings.get(url.scheme)
            self._proxies[host] = proxy if proxy is None or "://" in proxy else f"http://{proxy}"
        return self._proxies[host]

    async def _context(self, path: str) -> ssl.SSLContext:
        if path not in self._contexts:
            loader = self._context_loaders.setdefault(path, SharedCall(self._pool, lambda: _load_authorities(path)))
            self._contexts[path] = await loader()
        return self._contexts[path]

    async def aclose(self) -> None:
        await self._session.close()
        await asyncio.sleep(0)  # A transport closes its socket in the next turn of the loop.


def _load_authorities(path: str) -> ssl.SSLContext:
    try:
        if os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise StorageError(f"The certificates in {printable(path)} could not be loaded: {error.strerror}.") from None


def _classify(error: BaseException, name: str, *, is_known: bool) -> Exception:
    patience_seconds = None if is_known else FIRST_CONTACT_SECONDS
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "it is not valid")
        return StorageError(
            f"{name}: the certificate of {error.host} was refused: {reason}. To trust a private authority, give its "
            "PEM file as 'verify' in storage_options."
        )
    if isinstance(error, aiohttp.ClientConnectorSSLError) and not is_known:
        reason = getattr(error.os_error, "reason", None)
        return Fault(f"no TLS with {error.host}:{error.port} ({reason})", patience_seconds=UNKNOWN_HOST_SECONDS)
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, socket.gaierror):
            cause = f"the host {printable(error.host)} was not found"
            return Fault(cause, patience_seconds=None if is_known else UNKNOWN_HOST_SECONDS)
        code = error.os_error.errno
        reason = os.strerror(code) if code and code > 0 else type(error.os_error).__name__
        return Fault(f"no connection to {error.host}:{error.port} ({reason})", patience_seconds=patience_seconds)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        if error.status in (401, 403, 407):
            return AccessError(f"{name}: the proxy refused access with HTTP {error.status}. Check https_proxy.")
        return Fault(f"the proxy answered HTTP {error.status}", patience_seconds=patience_seconds)
    if isinstance(error, TimeoutError):
        return Fault("connecting timed out", patience_seconds=patience_seconds)
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return Fault("the reply was not HTTP", patience_seconds=None if is_known else UNKNOWN_HOST_SECONDS)
    if isinstance(error, ValueError):
        return StorageError(f"{name}: its address, a header or the proxy setting is not valid.")
    return Fault(f"the connection was lost ({type(error).__name__})", patience_seconds=patience_seconds)
