"""A proxy in front of a loopback server that delays, throttles and breaks responses, from a seed.

The Host header passes unchanged, so S3 signatures stay valid. A redirect to another loopback port (WebHDFS sends
them) is rewritten to a further listener of the same proxy, so that the data does not slip past it.
"""

import argparse
import asyncio
import collections
import contextlib
import functools
import io
import random
import re
import socket
import threading

from .process import HOST, Process, Server, free_port
from .wire import Connection, Head, listen, send_throttled, serve

REFUSALS = {"429": "429 Too Many Requests", "503": "503 Service Unavailable"}
# "reset" drops the request unanswered. "cut" closes, "stall" goes silent and "drip" slows to single bytes, at a random
# byte of the response.
FAULTS = ("reset", "cut", "stall", "drip", *REFUSALS)

LOOPBACK_ORIGIN = re.compile(r"http://(?:127\.0\.0\.1|localhost):(\d+)")
SMALL_RESPONSE_BYTES = 1 << 16
DRIP_SECONDS = 0.02


class FaultProxy:
    """Runs on a thread inside a `with` block. Its settings are attributes, and may be changed while it runs.

    `counts` holds the injected faults by kind, and `requests` the number of requests seen. A stall ends in a closed
    connection after `stall_seconds`, if the client has not given up by then.
    """

    def __init__(
        self,
        upstream_port,
        *,
        seed=0,
        fault_rate=0.0,
        faults=FAULTS,
        delay_seconds=0,
        bytes_per_second=0,
        stall_seconds=60,
        port=0,
    ):
        self.fault_rate = fault_rate
        self.faults = faults
        self.delay_seconds = delay_seconds
        self.bytes_per_second = bytes_per_second
        self.stall_seconds = stall_seconds
        self.counts = collections.Counter()
        self.requests = 0
        self._random = random.Random(seed)
        self._upstream_port = upstream_port
        self._listener = listen(port)
        self.port = self._listener.getsockname()[1]
        self._ports = {upstream_port: self.port}
        self._stopping = asyncio.Event()

    def __enter__(self):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._runner.run, args=[self.run()], name="fault-proxy", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()
        self._loop.close()

    async def run(self):
        self._serving = []
        async with asyncio.TaskGroup() as self._tasks:
            self._serve(self._listener, self._upstream_port)
            await self._stopping.wait()
            for task in self._serving:
                task.cancel()

    def _serve(self, listener, upstream_port):
        handle = functools.partial(self._handle, upstream_port)
        self._serving.append(self._tasks.create_task(serve(listener, handle)))

    def _own_origin(self, match):
        port = int(match[1])
        if port in self._ports.values():
            return match[0]
        if port not in self._ports:
            listener = listen()
            self._ports[port] = listener.getsockname()[1]
            self._serve(listener, port)
        return f"http://{HOST}:{self._ports[port]}"

    async def _handle(self, upstream_port, client):
        with contextlib.closing(Connection(socket.socket())) as upstream:
            await upstream.connect(upstream_port)
            while await self._exchange(client, upstream):
                pass

    async def _exchange(self, client, upstream):
        """Serve one request, and say whether the connection can carry another."""
        request = await client.read_head()
        if request.headers.pop("expect", None):
            await client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await client.read_body(request)
        self.requests += 1
        fault = self._random.choice(self.faults) if self._random.random() < self.fault_rate else None
        fraction = self._random.random()
        if fault:
            self.counts[fault] += 1
        await asyncio.sleep(self.delay_seconds)
        if fault == "reset":
            client.reset_on_close()
            return False
        if fault in REFUSALS:
            await client.send(Head(f"HTTP/1.1 {REFUSALS[fault]}", {"content-length": 0}).encode())
            return True

        await upstream.send(request.encode() + body)
        response, size, send = await self._receive(request, upstream, client)
        if not fault:
            await client.send(response.encode())
            await send_throttled(send, size, self.bytes_per_second)
            return response.headers.get("connection", "").lower() != "close"
        # A response without a body can only be broken by withholding its head.
        if size:
            await client.send(response.encode())
            await send_throttled(send, int(size * fraction), self.bytes_per_second)
        if fault == "stall":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(client.read_to_end(), self.stall_seconds)
        elif fault == "drip":
            for _ in range(min(size - int(size * fraction) - 1, int(self.stall_seconds / DRIP_SECONDS))):
                await asyncio.sleep(DRIP_SECONDS)
                await send(1)
        return False

    async def _receive(self, request, upstream, client):
        """The response's head, the size of its body, and a function that passes on the body's next bytes."""
        response = await upstream.read_head()
        headers = response.headers
        if "location" in headers:
            headers["location"] = LOOPBACK_ORIGIN.sub(self._own_origin, headers["location"], count=1)
        relay = functools.partial(client.relay, upstream)
        if request.line.startswith("HEAD") or response.line.split()[1] in ("204", "304"):
            return response, 0, relay
        if int(headers.get("content-length", 0)) > SMALL_RESPONSE_BYTES:
            return response, int(headers["content-length"]), relay
        if "content-length" in headers or "transfer-encoding" in headers:
            body = await upstream.read_body(response)
        else:
            body = await upstream.read_to_end()
            headers["connection"] = "close"
        if "noredirect=true" in request.line and body.startswith(b'{"Location"'):
            body = LOOPBACK_ORIGIN.sub(self._own_origin, body.decode(), count=1).encode()
        headers["content-length"] = len(body)
        unsent = io.BytesIO(body)
        return response, len(body), lambda count: client.send(unsent.read(count))


class DelayProxy(Server):
    """The proxy without faults and in a process of its own, for benchmarks."""

    def __init__(self, folder, upstream_port, *, delay_seconds, bytes_per_second):
        self.port = free_port()
        options = [upstream_port, f"--delay-seconds={delay_seconds}", f"--bytes-per-second={bytes_per_second}"]
        super().__init__(Process.of_module("proxy", *options, port=self.port, log=folder / "proxy.log"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream_port", type=int)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--delay-seconds", type=float, default=0)
    parser.add_argument("--bytes-per-second", type=float, default=0)
    asyncio.run(FaultProxy(**vars(parser.parse_args())).run())
