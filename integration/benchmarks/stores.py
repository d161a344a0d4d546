"""Puts benchmark data where a row reads it: on disk, or behind the latency and per-connection rate of a cloud store."""

import contextlib

from integration.servers.files import FileServer
from integration.servers.gcs import GcsEmulator
from integration.servers.install import scratch
from integration.servers.minio import Minio
from integration.servers.proxy import DelayProxy

CLOUD = {"delay_seconds": 0.1, "bytes_per_second": 80e6}
FILE_SERVERS = {
    "http": CLOUD,
    "http-slow": {"delay_seconds": 0.03, "link_bytes_per_second": 12e6},
    "http-throttling": CLOUD | {"capacity": 8},
}


class Stores(contextlib.ExitStack):
    """Starts each server when it is first needed, and stops them all on leaving."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._servers = {}
        self._uploaded = set()

    def source(self, store, data, copies):
        """What any side needs to know to read `copies` copies of `data` from `store`."""
        files = data.files(copies)
        _warm(data.files(1))
        source = {
            "store": store,
            "schema": data.schema,
            "gzip": data.suffix.endswith(".gz"),
            "records": data.records * copies,
            "sizes": [file.stat().st_size for file in files],
        }
        if store == "disk":
            names = list(map(str, files))
            return source | {"paths": names, "files": names, "storage_options": None}
        server, port = self._server(store)
        keys = [str(file.relative_to(scratch())) for file in files]
        source |= {
            "keys": keys,
            "plain_urls": server.plain_urls(keys, port),
            "storage_options": server.storage_options(port),
        }
        if store in FILE_SERVERS:
            return source | {"paths": source["plain_urls"]}
        for key, file in zip(keys, files, strict=True):
            if (store, key) not in self._uploaded:
                server.put(key, file.read_bytes())
                self._uploaded.add((store, key))
        return source | {"paths": server.url(f"{keys[0].rpartition('/')[0]}/*{data.suffix}")}

    def _server(self, store):
        """The server, and the port on which it is as slow as a cloud. `s3-direct` and `s3-tls` are not slowed."""
        if store not in self._servers:
            folder = self._folder / store
            if store in FILE_SERVERS:
                server = slow = self.enter_context(FileServer(folder, root=scratch(), **FILE_SERVERS[store]))
            elif store in ("s3-direct", "s3-tls"):
                server = slow = self.enter_context(Minio(folder, tls=store == "s3-tls"))
            else:
                server = self.enter_context({"s3": Minio, "gs": GcsEmulator}[store](folder))
                slow = self.enter_context(DelayProxy(folder, server.port, **CLOUD))
            self._servers[store] = server, slow.port
        return self._servers[store]


def _warm(files):
    """Idle pages leave the page cache, and whichever side ran first would pay to fetch them from the disk."""
    buffer = bytearray(1 << 20)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
