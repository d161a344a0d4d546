"""HTTP/1.1 on bare sockets, for the file server and the proxy.

Benchmarks share their cores with both, so bodies move inside the kernel (sendfile, splice) and never enter Python.
"""

import asyncio
import contextlib
import dataclasses
import fcntl
import os
import socket
import struct
import time

from .process import HOST

BLOCK_BYTES = 1 << 20


@dataclasses.dataclass
class Head:
    """The first line of a request or response, and its headers by lower-case name."""

    line: str
    headers: dict

    def encode(self):
        lines = [self.line, *(f"{name.title()}: {value}" for name, value in self.headers.items()), "", ""]
        return "\r\n".join(lines).encode("latin-1")


class Connection:
    """A non-blocking socket. Reading past its end raises ConnectionError."""

    def __init__(self, sock):
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = sock
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._pipe = ()

    async def connect(self, port):
        await self._loop.sock_connect(self._socket, (HOST, port))

    def close(self):
        self._socket.close()
        for end in self._pipe:
            os.close(end)
        self._pipe = ()

    def reset_on_close(self):
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def read_head(self):
        line, *fields = (await self._read_until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        pairs = (field.partition(":") for field in fields)
        return Head(line, {name.lower(): value.strip() for name, _, value in pairs})

    async def read_body(self, head):
        """The body that `head` announces. `head` is changed to announce it by length."""
        if head.headers.pop("transfer-encoding", None) is None:
            return await self._read(int(head.headers.get("content-length", 0)))
        body = bytearray()
        while size := int((await self._read_until(b"\r\n")).partition(b";")[0], 16):
            body += (await self._read(size + 2))[:-2]
        while await self._read_until(b"\r\n"):
            pass
        head.headers["content-length"] = len(body)
        return bytes(body)

    async def read_to_end(self):
        with contextlib.suppress(ConnectionError):
            while True:
                await self._fill()
        return await self._read(len(self._unread))

    async def send(self, data):
        await self._loop.sock_sendall(self._socket, data)

    async def send_file(self, file, count):
        """Send the next `count` bytes of an unbuffered file."""
        await self._send_by(lambda left: os.sendfile(self._socket.fileno(), file.fileno(), None, left), count)

    async def relay(self, source, count):
        """Send the next `count` bytes that the connection `source` receives."""
        buffered = await source._read(min(count, len(source._unread)))
        await self.send(buffered)
        count -= len(buffered)
        if count and not self._pipe:
            self._pipe = os.pipe()
            with contextlib.suppress(PermissionError):  # Past the user's quota, the default size still works.
                fcntl.fcntl(self._pipe[0], fcntl.F_SETPIPE_SZ, BLOCK_BYTES)
        while count:
            try:
                moved = os.splice(source._socket.fileno(), self._pipe[1], count)
            except BlockingIOError:
                await source._wait(self._loop.add_reader, self._loop.remove_reader)
                continue
            if not moved:
                raise ConnectionError("The response ended early.")
            await self._send_by(lambda left: os.splice(self._pipe[0], self._socket.fileno(), left), moved)
            count -= moved

    async def _send_by(self, call, count):
        while count:
            try:
                sent = call(count)
            except BlockingIOError:
                await self._wait(self._loop.add_writer, self._loop.remove_writer)
                continue
            if not sent:
                raise ConnectionError("The file ended early.")
            count -= sent

    async def _wait(self, watch, unwatch):
        ready = asyncio.Event()
        watch(self._socket.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(self._socket.fileno())

    async def _fill(self):
        data = await self._loop.sock_recv(self._socket, 1 << 16)
        if not data:
            raise ConnectionError("The peer closed the connection.")
        self._unread += data

    async def _read(self, count):
        while len(self._unread) < count:
            await self._fill()
        data = bytes(self._unread[:count])
        del self._unread[:count]
        return data

    async def _read_until(self, separator):
        while (end := self._unread.find(separator)) < 0:
            await self._fill()
        return (await self._read(end + len(separator)))[:end]


async def send_throttled(send, count, bytes_per_second):
    """Await `send(n)` for blocks that add up to `count`, none of them before the rate allows its last byte."""
    if not bytes_per_second:
        await send(count)
        return
    block_bytes = max(1, min(BLOCK_BYTES, int(bytes_per_second / 50)))
    due = time.monotonic()
    while count:
        size = min(block_bytes, count)
        # A reader that pauses earns no burst afterwards.
        due = max(due + size / bytes_per_second, time.monotonic())
        await asyncio.sleep(due - time.monotonic())
        await send(size)
        count -= size


class SharedLink:
    """Connections take turns on it, a small piece each."""

    PIECE_BYTES = 32 << 10

    def __init__(self, bytes_per_second):
        self._bytes_per_second = bytes_per_second
        self._booked_until = 0.0

    async def send(self, send, count):
        while count:
            size = min(count, self.PIECE_BYTES) if self._bytes_per_second else count
            if self._bytes_per_second:
                # Timers fire late, and that must not slow the link.
                self._booked_until = max(self._booked_until, time.monotonic() - 0.005) + size / self._bytes_per_second
                await asyncio.sleep(self._booked_until - time.monotonic())
            await send(size)
            count -= size


def listen(port=0):
    listener = socket.create_server((HOST, port), backlog=1024)
    listener.setblocking(False)
    return listener


async def serve(listener, handle):
    """Await `handle(connection)` for each client, until cancelled."""

    async def serve_client(connection):
        with contextlib.suppress(OSError), contextlib.closing(connection):
            await handle(connection)

    with listener:
        async with asyncio.TaskGroup() as clients:
            while True:
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
                clients.create_task(serve_client(Connection(sock)))
