"""A loopback HTTP server on threads, whose replies a test can replace or break one by one."""

import contextlib
import hashlib
import re
import socket
import socketserver
import threading
from dataclasses import dataclass, field
from http.client import parse_headers
from urllib.parse import parse_qsl, unquote


@dataclass
class Asked:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return unquote(re.sub(r"^http://[^/]+", "", self.target).partition("?")[0])

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    framing: str = "length"  # Or "chunked", or "close".
    cut_at: int | None = None
    stall_at: int | None = None
    silent: bool = False  # Close without a word.

    def but(self, **changes):
        return Answer(**{**vars(self), **changes})


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def ranged(asked, data, headers):
    """The answer of a server that honours Range."""
    match = re.fullmatch(r"bytes=(\d+)-(\d*)", asked.headers.get("Range", ""))
    if not match:
        return Answer(200, data, headers)
    start, last = int(match[1]), min(int(match[2] or len(data)), len(data) - 1)
    if start >= len(data):
        return Answer(416, headers={"Content-Range": f"bytes */{len(data)}"})
    return Answer(206, data[start : last + 1], {**headers, "Content-Range": f"bytes {start}-{last}/{len(data)}"})


class ScriptedServer:
    """Serves `files` by name inside a `with` block, and records each request in `asked`.

    `script` holds stand-ins for the next answers, and `rule` one for all of them. Each is an Answer, None for the
    usual one, or a function of the request and of a function that gives the usual one.
    """

    def __init__(self, files=None, *, tls=None):
        self.files = dict(files or {})
        self.asked = []
        self.script = []
        self.rule = None
        self.port = 0
        self._tls = tls
        self._lock = threading.Lock()
        self._server = None

    @property
    def endpoint(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def options(self):
        return {}

    @property
    def connection_count(self):
        return len(self._sockets)

    def url(self, name):
        return f"{self.endpoint}/{name}"

    def answer(self, asked):
        data = self.files.get(asked.path[1:])
        return Answer(404) if data is None else ranged(asked, data, {"ETag": etag(data)})

    def __enter__(self):
        self._sockets = []
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), self._converse, False)
        self._server.allow_reuse_address, self._server.request_queue_size = True, 1024
        self._server.server_bind()
        self._server.server_activate()
        self._server.verify_request = lambda connection, address: self._sockets.append(connection) or True
        self.port = self._server.server_address[1]
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.005], name="scripted")
        self._thread.start()
        return self

    def __exit__(self, *error):
        """Stop. Entering again listens on the same port."""
        self._server.shutdown()
        for connection in self._sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()
        self._thread.join()

    def _converse(self, connection, address, server):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._tls:
                connection = stack.enter_context(self._tls.wrap_socket(connection.dup(), server_side=True))
            stream = stack.enter_context(connection.makefile("rb"))
            while line := stream.readline():
                method, target, _ = line.decode().split()
                headers = parse_headers(stream)
                asked = Asked(method, target, headers, stream.read(int(headers.get("Content-Length", 0))))
                if len(asked.body) < int(headers.get("Content-Length", 0)):
                    return
                if not self._send(connection, asked, self._choose(asked)):
                    return

    def _choose(self, asked):
        with self._lock:
            self.asked.append(asked)
            choice = self.script.pop(0) if self.script else self.rule
        if callable(choice):
            choice = choice(asked, lambda: self.answer(asked))
        return choice or self.answer(asked)

    def _send(self, connection, asked, answer):
        if answer.silent:
            return False
        body, headers = answer.body, dict(answer.headers)
        if answer.framing == "length":
            headers["Content-Length"] = len(body)
        elif answer.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            pieces = [body[start : start + 1000] for start in range(0, len(body), 1000)]
            body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
        head = f"HTTP/1.1 {answer.status} X\r\n" + "".join(f"{key}: {value}\r\n" for key, value in headers.items())
        stop = answer.stall_at if answer.cut_at is None else answer.cut_at
        connection.sendall(head.encode() + b"\r\n" + (b"" if asked.method == "HEAD" else body[:stop]))
        if answer.stall_at is not None:
            connection.recv(1)
        return stop is None and answer.framing != "close"


def broken(**changes):
    """A stand-in that does the usual work, and then changes the answer."""
    return lambda asked, usual: usual().but(**changes)
