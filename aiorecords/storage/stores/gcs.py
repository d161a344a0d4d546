"""Google Cloud Storage, by its JSON API. A version is a generation."""

import base64
import contextlib
import hashlib
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from aiorecords.errors import AccessError, ArgumentError, NotFoundError, StorageError
from aiorecords.storage.names.paths import printable, redact, split_url
from aiorecords.storage.network.download import PastTheEnd, Reply, range_header
from aiorecords.storage.network.retry import Fault, Watch
from aiorecords.storage.network.transport import Body, Request, Transport, encode_query, failure, parse_json
from aiorecords.storage.options import check_endpoint
from aiorecords.storage.source import FileInfo
from aiorecords.storage.store import changed
from aiorecords.storage.stores.credentials import scrub
from aiorecords.storage.stores.gcs_auth import GcsCredentials
from aiorecords.storage.stores.objects import PAGE_NAMES, ObjectStore, Page, bucket_root, parse_iso_date
from aiorecords.storage.tasks import in_thread
from aiorecords.storage.upload import PartedUpload, Upload

if TYPE_CHECKING:
    from aiorecords.storage.network.connection import Response

PART_BYTES = 16 << 20  # A multiple of 256 KiB, as GCS demands.

_LIST_FIELDS = "nextPageToken,prefixes,items(name,size,generation,updated,contentEncoding)"


def _object_path(url: str) -> str:
    _, bucket, key = split_url(url)
    return f"b/{bucket}/o/{quote(key, safe='')}"


def _info(url: str, item: Mapping[str, Any]) -> FileInfo:
    # The server may inflate a gzip-encoded object on the way, so its stored size must not bound a read.
    size = None if item.get("contentEncoding") == "gzip" else int(item.get("size", 0))
    version = str(item["generation"]) if "generation" in item else None
    return FileInfo(url, printable(url), size, version, parse_iso_date(item.get("updated")))


def _not_gcs(name: str) -> StorageError:
    return StorageError(f"{name}: the server does not answer like GCS. Check the endpoint.")


