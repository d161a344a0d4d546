"""A plain HTTP file server with ranges, ETags and If-Match, and optionally the latency and limits of a cloud store."""

import argparse
import asyncio
import email.utils
import functools
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from .process import HOST, Process, Server, free_port
from .store import Disk
from .wire import Head, SharedLink, listen, send_throttled, serve


class FileServer(Server, Disk):
    """Serves the folder `root` from another process. It cannot list."""

    def __init__(self, folder, *, root=None, **limits):
        """`limits` are the options at the end of this file."""
        self.port = free_port()
        Disk.__init__(self, root or folder / "files")
        options = [self.root, *(f"--{name.replace('_', '-')}={value}" for name, value in limits.items())]
        Server.__init__(self, Process.of_module("files", *options, port=self.port, log=folder / "files.log"))

    def url(self, key, port=None):
        return f"http://{HOST}:{port or self.port}/{quote(key)}"

    def plain_urls(self, keys, port=None):
        return [self.url(key, port) for key in keys]


def _select(headers, size, etag):
    """The status of the response, and the start and end of the bytes that it carries."""
    if headers.get("if-match", etag) not in (etag, "*"):
        return "412 Precondition Failed", 0, 0
    match = re.fullmatch(r"bytes=(\d+)-(\d*)|bytes=-(\d+)", headers.get("range", ""))
    if not match or headers.get("if-range", etag) != etag:
        return "200 OK", 0, size
    first, last, suffix = match.groups()
    start = int(first) if first else max(0, size - int(suffix))
    end = min(size, int(last) + 1) if last else size
    return ("206 Partial Content", start, end) if start < end else ("416 Range Not Satisfiable", 0, 0)


async def _handle(options, slots, link, client):
    while True:
        request = await client.read_head()
        await client.read_body(request)
        if slots.locked():
            await client.send(Head("HTTP/1.1 503 Slow Down", {"content-length": 0}).encode())
        else:
            async with slots:
                await _answer(options, link, client, request)
        if request.headers.get("connection", "").lower() == "close":
            return


async def _answer(options, link, client, request):
    await asyncio.sleep(options.delay_seconds)
    method, target, _ = request.line.split()
    path = options.root / unquote(urlsplit(target).path).lstrip("/")
    if method not in ("GET", "HEAD"):
        await client.send(Head("HTTP/1.1 405 Method Not Allowed", {"content-length": 0}).encode())
    elif ".." in path.parts or not path.is_file():
        await client.send(Head("HTTP/1.1 404 Not Found", {"content-length": 0}).encode())
    else:
        with path.open("rb", buffering=0) as file:
            await _respond(client, request, file, link, options.bytes_per_second)


async def _respond(client, request, file, link, bytes_per_second):
    stat = os.fstat(file.fileno())
    etag = f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}-{stat.st_size:x}"'
    status, start, end = _select(request.headers, stat.st_size, etag)
    headers = {
        "accept-ranges": "bytes",
        "content-length": end - start,
        "etag": etag,
        "last-modified": email.utils.formatdate(stat.st_mtime, usegmt=True),
    }
    if status.startswith("206"):
        headers["content-range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
    elif status.startswith("416"):
        headers["content-range"] = f"bytes */{stat.st_size}"
    await client.send(Head(f"HTTP/1.1 {status}", headers).encode())
    if request.line.startswith("GET"):
        file.seek(start)
        await send_throttled(
            functools.partial(link.send, functools.partial(client.send_file, file)), end - start, bytes_per_second
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--delay-seconds", type=float, default=0)
    parser.add_argument("--bytes-per-second", type=float, default=0)
    parser.add_argument("--link-bytes-per-second", type=float, default=0, help="shared by all connections")
    parser.add_argument("--capacity", type=int, default=1 << 30, help="requests at once; the rest are refused")
    options = parser.parse_args()
    limits = asyncio.Semaphore(options.capacity), SharedLink(options.link_bytes_per_second)
    asyncio.run(serve(listen(options.port), functools.partial(_handle, options, *limits)))
