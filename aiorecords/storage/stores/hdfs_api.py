"""One call to WebHDFS: it finds the active NameNode, follows it to a DataNode, and reads Hadoop's exceptions."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from aiorecords.errors import AccessError, AlreadyExistsError, NotFoundError, StorageError
from aiorecords.storage.names.paths import printable, redact, split_url
from aiorecords.storage.network.download import PastEndOfFile
from aiorecords.storage.network.request import HttpRequest, RequestBody, encode_query
from aiorecords.storage.network.retry import TransientError, Watchdog
from aiorecords.storage.network.transport import REDIRECTS, HttpResponse, Transport, failure, parse_json
from aiorecords.storage.stores.credentials import scrub
from aiorecords.storage.stores.hadoop_config import PORTS_ADVICE, find_namenodes, load_settings
from aiorecords.storage.tasks import SharedCall

# Nearly all of these come as 403, so the status says little.
_ACCESS_DENIED = ("AccessControlException", "SecurityException", "AuthorizationException", "InvalidToken")
_ALREADY_EXISTS = ("FileAlreadyExistsException", "ParentNotDirectoryException")
_TRANSIENT = (
    "StandbyException",
    "ObserverRetryOnActiveException",
    "RetriableException",
    "SafeModeException",
    "AlreadyBeingCreatedException",
    "RecoveryInProgressException",
    "NotReplicatedYetException",
    "BlockMissingException",
    "ConnectException",
    "ConnectTimeoutException",
    "NoRouteToHostException",
    "SocketException",
    "SocketTimeoutException",
    "EOFException",
    "IOException",
)
_ADVICE = "Give 'user' or a delegation 'token' in storage_options. Kerberos (SPNEGO) is not supported."


class UnknownOperation(StorageError):
    """The server does not know an operation or one of its parameters."""


@dataclass(slots=True, repr=False)
class _Cluster:
    find: SharedCall[list[str]]
    namenodes: list[str] = field(default_factory=list)
    active: int = 0


def _not_webhdfs(name: str) -> StorageError:
    return StorageError(f"{name}: the server does not speak WebHDFS. {PORTS_ADVICE}.")


def _login_name() -> str | None:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return None


class HdfsApi:
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        self.transport = transport
        self._options = options
        self._verify = options.get("verify", True)
        self._clusters: dict[tuple[str, str], _Cluster] = {}
        self._user = options.get("user") or os.environ.get("HADOOP_USER_NAME")

    def _find(self, scheme: str, authority: str) -> list[str]:
        self._user = self._user or _login_name()
        if self._options.get("namenodes"):
            return list(self._options["namenodes"])
        is_direct = scheme != "hdfs" and ":" in authority
        settings = {} if is_direct else load_settings()
        return find_namenodes(scheme, authority, settings, use_https=self._options.get("use_https", False))

    async def _cluster(self, scheme: str, authority: str) -> _Cluster:
        cluster = self._clusters.get((scheme, authority))
        if cluster is None:
            find = SharedCall(self.transport.pool, lambda: self._find(scheme, authority))
            cluster = self._clusters[scheme, authority] = _Cluster(find)
        cluster.namenodes = cluster.namenodes or await cluster.find()
        return cluster

    async def namenodes(self, url: str) -> frozenset[str]:
        scheme, authority, _ = split_url(url)
        return frozenset((await self._cluster(scheme, authority.rpartition("@")[2])).namenodes)

    def _identity(self, user: str) -> dict[str, str]:
        if "token" in self._options:
            return {"delegation": self._options["token"]}
        names = {"user.name": user or self._user, "doas": self._options.get("proxy_to")}
        return {key: name for key, name in names.items() if name}

    async def send(
        self, method: str, url: str, query: Mapping[str, str], watchdog: Watchdog, body: RequestBody | None = None
    ) -> tuple[HttpResponse, bytes]:
        """One attempt, in which each NameNode is tried once. `body` goes to the DataNode only.

        The response is read here, so that a NameNode that stalls in it causes a failover. Only OPEN's is left unread.
        """
        scheme, authority, path = split_url(url)
        user, _, authority = authority.rpartition("@")
        cluster = await self._cluster(scheme, authority)
        target = f"/webhdfs/v1/{quote(path)}?{encode_query({**query, **self._identity(user.partition(':')[0])})}"
        headers = {} if method == "GET" else {"X-XSRF-HEADER": "aiorecords"}
        first, count, errors = cluster.active, len(cluster.namenodes), []
        for index in [(first + step) % count for step in range(count)]:
            request = HttpRequest(redact(url), method, cluster.namenodes[index] + target, headers, None, self._verify)
            request.service = " ".join(cluster.namenodes)
            try:
                response = await self._follow(request, body, watchdog)
                text = b"" if query["op"] == "OPEN" else await response.read()
            except TransientError as error:
                errors.append(error)
            except asyncio.CancelledError:
                if watchdog.scope.expired():  # It is silent, so the next attempt must start elsewhere.
                    cluster.active = (index + 1) % count
                raise
            else:
                cluster.active = index
                return response, text
        limits = [error.budget_seconds for error in errors if error.budget_seconds is not None]
        cause = "; ".join(dict.fromkeys(map(str, errors)))
        is_unknown = len(limits) == count
        raise TransientError(
            f"{cause}. {PORTS_ADVICE}" if is_unknown and "DataNode" not in cause else cause,
            wait_seconds=max(error.wait_seconds for error in errors),
            budget_seconds=max(limits) if is_unknown else None,
            is_refusal=any(error.is_refusal for error in errors),
        )

    async def _follow(self, request: HttpRequest, body: RequestBody | None, watchdog: Watchdog) -> HttpResponse:
        response = await self.transport.send(request, watchdog)
        location = response.location() if response.status in REDIRECTS else None
        if location is not None:
            await response.read(1 << 16)
            # The address is used as given: it already says who is asking.
            request.url, request.body, request.service = location, body, f"DataNodes of {request.service}"
            try:
                response = await self.transport.send(request, watchdog)
            except TransientError as error:
                cause = f"{error}, at the DataNode that the NameNode chose. Clients must be able to reach DataNodes"
                raise TransientError(cause, budget_seconds=error.budget_seconds) from None
        if response.status >= 300:
            raise self._failure(request.name, response, await response.read(1 << 16))
        if body is not None and location is None:
            response.close()
            raise StorageError(f"{request.name}: the NameNode did not name a DataNode to write to.")
        return response

    def _failure(self, name: str, response: HttpResponse, body: bytes) -> Exception:
        remote = (parse_json(body) or {}).get("RemoteException")
        if not isinstance(remote, dict):
            if response.status == 404:
                return _not_webhdfs(name)
            return failure(name, response, access_advice=_ADVICE)
        kind, message = str(remote.get("exception")), str(remote.get("message", "")).partition("\n")[0]
        token = self._options.get("token", "")
        detail = printable(scrub(f"{kind}: {message}", (token, quote(token, safe="")))[:400]).rstrip(".")
        if "out of the range" in message or "seek after EOF" in message:
            return PastEndOfFile()
        if kind == "FileNotFoundException" or (kind in _ACCESS_DENIED and "is not a directory" in message):
            return NotFoundError(f"{name} was not found ({detail}).")
        if kind in _ALREADY_EXISTS or "already exists" in message:
            return AlreadyExistsError(f"{name}: {detail}.")
        if kind in _TRANSIENT or "StandbyException" in message:
            return TransientError(detail)
        if kind in _ACCESS_DENIED or response.status == 401:
            return AccessError(f"{name}: access was refused ({detail}). {_ADVICE}")
        if response.status in (400, 403):
            return (UnknownOperation if response.status == 400 else StorageError)(f"{name}: {detail}.")
        return failure(name, response, detail)

    async def call(self, method: str, url: str, op: str, body: RequestBody | None = None, **query: str) -> Any:
        """Make a call with retries, and return its JSON response, or {} if the body is empty."""

        async def attempt(watchdog: Watchdog) -> dict[str, Any]:
            _, text = await self.send(method, url, {"op": op, **query}, watchdog, body)
            document = parse_json(text) if text or method == "GET" else {}
            if document is None and text.lstrip().startswith(b"<"):
                raise _not_webhdfs(redact(url))
            if document is None:
                raise TransientError("HTTP 200 (invalid JSON)")
            return document

        return await self.transport.retrier.run(redact(url), attempt)

    async def get_json(self, url: str, op: str, key: str, **query: str) -> Any:
        """Make a GET call, and return the value under `key` in its JSON response."""
        document = await self.call("GET", url, op, None, **query)
        if key not in document:
            raise _not_webhdfs(redact(url))
        return document[key]