class GcsStore(ObjectStore):
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        super().__init__(transport)
        self._options = options
        self._endpoint = options.get("endpoint_url", "https://storage.googleapis.com")
        emulator = "" if "endpoint_url" in options else os.environ.get("STORAGE_EMULATOR_HOST", "")
        if emulator and emulator != "default":
            emulator = emulator if "://" in emulator else f"http://{emulator}"
            self._endpoint = check_endpoint(emulator, "STORAGE_EMULATOR_HOST")
        is_emulator = self._endpoint.startswith("http://") or emulator not in ("", "default")
        self._credentials = GcsCredentials(transport.pool, options, is_emulator=is_emulator)

    def build(self, name: str, method: str, path: str, query: Mapping[str, str] | None = None) -> Request:
        return Request(name, method, self._endpoint + path + (f"?{encode_query(query)}" if query else ""))

    def _payer(self) -> str | None:
        payer = self._options.get("requester_pays")
        if payer is True:
            payer = self._options.get("project") or self._credentials.default_project
            if not payer:
                raise ArgumentError("requester_pays needs a project to bill. Give 'project' in storage_options.")
        return payer or None

    async def send(self, request: Request, watch: Watch, *, allow: tuple[int, ...] = ()) -> "Response":
        """One attempt. Statuses other than 2xx and `allow` raise."""
        may_renew = True
        while True:
            authority = await self._credentials.get()
            url, payer = request.url, self._payer()
            if payer and "userProject=" not in url:
                url += f"{'&' if '?' in url else '?'}userProject={quote(payer, safe='')}"
            # The address of an upload comes from the server, and is a credential in itself.
            headers = {**request.headers, **(authority if url.startswith(self._endpoint + "/") else {})}
            sent = Request(request.name, request.method, url, headers, request.body, self._options.get("verify", True))
            response = await self.transport.send(sent, watch)
            if 200 <= response.status < 300 or response.status in allow:
                return response
            body = await response.read(1 << 16)
            if response.status == 401 and may_renew and await self._credentials.renew(authority):
                may_renew = False
                continue
            raise self._failure(sent, response, body, authority)

    def _failure(self, request: Request, response: "Response", body: bytes, authority: dict[str, str]) -> Exception:
        error = (parse_json(body) or {}).get("error")
        detail = str(error.get("message", "")) if isinstance(error, dict) else body.decode(errors="replace").strip()
        secrets = [text.removeprefix("Bearer ") for text in authority.values() if text.startswith("Bearer ")]
        secrets += re.findall(r"upload_id=([^&]+)", request.url)
        detail = "" if detail.startswith("<") else scrub(detail, secrets)
        if response.status == 400 and "requester pays" in detail.lower():
            return AccessError(
                f"{request.name} is in a requester-pays bucket. To be billed for it, pass "
                "storage_options={'requester_pays': True, 'project': ...}."
            )
        advice = "Check the credentials and their roles."
        if not authority:
            advice = "The request was anonymous: set GOOGLE_APPLICATION_CREDENTIALS, or 'token' in storage_options."
        return failure(request.name, response, detail, access_advice=advice)

    async def document(self, request: Request) -> dict[str, Any]:
        async def attempt(watch: Watch) -> dict[str, Any]:
            body = await (await self.send(request, watch)).read()
            document = {} if request.method == "DELETE" else parse_json(body)
            if document is None and not body.lstrip().startswith(b"{") and body:
                raise _not_gcs(request.name)
            if document is None:
                raise Fault("HTTP 200 (broken JSON)")
            return document

        return await self.transport.retrier.run(request.name, attempt)

    async def get(self, info: FileInfo, start: int, stop: int | None, watch: Watch, accept: str = "gzip") -> Reply:
        # Not generation=: a bucket that keeps old versions would go on serving one, and the change would go unseen.
        query = {"alt": "media"} | ({} if info.version is None else {"ifGenerationMatch": info.version})
        request = self.build(info.name, "GET", f"/download/storage/v1/{_object_path(info.url)}", query)
        # Accepting gzip asks for an object's stored bytes, where GCS would otherwise inflate it.
        request.headers = {"Accept-Encoding": accept, **range_header(start, stop)}
        response = await self.send(request, watch, allow=(412, 416))
        if response.status >= 400:
            await response.read(1 << 16)
            raise PastTheEnd if response.status == 416 else changed(info, "the store now holds another generation")
        is_sent_gzip = response.headers.get("Content-Encoding") == "gzip"
        stored = response.headers.get("x-goog-stored-content-encoding", "gzip" if is_sent_gzip else "identity")
        if is_sent_gzip and stored != "gzip" and accept == "gzip":
            response.close()  # A proxy compressed it.
            return await self.get(info, start, stop, watch, "identity")
        if stored == "gzip" and response.status == 206 and stop is not None:
            response.close()  # GCS does not promise ranges of such an object.
            return await self.get(info, 0, None, watch)
        reply = Reply.parse(info.name, response, response.headers.get("x-goog-generation"))
        reply.is_inflated = stored == "gzip" and not is_sent_gzip
        return reply

    async def _describe(self, url: str) -> FileInfo:
        item = await self.document(self.build(redact(url), "GET", f"/storage/v1/{_object_path(url)}"))
        if "name" not in item:
            raise _not_gcs(redact(url))
        return _info(url, item)

    async def _page(self, prefix: str, token: str | None, *, deep: bool, limit: int = PAGE_NAMES) -> Page:
        root, (_, bucket, key) = bucket_root(prefix), split_url(prefix)
        query = {"prefix": key, "maxResults": str(limit), "fields": _LIST_FIELDS}
        query |= ({} if deep else {"delimiter": "/"}) | ({"pageToken": token} if token else {})
        page = await self.document(self.build(redact(prefix), "GET", f"/storage/v1/b/{bucket}/o", query))
        objects = [_info(root + item["name"], item) for item in page.get("items") or ()]
        return Page(objects, [root + name for name in page.get("prefixes") or ()], page.get("nextPageToken"))

    async def _delete(self, url: str) -> None:
        await self.document(self.build(redact(url), "DELETE", f"/storage/v1/{_object_path(url)}"))

    async def create(self, url: str) -> Upload:
        return GcsUpload(url, self)

    async def try_copy(self, source: FileInfo, target: str) -> bool:
        path = f"/storage/v1/{_object_path(source.url)}/rewriteTo/{_object_path(target)}"
        query: dict[str, str] = {}
        while True:
            request = self.build(redact(target), "POST", path, query)
            request.headers["Content-Type"], request.body = "application/json", Body.of(b"{}")
            progress = await self.document(request)
            if progress.get("done"):
                return True
            query = {"rewriteToken": progress["rewriteToken"]}


