"""The least that a Python process pays to download over TLS."""

import re
import socket
import ssl
from urllib.parse import urlsplit

from .trial import Trial

BUFFER_BYTES = 1 << 20


def receive_loop(*, source):
    """Fetch each file whole on one blocking socket, into one reused buffer. It checks and parses nothing."""
    context = ssl.create_default_context(cafile=source["storage_options"]["verify"])
    urls, buffer = list(map(urlsplit, source["plain_urls"])), bytearray(BUFFER_BYTES)

    def run():
        plain = socket.create_connection((urls[0].hostname, urls[0].port))
        with context.wrap_socket(plain, server_hostname=urls[0].hostname) as connection:
            for url, size in zip(urls, source["sizes"], strict=True):
                connection.sendall(f"GET {url.path}?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
                head, _, start = connection.recv(BUFFER_BYTES).partition(b"\r\n\r\n")
                if not re.search(rf"(?im)^content-length: {size}\b", head.decode()):
                    raise RuntimeError(f"The response is not the file: {head[:200]!r}")
                left = size - len(start)
                while left:
                    if not (count := connection.recv_into(buffer)):
                        raise RuntimeError("The response was truncated.")
                    left -= count
        return {"records": source["records"]}

    return Trial(run, None)
