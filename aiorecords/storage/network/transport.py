"""HTTP for every remote store: single attempts, whose failures are sorted into passing and lasting ones.

This module does not import aiohttp. `connection` does, and is loaded on a thread by the first request.
"""

import importlib
import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from aiorecords.errors import AccessError, NotFoundError, StorageError
from aiorecords.runtime.threads import ThreadPool
from aiorecords.storage.counters import StorageCounters
from aiorecords.storage.names.paths import printable
from aiorecords.storage.network.retry import Fault, Policy, Retrier, Watch
from aiorecords.storage.tasks import SharedCall

if TYPE_CHECKING:
    from aiorecords.storage.network.connection import Connections, Response

REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True, slots=True)
class Body:
    """A request body that can be sent any number of times."""

    size: int
    chunks: Callable[[], AsyncIterator[bytes | memoryview]]

    @classmethod
    def of(cls, data: bytes | bytearray | memoryview) -> "Body":
        async def chunks() -> AsyncIterator[memoryview]:
            view = memoryview(data)
            for start in range(0, len(view), 256 << 10):
                yield view[start : start + (256 << 10)]

        return cls(len(data), chunks)


@dataclass(slots=True, repr=False)
class Request:
    name: str
    """The file that errors speak of."""
    method: str
    url: str
    """Already percent-encoded, and sent byte for byte."""
    headers: dict[str, str] = field(default_factory=dict)
    body: Body | None = None
    verify: bool | str = True
    service: str | None = None
    """Servers that stand in for each other share this name. The default is the URL's host and port."""


class Transport:
    def __init__(self, policy: Policy, counters: StorageCounters, pool: ThreadPool) -> None:
        self.counters = counters
        self.pool = pool
        self.retrier = Retrier(policy, counters)
        self._import = SharedCall(pool, lambda: importlib.import_module("aiorecords.storage.network.connection"))
        self._connections: Connections | None = None
        self._is_closed = False

    async def send(self, request: Request, watch: Watch) -> "Response":
        """Send once and wait for the headers, whatever the status. The caller closes the response."""
        module: Any = await self._import() if self._connections is None else None
        if self._is_closed:
            raise StorageError(f"{request.name} was used after its storage was closed.")
        if self._connections is None:
            self._connections = module.Connections(self.pool)
        self.counters.requests += 1
        response = await self._connections.send(request, watch)
        watch.activity += 1
        return response

    async def aclose(self) -> None:
        self._is_closed = True
        self.retrier.close()
        if self._connections is not None:
            await self._connections.aclose()


def encode_query(query: Mapping[str, str]) -> str:
    """Sorted, with spaces as %20 and slashes encoded, as signatures need."""
    return "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in sorted(query.items()))


def parse_json(body: bytes) -> dict[str, Any] | None:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def parse_http_date(text: str | None) -> float | None:
    from email.utils import mktime_tz, parsedate_tz  # Loaded with aiohttp by now.

    try:
        parts = parsedate_tz(text) if text else None
        return float(mktime_tz(parts)) if parts else None
    except (ValueError, OverflowError):
        return None


def retry_after_seconds(response: "Response") -> float:
    text = response.headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return float(text)
    moment = parse_http_date(text)
    return max(0.0, moment - time.time()) if moment else 0.0


def failure(name: str, response: "Response", detail: str = "", *, access_advice: str = "") -> Exception:
    """The error for a status that means the same in every store."""
    status = response.status
    cause = f"HTTP {status}" + (f" ({printable(detail[:400]).rstrip('.')})" if detail else "")
    if status in (408, 429) or (status >= 500 and status not in (501, 505)):
        return Fault(cause, wait_seconds=retry_after_seconds(response))
    if status in (404, 410):
        return NotFoundError(f"{name} was not found: {cause}.")
    if status in (401, 403, 407):
        return AccessError(f"{name}: access was refused: {cause}. {access_advice}".rstrip())
    return StorageError(f"{name}: the server answered {cause}.")
