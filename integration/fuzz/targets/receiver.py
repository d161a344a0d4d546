"""The native receiver, on a socket pair: bodies in pieces, in the clear or under TLS, which may be tampered with."""

import contextlib
import functools
import random
import select
import socket
import ssl
import threading

import trustme

import aiorecords.storage.network.receivers  # noqa: F401  It finds OpenSSL.
from aiorecords._native import core
from integration.fuzz.harness import SEPARATOR, controls, guarded
from tests.support.tfrecords import flipped


def seeds():
    rng = random.Random(0)
    for mode in range(24):
        pieces = [rng.randbytes(rng.choice([1, 30, 400])) for _ in range(rng.randint(1, 5))]
        yield bytes([mode, *rng.randbytes(3)]) + SEPARATOR.join(pieces)


def check(data):
    mode, times, place, wanted, body = controls(data, 4)
    pieces = [piece * (1 + times % 20) for piece in body.split(SEPARATOR, 15) if piece]
    sent, is_tls, is_tampered, is_cancelled = b"".join(pieces), mode & 1, mode & 3 == 3, mode % 24 >= 16
    tls, wire = _encrypted(pieces) if is_tls else (None, sent)
    if is_tampered and wire:
        wire = flipped(wire, place * len(wire) // 256)
    buffer = guarded(bytes(1 + wanted * len(sent) // 200))
    with _running() as receiver, contextlib.ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        slot = receiver.add(ours.fileno(), tls and tls._sslobj, buffer)
        for start in range(0, len(wire), step := len(wire) // (1 + place % 8) + 1):
            theirs.sendall(wire[start : start + step])
        theirs.shutdown(socket.SHUT_WR)
        while not is_cancelled and slot not in receiver.take_ended():
            select.select([receiver], [], [])
        count = receiver.remove(slot)
    assert buffer[:count] == sent[:count]
    assert is_cancelled or is_tampered or count == min(len(buffer), len(sent))
    assert not (is_tampered and sent) or count < len(sent)


@contextlib.contextmanager
def _running():
    receiver = core.Receiver()
    thread = threading.Thread(target=receiver.run)
    thread.start()
    try:
        yield receiver
    finally:
        receiver.stop()
        thread.join()


@functools.cache
def _contexts():
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


def _encrypted(pieces):
    """A client after its handshake, and what its server sends next: session tickets, and then `pieces`."""
    down, up = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = _contexts()[0].wrap_bio(up, down, server_side=True)
    client = _contexts()[1].wrap_bio(down, up, server_hostname="127.0.0.1")
    for side in (client, server, client, server):
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    for piece in pieces:
        server.write(piece)
    return client, down.read()
