"""Messages between a worker and its parent: a header on a socket, and a large body in shared memory.

Each chunk in flight has a slot, a nameless file in memory that holds first the request and then the reply, so its
pages are used again and again. Slots are read and written, never mapped. That makes a lack of memory an error to
recover from (the body then follows the header on the socket) instead of a SIGBUS, and nothing that a consumer holds
can point into one.
"""

import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

NO_SLOT = 255
"""For a message that is not about a chunk. Its body always follows on the socket."""

_HEADER = struct.Struct("=B?I")  # slot, whether the body is in it, number of sizes that follow
_SMALL_BYTES = 32 * 1024
_KEPT_BYTES = 256 * 1024 * 1024
_MAX_VECTORS = 1024
_MAX_CALL_BYTES = 1 << 30  # macOS refuses a call that moves 2 GiB


class Message(NamedTuple):
    """`stream` is valid until the next message is received. `buffers` belong to the receiver."""

    slot: int
    stream: memoryview
    buffers: list[Any]


class Channel:
    """One end of the link. One thread may send while another receives. The descriptors stay the caller's.

    `allocate` gives a writable buffer of a size. `on_silence` is called whenever a read of the socket times out.
    """

    def __init__(
        self,
        socket_fd: int,
        slot_fds: Sequence[int],
        allocate: Callable[[int], Any] = bytearray,
        on_silence: Callable[[], None] = lambda: None,
    ) -> None:
        self._socket_fd = socket_fd
        self._slot_fds = slot_fds
        self._allocate = allocate
        self._on_silence = on_silence
        self._unread = memoryview(b"")
        self._scratch = bytearray()

    def send(self, slot: int, stream: Sequence[Any], buffers: Sequence[Any] = ()) -> None:
        """Send the pieces of `stream` as one run of bytes, and each of `buffers` apart."""
        sizes = [sum(map(len, stream)), *map(len, buffers)]
        body = [*stream, *buffers]
        shared = sum(sizes) > _SMALL_BYTES and self._store(slot, body)
        header = _HEADER.pack(slot, shared, len(sizes)) + struct.pack(f"={len(sizes)}Q", *sizes)
        _move([header] if shared else [header, *body], lambda views, _: os.writev(self._socket_fd, views))

    def receive(self) -> Message:
        """Wait for the next message. Raises EOFError once the other end is gone."""
        slot, shared, count = _HEADER.unpack(self._read(_HEADER.size))
        stream_bytes, *buffer_sizes = struct.unpack(f"={count}Q", self._read(8 * count))
        if not stream_bytes <= len(self._scratch) <= _KEPT_BYTES:
            self._scratch = bytearray(stream_bytes + stream_bytes // 4)
        message = Message(slot, memoryview(self._scratch)[:stream_bytes], [self._allocate(n) for n in buffer_sizes])
        body = [message.stream, *message.buffers]
        if not shared:
            _move(body, self._read_some)
            return message
        fd = self._slot_fds[slot]
        _move(body, lambda views, offset: os.preadv(fd, views, offset))
        if stream_bytes + sum(buffer_sizes) > _KEPT_BYTES:
            os.ftruncate(fd, 0)
        return message

    def _store(self, slot: int, body: list[Any]) -> bool:
        if slot >= len(self._slot_fds):
            return False
        fd = self._slot_fds[slot]
        try:
            _move(body, lambda views, offset: os.pwritev(fd, views, offset))
        except OSError:
            os.ftruncate(fd, 0)
            return False
        return True

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        _move([data], self._read_some)
        return data

    def _read_some(self, views: list[memoryview], _offset: int) -> int:
        target = views[0]
        while not self._unread:
            try:
                if len(target) > _SMALL_BYTES:
                    return os.readv(self._socket_fd, views)
                # Reading ahead takes a small message in one call, and each call may have to wait for the GIL.
                self._unread = memoryview(os.read(self._socket_fd, 2 * _SMALL_BYTES))
            except BlockingIOError:
                self._on_silence()
            except ConnectionError:
                return 0
            else:
                if not self._unread:
                    return 0
        size = min(len(target), len(self._unread))
        target[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


def _move(buffers: list[Any], call: Callable[[list[memoryview], int], int]) -> None:
    """Repeat a vectored read or write, which is told the offset reached, until it has covered all of `buffers`."""
    views = [
        memoryview(buffer)[start : start + _MAX_CALL_BYTES]
        for buffer in buffers
        for start in range(0, len(buffer), _MAX_CALL_BYTES)
    ]
    at_once = _MAX_VECTORS if sum(map(len, views)) <= _MAX_CALL_BYTES else 1
    first = offset = 0
    while first < len(views):
        moved = call(views[first : first + at_once], offset)
        if not moved:
            raise EOFError
        offset += moved
        while moved and moved >= len(views[first]):
            moved -= len(views[first])
            first += 1
        if moved:
            views[first] = views[first][moved:]
