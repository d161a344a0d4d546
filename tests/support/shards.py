"""Shards whose records say where they are from, and a loopback server that keeps a log."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.tfrecords import COMPRESSORS, framed


def write_shards(folder, counts, *, padding=0, compression="none", index=False):
    """The paths, and each one's records."""
    paths, records = [], []
    for shard, count in enumerate(counts):
        records.append([f"{shard}:{number}:".encode() + b"x" * padding for number in range(count)])
        paths.append(folder / f"shard-{shard:05}")
        paths[-1].write_bytes(COMPRESSORS[compression](framed(records[-1])))
        if index:
            lines, offset = [], 0
            for record in records[-1]:
                lines.append(f"{offset} {len(record) + 16}\n")
                offset += len(record) + 16
            paths[-1].with_suffix(".tfindex").write_text("".join(lines))
    return paths, records


def interleaved(streams, cycle_length, block_length):
    """tf.data's order, one element at a time."""
    waiting, slots, order = [iter(stream) for stream in streams], [None] * cycle_length, []
    while waiting or any(slots):
        for turn in range(cycle_length):
            slots[turn] = slots[turn] or (waiting.pop(0) if waiting else None)
            block = [element for _, element in zip(range(block_length), slots[turn] or (), strict=False)]
            order += block
            if len(block) < block_length:
                slots[turn] = None
    return order


class FolderServer(ThreadingHTTPServer):
    """Serves ranges of a folder's files. `before_reply(name, start)` may wait, or return an error status."""

    request_queue_size = 512

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.ranges = []
        self.before_reply = lambda name, start: None

    def urls(self, paths):
        return [f"http://127.0.0.1:{self.server_port}/{path.name}" for path in paths]

    @property
    def bytes_sent(self):
        return sum(stop - start for _, start, stop in self.ranges)

    def handle_error(self, request, address):
        """Clients hang up when they are closed early."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.server.folder / self.path[1:].partition("?")[0]
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        status = self.server.before_reply(path.name, int(first)) or (206 if path.exists() else 404)
        if status != 206:
            return self.send_error(status)
        size = path.stat().st_size
        start, stop = int(first), min(size, int(last or size) + 1)
        self.send_response(206 if start < size else 416 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}" if start < size else f"bytes */{size}")
        self.send_header("Content-Length", str(max(0, stop - start)))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        if start < size:
            self.server.ranges.append((path.name, start, stop))
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_folder(folder):
    with FolderServer(folder) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
