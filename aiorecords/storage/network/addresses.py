"""The targets of redirects. One serves every range of a file, since the host that redirects may allow few requests."""

import math
import time
from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qsl

from aiorecords.storage.network.transport import parse_http_date
from aiorecords.storage.source import FileInfo

MAX_ADDRESSES = 4096


@dataclass(slots=True, repr=False)
class Address:
    url: str
    """It may be signed."""
    valid_until: float
    has_served: bool = False

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self.valid_until


class Addresses:
    """By URL and version, so that all the sources of a file share one. The least recently used are dropped."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[str, str | None], Address] = OrderedDict()

    def get(self, info: FileInfo) -> Address | None:
        if address := self._known.get((info.url, info.version)):
            self._known.move_to_end((info.url, info.version))
        return address

    def put(self, info: FileInfo, url: str, date: str | None) -> None:
        """`date` is the server's Date header, since our clock may differ from the one that signed."""
        self._known.pop((info.url, info.version), None)
        self._known[info.url, info.version] = Address(url, time.monotonic() + _usable_seconds(url, date))
        if len(self._known) > MAX_ADDRESSES:
            self._known.popitem(last=False)

    def drop(self, info: FileInfo, address: Address) -> None:
        """Forget `address`, but not one that has replaced it meanwhile."""
        if self.get(info) is address:
            del self._known[info.url, info.version]


def _usable_seconds(url: str, date: str | None) -> float:
    """How long to use an address. If its signature does not tell, until it is refused."""
    query, now = dict(parse_qsl(url.partition("?")[2])), parse_http_date(date) or time.time()
    try:
        if "Expires" in query:
            seconds = float(query["Expires"]) - now
        else:
            seconds = datetime.fromisoformat(query["X-Amz-Date"]).timestamp() + float(query["X-Amz-Expires"]) - now
    except (KeyError, ValueError, OverflowError):
        return math.inf
    return seconds - min(60.0, seconds / 2) if seconds > 0 else math.inf
