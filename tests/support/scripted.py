"""A loopback HTTP server on threads, whose responses a test can replace or break one by one."""

import contextlib
import hashlib
import re
import socket
import socketserver
import ssl
import threading
from dataclasses import dataclass, field
from http.client import parse_headers
from urllib.parse import parse_qsl, unquote


@dataclass
class ScriptedRequest:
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
class ScriptedResponse:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    framing: str = "length"  # Or "chunked", or "close".
    truncate_at: int | None = None
    stall_at: int | None = None
    silent: bool = False  # Close the connection without responding.
    pace: tuple | None = None  # The size of the pieces that the body goes in, and a function that waits before each.

    def replace(self, **changes):
        return ScriptedResponse(**{**vars(self), **changes})


def tls_context(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def ranged(request, data, headers):
    """The response of a server that honours Range."""
    match = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
    if not match:
        return ScriptedResponse(200, data, headers)
    start, last = int(match[1]), min(int(match[2] or len(data)), len(data) - 1)
    if start >= len(data):
        return ScriptedResponse(416, headers={"Content-Range": f"bytes */{len(data)}"})
    return ScriptedResponse(
        206, data[start : last + 1], {**headers, "Content-Range": f"bytes {start}-{last}/{len(data)}"}
    )


class ScriptedServer:
    """Serves `files` by name inside a `with` block, and records each request in `request`.

    `script` holds overrides for the next responses, and `rule` one for all of them. Each is an Answer, None for the
    default response, or a function of the request and of a function that returns the default response.
    """

    def __init__(self, files=None, *, tls=None):
        self.files = dict(files or {})
        self.requests = []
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

    @property
    def open_connection_count(self):
        return sum(connection.fileno() >= 0 for connection in self._sockets)

    def url(self, name):
        return f"{self.endpoint}/{name}"

    def respond(self, request):
        data = self.files.get(request.path[1:])
        return ScriptedResponse(404) if data is None else ranged(request, data, {"ETag": etag(data)})

    def __enter__(self):
        self._sockets = []
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), self._handle, False)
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

    def _handle(self, connection, address, server):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._tls:
                connection = stack.enter_context(self._tls.wrap_socket(connection.dup(), server_side=True))
            stream = stack.enter_context(connection.makefile("rb"))
            while line := stream.readline():
                method, target, _ = line.decode().split()
                headers = parse_headers(stream)
                request = ScriptedRequest(method, target, headers, stream.read(int(headers.get("Content-Length", 0))))
                if len(request.body) < int(headers.get("Content-Length", 0)):
                    return
                if not self._send(connection, request, self._choose(request)):
                    return

    def _choose(self, request):
        with self._lock:
            self.requests.append(request)
            choice = self.script.pop(0) if self.script else self.rule
        if callable(choice):
            choice = choice(request, lambda: self.respond(request))
        return choice or self.respond(request)

    def _send(self, connection, request, response):
        if response.silent:
            return False
        body, headers = response.body, dict(response.headers)
        if response.framing == "length":
            headers["Content-Length"] = len(body)
        elif response.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            chunks = [body[start : start + 1000] for start in range(0, len(body), 1000)]
            body = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
        head = f"HTTP/1.1 {response.status} X\r\n" + "".join(f"{key}: {value}\r\n" for key, value in headers.items())
        stop = response.stall_at if response.truncate_at is None else response.truncate_at
        body = b"" if request.method == "HEAD" else body[:stop]
        connection.sendall(head.encode() + b"\r\n" + (b"" if response.pace else body))
        if response.pace:
            size, wait = response.pace
            for start in range(0, len(body), size):
                wait()
                connection.sendall(body[start : start + size])
        if response.stall_at is not None:
            connection.recv(1)
        return stop is None and response.framing != "close"


def broken(**changes):
    """An override that handles the request as usual, and then alters the response."""
    return lambda request, default: default().replace(**changes)
