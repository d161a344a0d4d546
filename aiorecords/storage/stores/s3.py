"""Amazon S3 and stores that speak its protocol. A version is an ETag."""

import contextlib
import hashlib
from collections.abc import Mapping
from html import escape
from typing import Any
from urllib.parse import quote, unquote_plus

from aiorecords.errors import NotFoundError, StorageError
from aiorecords.storage.names.paths import printable, redact, split_url
from aiorecords.storage.network.download import FileBody, entity_tag, range_header
from aiorecords.storage.network.retry import Watchdog
from aiorecords.storage.network.transport import Transport, parse_http_date
from aiorecords.storage.options import S3_UPLOAD_HEADERS
from aiorecords.storage.source import FileInfo
from aiorecords.storage.stores.objects import PAGE_SIZE, ListingPage, ObjectStore, bucket_root, parse_iso_date
from aiorecords.storage.stores.s3_api import S3Api, S3Request, text_of
from aiorecords.storage.upload import MultipartUpload, Upload

PART_BYTES = 8 << 20
MAX_COPY_BYTES = 5 << 30


class S3Store(ObjectStore):
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        super().__init__(transport)
        self._api = S3Api(transport, options)
        extras = options.get("s3_additional_kwargs", {})
        self._upload_headers = {S3_UPLOAD_HEADERS[name]: value for name, value in extras.items()}

    async def get(self, info: FileInfo, start: int, stop: int | None, watchdog: Watchdog) -> FileBody:
        headers = range_header(start, stop)
        if info.version is not None:
            headers["if-match"] = f'"{info.version}"'
        request = S3Request(info.name, "GET", info.url, headers=headers)
        response = await self._api.send(request, watchdog, allow=(412, 416))
        await self._raise_if_refused(info, response, "version")
        return FileBody.parse(info.name, response, entity_tag(response.headers.get("ETag")))

    async def _stat_object(self, url: str) -> FileInfo:
        response = await self._api.call(S3Request(redact(url), "HEAD", url))
        modified = parse_http_date(response.headers.get("Last-Modified"))
        return FileInfo(url, redact(url), response.length, entity_tag(response.headers.get("ETag")), modified)

    async def _list(self, prefix: str, token: str | None, *, recursive: bool, limit: int = PAGE_SIZE) -> ListingPage:
        root = bucket_root(prefix)
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix[len(root) :], "max-keys": str(limit)}
        query |= ({} if recursive else {"delimiter": "/"}) | ({"continuation-token": token} if token else {})
        page = await self._api.document(S3Request(redact(prefix), "GET", root, query), "ListBucketResult")
        # With the namespace written out, lookups stay in C: "{*}" would cost more than all else in a long listing.
        xmlns = page.tag[: page.tag.rfind("}") + 1]
        decode = unquote_plus if text_of(page, "EncodingType") == "url" else str
        objects = []
        for item in page.findall(xmlns + "Contents"):
            url = root + decode(item.findtext(xmlns + "Key", ""))
            size = int(text) if (text := item.findtext(xmlns + "Size", "")).isdecimal() else None
            modified = parse_iso_date(item.findtext(xmlns + "LastModified"))
            objects.append(FileInfo(url, printable(url), size, entity_tag(item.findtext(xmlns + "ETag")), modified))
        folders = page.findall(xmlns + "CommonPrefixes")
        prefixes = [root + decode(item.findtext(xmlns + "Prefix", "")) for item in folders]
        next_token = page.findtext(xmlns + "NextContinuationToken")
        if not next_token and page.findtext(xmlns + "IsTruncated") == "true":
            raise StorageError(f"{redact(prefix)}: the server truncated its listing, and gave no continuation token.")
        return ListingPage(objects, prefixes, next_token)

    async def _delete(self, url: str) -> None:
        await self._api.call(S3Request(redact(url), "DELETE", url))

    async def create(self, url: str) -> Upload:
        return S3Upload(url, self, self._api, self._upload_headers)

    async def try_copy(self, source: FileInfo, target: str) -> bool:
        if source.size is None or source.size > MAX_COPY_BYTES:
            return False
        _, bucket, key = split_url(source.url)
        headers = {**self._upload_headers, "x-amz-copy-source": f"/{bucket}/{quote(key)}"}
        await self._api.document(S3Request(redact(target), "PUT", target, headers=headers), "CopyObjectResult")
        return True


class S3Upload(MultipartUpload):
    concurrent_parts = 3

    def __init__(self, url: str, store: S3Store, api: S3Api, headers: Mapping[str, str]) -> None:
        super().__init__(redact(url))
        self._url = url
        self._store = store
        self._api = api
        self._headers = headers
        self._query: dict[str, str] = {}
        self._tags: dict[int, str] = {}

    def _part_bytes(self, index: int) -> int:
        # The total is unknown and only 10,000 parts are allowed. Doubling every thousand reaches past 5 TB.
        return PART_BYTES << (index // 1000)

    async def _send_whole(self, data: bytearray) -> None:
        await self._api.call(S3Request(self.name, "PUT", self._url, headers=self._headers, data=data))

    async def _begin(self) -> None:
        request = S3Request(self.name, "POST", self._url, {"uploads": ""}, self._headers)
        document = await self._api.document(request, "InitiateMultipartUploadResult")
        self._query = {"uploadId": text_of(document, "UploadId")}

    async def _send_part(self, index: int, data: bytearray) -> None:
        request = S3Request(self.name, "PUT", self._url, {**self._query, "partNumber": str(index + 1)}, data=data)
        self._tags[index] = (await self._api.call(request)).headers.get("ETag", "")

    async def _finish(self, index: int, data: bytearray) -> None:
        await self._send_part(index, data)
        tags = [self._tags[number] for number in range(index + 1)]
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(tag, quote=False)}</ETag></Part>"
            for number, tag in enumerate(tags, 1)
        )
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        try:
            request = S3Request(self.name, "POST", self._url, self._query, data=body)
            await self._api.document(request, "CompleteMultipartUploadResult")
        except NotFoundError:
            # Either an attempt whose response was lost has completed it, or someone aborted it. The ETag tells which.
            if (await self._store.stat(self._url)).version != _multipart_etag(tags):
                raise

    async def _discard(self) -> None:
        with contextlib.suppress(NotFoundError):
            await self._api.call(S3Request(self.name, "DELETE", self._url, self._query))


def _multipart_etag(tags: list[str]) -> str:
    try:
        joined = bytes.fromhex("".join(tag.strip('"') for tag in tags))
    except ValueError:
        return ""
    return f"{hashlib.md5(joined, usedforsecurity=False).hexdigest()}-{len(tags)}"
