"""One signed call to S3: it finds the bucket's region, renews refused keys once, and reads S3's errors."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from xml.etree import ElementTree

from aiorecords.errors import AccessError, NotFoundError, StorageError
from aiorecords.storage.names.paths import printable, split_url
from aiorecords.storage.network.retry import Fault, Watch
from aiorecords.storage.network.transport import Body, Request, Transport, encode_query, failure
from aiorecords.storage.options import is_region
from aiorecords.storage.stores.credentials import scrub
from aiorecords.storage.stores.s3_auth import EMPTY_SHA256, S3Access, S3Credentials, sign
from aiorecords.storage.tasks import in_thread

if TYPE_CHECKING:
    from aiorecords.storage.network.connection import Response

_WRONG_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_BAD_KEYS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_PASSING = ("RequestTimeout", "SlowDown", "InternalError", "ServiceUnavailable", "OperationAborted", "IncompleteBody")
_DAMAGED_ON_THE_WAY = ("XAmzContentSHA256Mismatch", "BadDigest")
_ADVICE = (
    "Check the credentials, and 'requester_pays' or 'anon' in storage_options. Without the s3:ListBucket permission, "
    "a missing key is refused in the same way."
)

# Kept for the process: a wrong entry corrects itself, and a right one saves each new Storage a round trip.
_regions: dict[tuple[str | None, str], str] = {}


@dataclass(slots=True, repr=False)
class Call:
    name: str
    method: str
    url: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    data: bytes | bytearray | None = None
    sha256: str = EMPTY_SHA256


def parse_xml(body: bytes) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(body.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError):
        return None


def text_of(element: ElementTree.Element | None, tag: str) -> str:
    return "" if element is None else element.findtext("{*}" + tag) or ""


class S3Api:
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        self.transport = transport
        self._credentials = S3Credentials(transport.pool, options)
        self._headers = {"x-amz-request-payer": "requester"} if options.get("requester_pays") else {}

    def build(self, call: Call, access: S3Access, region: str) -> Request:
        _, bucket, key = split_url(call.url)
        if bucket.endswith("--x-s3"):
            raise StorageError(f"{call.name}: S3 directory buckets are not supported.")
        scheme, host, path = access.address(bucket, region)
        path = f"{path}/{quote(key)}" if key or not path else path
        query = encode_query(call.query)
        headers = {"host": host, "x-amz-content-sha256": call.sha256, **self._headers, **call.headers}
        if access.keys is not None:
            sign(access.keys, region, call.method, path, query, headers, time.time())
        url = f"{scheme}://{host}{path}{'?' if query else ''}{query}"
        return Request(call.name, call.method, url, headers, Body.of(call.data) if call.data else None, access.verify)

    async def send(self, call: Call, watch: Watch, *, allow: tuple[int, ...] = ()) -> "Response":
        """One attempt. Statuses other than 2xx and `allow` raise."""
        bucket = split_url(call.url)[1]
        may_move = may_renew = True
        while True:
            access = await self._credentials.get()
            region = _regions.get((access.endpoint, bucket), access.region)
            response = await self.transport.send(self.build(call, access, region), watch)
            status = response.status
            if 200 <= status < 300 or status in allow:
                return response
            document = parse_xml(await response.read(1 << 16))
            code = text_of(document, "Code")
            is_bare_400 = status == 400 and call.method == "HEAD"
            if may_move and (status in (301, 302, 307) or code in _WRONG_REGION or is_bare_400):
                may_move = False
                found = response.headers.get("x-amz-bucket-region") or text_of(document, "Region")
                found = found or await self._ask_region(call, access, region, watch)
                if found != region and is_region(found):
                    _regions[access.endpoint, bucket] = found
                    continue
            is_refused = status in (401, 403) or code in _BAD_KEYS or is_bare_400
            if is_refused and may_renew and await self._credentials.renew(access):
                may_renew = False
                continue
            detail = ": ".join(filter(None, (code, text_of(document, "Message"))))
            detail = scrub(detail, (access.keys.secret, access.keys.token) if access.keys else ())
            if code in _PASSING + _DAMAGED_ON_THE_WAY and status < 500 and status != 429:
                raise Fault(f"HTTP {status} ({code})")
            if is_refused and status == 400:
                raise AccessError(f"{call.name}: access was refused: {printable(detail) or 'HTTP 400'}. {_ADVICE}")
            raise failure(call.name, response, detail, access_advice=_ADVICE)

    async def _ask_region(self, call: Call, access: S3Access, region: str, watch: Watch) -> str:
        probe = Call(call.name, "HEAD", f"s3://{split_url(call.url)[1]}")
        response = await self.transport.send(self.build(probe, access, region), watch)
        response.close()
        return response.headers.get("x-amz-bucket-region", "")

    async def headers(self, call: Call) -> Mapping[str, str]:
        """Make a call that answers in its headers, with retries."""

        async def attempt(watch: Watch) -> Mapping[str, str]:
            response = await self.send(call, watch)
            await response.read()
            return response.headers

        await self._hash(call)
        return await self.transport.retrier.run(call.name, attempt)

    async def document(self, call: Call, root: str) -> ElementTree.Element:
        """Make a call that answers in XML, with retries. A 200 may still hold an error, or be cut short."""

        async def attempt(watch: Watch) -> ElementTree.Element:
            document = parse_xml(await (await self.send(call, watch)).read())
            tag = "" if document is None else document.tag.rpartition("}")[2]
            if document is not None and tag == root:
                return document
            code = printable(text_of(document, "Code"))
            if document is None or (tag == "Error" and code not in ("InvalidPart", "EntityTooSmall", "NoSuchUpload")):
                raise Fault(f"HTTP 200 ({code or 'broken XML'})")
            if tag == "Error":
                raise (NotFoundError if code == "NoSuchUpload" else StorageError)(f"{call.name}: S3 reports {code}.")
            raise StorageError(f"{call.name}: the server does not answer like S3. Check the endpoint.")

        await self._hash(call)
        return await self.transport.retrier.run(call.name, attempt)

    async def _hash(self, call: Call) -> None:
        # S3 refuses a body that does not match, so what is stored is what was written.
        if call.data:
            call.sha256 = (await in_thread(self.transport.pool, hashlib.sha256, call.data)).hexdigest()
