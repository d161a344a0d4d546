"""A folder for a test's files in one store, with a way in and out that does not go through aiorecords."""

import dataclasses
import uuid
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Store:
    """An empty folder. Names are relative to it and may contain slashes."""

    kind: str
    server: object
    folder: str = dataclasses.field(default_factory=lambda: f"test-{uuid.uuid4().hex[:12]}")
    port: int | None = None  # Where clients connect, if not where the server says.

    @property
    def base(self):
        """The folder's URL, with no slash at the end."""
        return self.server.url(self.folder, self.port)

    @property
    def storage_options(self):
        return self.server.storage_options(self.port)

    @property
    def environment(self):
        """Variables that say what `storage_options` says, in the words of the store's own tools."""
        return self.server.environment(self.port)

    def url(self, name):
        """The URL of one file. Only HTTP names are percent-encoded, so build HTTP patterns from `base`."""
        return self.server.url(f"{self.folder}/{name}", self.port)

    def put(self, name, data):
        """Write or replace a file, and return its URL."""
        self.server.put(f"{self.folder}/{name}", data)
        return self.url(name)

    def get(self, name):
        return self.server.get(f"{self.folder}/{name}")

    def delete(self, name):
        self.server.delete(f"{self.folder}/{name}")

    def names(self):
        """Every file below the folder, sorted."""
        return sorted(key.removeprefix(f"{self.folder}/") for key in self.server.keys(self.folder))

    def through(self, proxy):
        """The same folder, with URLs and options that lead through `proxy`. `put` and `get` stay direct."""
        return dataclasses.replace(self, port=proxy.port)


class Disk:
    """A local folder, with the methods that a Store asks of a server."""

    def __init__(self, root):
        self.root = Path(root)

    def url(self, key, port=None):
        return str(self.root / key)

    def storage_options(self, port=None):
        return {}

    def environment(self, port=None):
        return {}

    def put(self, key, data):
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        # Replaced whole, as an object is: a reader that has the old file open keeps the old bytes.
        partial = self.root / f".{uuid.uuid4().hex}"
        partial.write_bytes(data)
        partial.replace(path)

    def get(self, key):
        return (self.root / key).read_bytes()

    def delete(self, key):
        (self.root / key).unlink()

    def keys(self, folder):
        return [str(path.relative_to(self.root)) for path in (self.root / folder).rglob("*") if path.is_file()]
