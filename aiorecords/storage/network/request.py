"""An HTTP request as plain data."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote


@dataclass(frozen=True, slots=True)
class RequestBody:
    """A request body that can be sent any number of times."""

    size: int
    chunks: Callable[[], AsyncIterator[bytes | memoryview]]

    @classmethod
    def of(cls, data: bytes | bytearray | memoryview) -> "RequestBody":
        async def chunks() -> AsyncIterator[memoryview]:
            view = memoryview(data)
            for start in range(0, len(view), 256 << 10):
                yield view[start : start + (256 << 10)]

        return cls(len(data), chunks)


@dataclass(slots=True, repr=False)
class HttpRequest:
    name: str
    """The redacted name of the file, for error messages."""
    method: str
    url: str
    """Already percent-encoded, and sent byte for byte."""
    headers: dict[str, str] = field(default_factory=dict)
    body: RequestBody | None = None
    verify: bool | str = True
    service: str | None = None
    """A name that interchangeable servers share. The default is the URL's host and port."""


def encode_query(query: Mapping[str, str]) -> str:
    """Encode a query in the canonical form that signatures need: sorted, with spaces as %20 and slashes escaped."""
    return "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in sorted(query.items()))
