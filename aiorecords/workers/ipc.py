"""Messages between a worker and its parent: a header on a socket, and a large body in shared memory.

Each chunk in flight has a slot, an anonymous in-memory file that holds first the request and then the response, so
its pages are reused. Slots are read and written, never mapped. That makes a lack of memory a recoverable error
(the body then follows the header on the socket) instead of a SIGBUS, and nothing that a consumer holds can point
into a slot.
"""

import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

NO_SLOT = 255
"""For a message that is not about a chunk. Its body always follows on the socket."""

_HEADER = struct.Struct("=B?I")  # slot, whether the body is in it, number of sizes that follow
_SMALL_BYTES = 32 * 1024
_MAX_RETAINED_BYTES = 256 * 1024 * 1024
_MAX_VECTORS = 1024
_MAX_CALL_BYTES = 1 << 30  # macOS refuses a call that moves 2 GiB


class IpcMessage(NamedTuple):
    """`stream` is valid until the next message is received. `buffers` belong to the receiver."""

    slot: int
    stream: memoryview
    buffers: list[Any]


class IpcChannel:
    """One end of the channel. One thread may send while another receives. The caller owns the descriptors.

    `allocate(size)` returns a writable buffer. `on_timeout` is called whenever a read of the socket times out.
    """

    def __init__(
        self,
        socket_fd: int,
        slot_fds: Sequence[int],
        allocate: Callable[[int], Any] = bytearray,
        on_timeout: Callable[[], None] = lambda: None,
    ) -> None:
        self._socket_fd = socket_fd
        self._slot_fds = slot_fds
        self._allocate = allocate
        self._on_timeout = on_timeout
        self._unread = memoryview(b"")
        self._scratch = bytearray()

    def send(self, slot: int, stream: Sequence[Any], buffers: Sequence[Any] = ()) -> None:
        """Send one message. The parts of `stream` arrive concatenated, and each of `buffers` separately."""
        sizes = [sum(map(len, stream)), *map(len, buffers)]
        body = [*stream, *buffers]
        shared = sum(sizes) > _SMALL_BYTES and self._write_slot(slot, body)
        header = _HEADER.pack(slot, shared, len(sizes)) + struct.pack(f"={len(sizes)}Q", *sizes)
        _transfer_all([header] if shared else [header, *body], lambda views, _: os.writev(self._socket_fd, views))

    def receive(self) -> IpcMessage:
        """Wait for the next message. Raises EOFError once the other end is gone."""
        slot, shared, count = _HEADER.unpack(self._read(_HEADER.size))
        stream_bytes, *buffer_sizes = struct.unpack(f"={count}Q", self._read(8 * count))
        if not stream_bytes <= len(self._scratch) <= _MAX_RETAINED_BYTES:
            self._scratch = bytearray(stream_bytes + stream_bytes // 4)
        message = IpcMessage(slot, memoryview(self._scratch)[:stream_bytes], [self._allocate(n) for n in buffer_sizes])
        body = [message.stream, *message.buffers]
        if not shared:
            _transfer_all(body, self._read_some)
            return message
        fd = self._slot_fds[slot]
        _transfer_all(body, lambda views, offset: os.preadv(fd, views, offset))
        if stream_bytes + sum(buffer_sizes) > _MAX_RETAINED_BYTES:
            os.ftruncate(fd, 0)
        return message

    def _write_slot(self, slot: int, body: list[Any]) -> bool:
        if slot >= len(self._slot_fds):
            return False
        fd = self._slot_fds[slot]
        try:
            _transfer_all(body, lambda views, offset: os.pwritev(fd, views, offset))
        except OSError:
            os.ftruncate(fd, 0)
            return False
        return True

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        _transfer_all([data], self._read_some)
        return data

    def _read_some(self, views: list[memoryview], _offset: int) -> int:
        target = views[0]
        while not self._unread:
            try:
                if len(target) > _SMALL_BYTES:
                    return os.readv(self._socket_fd, views)
                # Buffering reads a small message in one call, and each call may have to wait for the GIL.
                self._unread = memoryview(os.read(self._socket_fd, 2 * _SMALL_BYTES))
            except BlockingIOError:
                self._on_timeout()
            except ConnectionError:
                return 0
            else:
                if not self._unread:
                    return 0
        size = min(len(target), len(self._unread))
        target[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


def _transfer_all(buffers: list[Any], call: Callable[[list[memoryview], int], int]) -> None:
    """Repeat the vectored read or write `call(views, offset)` until all of `buffers` are transferred."""
    views = [
        memoryview(buffer)[start : start + _MAX_CALL_BYTES]
        for buffer in buffers
        for start in range(0, len(buffer), _MAX_CALL_BYTES)
    ]
    max_vectors = _MAX_VECTORS if sum(map(len, views)) <= _MAX_CALL_BYTES else 1
    first = offset = 0
    while first < len(views):
        count = call(views[first : first + max_vectors], offset)
        if not count:
            raise EOFError
        offset += count
        while count and count >= len(views[first]):
            count -= len(views[first])
            first += 1
        if count:
            views[first] = views[first][count:]
