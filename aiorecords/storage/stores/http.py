"""Plain HTTP(S), signed URLs included. It can only read."""

import base64
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from aiorecords.errors import StorageError
from aiorecords.storage.names.paths import redact
from aiorecords.storage.network.download import PastTheEnd, RemoteStore, Reply, entity_tag, range_header
from aiorecords.storage.network.retry import Watch
from aiorecords.storage.network.transport import REDIRECTS, Request, Transport, failure, parse_http_date
from aiorecords.storage.source import FileInfo

if TYPE_CHECKING:
    from aiorecords.storage.network.connection import Response

_MAX_REDIRECTS = 10
_ADVICE = "A signed URL may have expired. Headers such as Authorization go in storage_options={'headers': {...}}."
_OWN_HEADERS = ("range", "accept-encoding")


def _prepare(url: str) -> tuple[str, str, dict[str, str]]:
    """The origin, the rest of the URL, and the header for a password in it.

    Only what cannot be sent is encoded. Escapes stay as they are, since a signature may cover them.
    """
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    pieces = quote(target, safe="%/?:@!$&'()*+,;=[]", errors="surrogateescape").split("%")
    target = pieces[0] + "".join(("%" if _is_escape(piece) else "%25") + piece for piece in pieces[1:])
    login = unquote_to_bytes(user if ":" in user else user + ":")
    headers = {"Authorization": "Basic " + base64.b64encode(login).decode()} if user else {}
    return f"{parts.scheme}://{host.lower() if host.isascii() else host.encode('idna').decode()}", target, headers


def _is_escape(piece: str) -> bool:
    return len(piece) >= 2 and all(digit in "0123456789abcdefABCDEF" for digit in piece[:2])


class HttpStore(RemoteStore):
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        super().__init__(transport)
        headers = options.get("headers", {})
        self._headers = {name: text for name, text in headers.items() if name.lower() not in _OWN_HEADERS}
        self._verify = options.get("verify", True)

    async def get(self, info: FileInfo, start: int, stop: int | None, watch: Watch) -> Reply:
        # No If-Match: a server that redirects would compare it with a tag of its own. The reply is compared instead.
        response = await self._follow(info, range_header(start, stop), watch)
        if response.status not in (200, 206):
            response.close()
            raise PastTheEnd if response.status == 416 and stop else failure(info.name, response, access_advice=_ADVICE)
        reply = Reply.parse(info.name, response, None)
        tag = entity_tag(response.headers.get("ETag"))
        modified = response.headers.get("Last-Modified")
        reply.version = tag or modified or None
        if not tag and reply.size is not None:
            reply.version = f"{reply.size}-{parse_http_date(modified) or 0:.0f}"
        return reply

    async def _follow(self, info: FileInfo, headers: dict[str, str], watch: Watch) -> "Response":
        url, home, private = info.url, "", self._headers
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                origin, target, login = _prepare(url)
            except ValueError:
                break
            if not home:
                home, private = origin, {**login, **private}
            # The user's headers may hold keys, so they go to the first host only.
            is_home = origin in (home, home.replace("http://", "https://"))
            sent = {**(private if is_home else login), **headers}
            response = await self.transport.send(
                Request(info.name, "GET", origin + target, sent, None, self._verify), watch
            )
            location = response.location() if response.status in REDIRECTS else None
            if location is None:
                return response
            await response.read(1 << 16)
            if not location.lower().startswith(("http://", "https://")):
                break
            url = location
        raise StorageError(f"{info.name}: the address is not valid, or it redirects in a circle or away from HTTP.")

    async def stat(self, url: str) -> FileInfo:
        info = FileInfo(url, redact(url))

        async def attempt(watch: Watch) -> FileInfo:
            # Not HEAD: a signature covers the method.
            try:
                reply = await self.get(info, 0, 1, watch)
            except PastTheEnd:
                reply = await self.get(info, 0, None, watch)
            reply.response.close()
            modified = parse_http_date(reply.response.headers.get("Last-Modified"))
            return FileInfo(url, info.name, reply.size, reply.version, modified)

        return await self.transport.retrier.run(info.name, attempt)