class GcsUpload(PartedUpload):
    def __init__(self, url: str, store: GcsStore) -> None:
        super().__init__(redact(url))
        _, self._bucket, self._key = split_url(url)
        self._store = store
        self._address = ""
        self._stored_bytes = 0
        self._md5 = hashlib.md5(usedforsecurity=False)

    def _part_bytes(self, index: int) -> int:
        return PART_BYTES

    def _opening(self, kind: str) -> Request:
        query = {"uploadType": kind, "name": self._key}
        return self._store.build(self.name, "POST", f"/upload/storage/v1/b/{self._bucket}/o", query)

    async def _hash(self, data: bytearray) -> dict[str, str]:
        """The header with which GCS refuses to publish other bytes than were written."""
        await in_thread(self._store.transport.pool, self._md5.update, data)
        return {"X-Goog-Hash": f"md5={base64.b64encode(self._md5.digest()).decode()}"}

    async def _send_whole(self, data: bytearray) -> None:
        request = self._opening("media")
        request.headers, request.body = await self._hash(data), Body.of(data)
        await self._store.document(request)

    async def _begin(self) -> None:
        async def attempt(watch: Watch) -> str:
            request = self._opening("resumable")
            request.headers["Content-Type"], request.body = "application/json", Body.of(b"{}")
            response = await self._store.send(request, watch)
            await response.read()
            if (address := response.location()) is None:
                raise StorageError(f"{self.name}: the server did not say where to send the upload.")
            return address

        self._address = await self._store.transport.retrier.run(self.name, attempt)

    async def _send_part(self, index: int, data: bytearray) -> None:
        await self._hash(data)
        await self._put(data, "*", {})

    async def _finish(self, index: int, data: bytearray) -> None:
        await self._put(data, str(self._stored_bytes + len(data)), await self._hash(data))

    async def _put(self, data: bytearray, total: str, headers: dict[str, str]) -> None:
        start, stop = self._stored_bytes, self._stored_bytes + len(data)

        # After a fault the rest is simply sent again: GCS ignores bytes that it has, and its reply says where it is.
        async def attempt(watch: Watch) -> None:
            while True:
                first = self._stored_bytes
                span = {"Content-Range": f"bytes {f'{first}-{stop - 1}' if first < stop else '*'}/{total}"}
                body = Body.of(memoryview(data)[first - start :])
                request = Request(self.name, "PUT", self._address, headers | span, body)
                response = await self._store.send(request, watch, allow=(308,))
                document = parse_json(await response.read()) or {}
                if response.status != 308:
                    if total == "*" or str(document.get("size", total)) != total:
                        raise StorageError(f"{self.name}: the server ended the upload at the wrong size.")
                    return
                kept = re.fullmatch(r"bytes=0-(\d+)", response.headers.get("Range", ""))
                self._stored_bytes = int(kept[1]) + 1 if kept else 0
                if not start <= self._stored_bytes <= stop:
                    raise StorageError(f"{self.name}: the server lost track of the upload. Write the file again.")
                if self._stored_bytes == stop and total == "*":
                    return
                if self._stored_bytes <= first:
                    raise Fault("HTTP 308 (nothing more was stored)")
                watch.gained = True

        try:
            await self._store.transport.retrier.run(self.name, attempt)
        except NotFoundError:
            raise StorageError(f"{self.name}: the upload expired or was cancelled. Write the file again.") from None

    async def _discard(self) -> None:
        async def attempt(watch: Watch) -> None:
            # GCS confirms with 499. Emulators do not know the call, and hold nothing worth cleaning.
            request = Request(self.name, "DELETE", self._address)
            await (await self._store.send(request, watch, allow=(405, 499))).read()

        with contextlib.suppress(NotFoundError):
            await self._store.transport.retrier.run(self.name, attempt)
