"""Requests to the Hugging Face Hub: where its token may go, and what its refusals mean."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin

from aiorecords.errors import AccessError, NotFoundError, SourceChangedError, StorageError
from aiorecords.storage.network.request import HttpRequest
from aiorecords.storage.network.retry import Watchdog
from aiorecords.storage.network.transport import REDIRECTS, HttpResponse, Transport, failure
from aiorecords.storage.stores.credentials import scrub
from aiorecords.storage.stores.http import prepare_url
from aiorecords.storage.stores.hub_auth import HOW_TO_LOG_IN, HubCredentials

MAX_PAGE_BYTES = 64 << 20

_MAX_REDIRECTS = 10
_NEXT_PAGE = re.compile(r'<([^<>]*)>[^<]*?;\s*rel\s*=\s*"?[^",;]*\bnext\b', re.IGNORECASE)


class RevisionMissing(SourceChangedError):
    """The repository exists, but has no such branch, tag or commit."""


def not_the_hub(name: str) -> StorageError:
    return StorageError(f"{name}: the server does not answer like the Hugging Face Hub. Check HF_ENDPOINT.")


class HubApi:
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        self.transport = transport
        self._credentials = HubCredentials(transport.pool, options)
        self._verify = True if options.get("verify") is None else options["verify"]

    async def page(self, name: str, url: str) -> tuple[bytes, str | None] | None:
        """The body of an API call and the URL of its next page, or None if the repository has no such path."""

        async def attempt(watchdog: Watchdog) -> tuple[bytes, str | None] | None:
            response, final = await self.send(HttpRequest(name, "GET", url), watchdog)
            if response.headers.get("X-Error-Code") == "EntryNotFound":
                return None
            if response.status in (401, 403, 404) and not (await self._credentials.get()).owns(_split(name, final)[0]):
                raise AccessError(
                    f"{name}: the Hub points to another host, which is not sent the token and answered HTTP "
                    f"{response.status}. If HF_ENDPOINT is a mirror, set it to the Hub itself."
                )
            if response.status != 200:
                raise await self.failure(name, response)
            body = await response.read(MAX_PAGE_BYTES)
            links = ",".join(text for key, text in response.headers.items() if key.lower() == "link")
            try:
                return body, urljoin(final, link[1]) if (link := _NEXT_PAGE.search(links)) else None
            except ValueError:
                pass
            raise not_the_hub(name)

        return await self.transport.retrier.run(name, attempt)

    async def resolve(self, name: str, url: str) -> tuple[str, Mapping[str, str]]:
        """The address of a file's bytes, and the headers that came with it."""

        async def attempt(watchdog: Watchdog) -> tuple[str, Mapping[str, str]]:
            # As the official client asks: with no range, so that the address is not signed for just that one.
            response, final = await self.send(HttpRequest(name, "HEAD", url), watchdog)
            response.close()
            if response.status != 200 and response.status not in REDIRECTS:
                raise await self.failure(name, response)
            return final, response.headers

        return await self.transport.retrier.run(name, attempt)

    async def send(self, request: HttpRequest, watchdog: Watchdog) -> tuple[HttpResponse, str]:
        """One attempt, through redirects: the response and its URL. A URL that is only a path is the Hub's.

        A HEAD stops at the redirect to a file's bytes and gives its target, which may be signed for GET alone.
        Only a success is left open.
        """
        name, login, may_renew = request.name, await self._credentials.get(), True
        url = login.endpoint + request.url if request.url.startswith("/") else request.url
        for _ in range(_MAX_REDIRECTS + 1):
            origin, target = _split(name, url)
            is_hub = login.owns(origin)
            headers = {**request.headers, **(login.headers if is_hub else {})}
            sent = HttpRequest(name, request.method, origin + target, headers, None, self._verify)
            response = await self.transport.send(sent, watchdog)
            if response.status == 200 or (response.status == 206 and "range" in headers):
                return response, url
            await response.read(1 << 16)
            if response.status == 401 and is_hub and may_renew and await self._credentials.renew(login):
                login, may_renew = await self._credentials.get(), False
                continue
            if response.status not in REDIRECTS:
                return response, url
            url = response.location() or ""
            is_last = "X-Linked-Etag" in response.headers or not login.owns(_split(name, url)[0])
            if request.method == "HEAD" and is_last:
                return response, url
        raise StorageError(f"{name}: the Hub redirects in a circle.")

    async def failure(self, name: str, response: HttpResponse) -> Exception:
        login, code = await self._credentials.get(), response.headers.get("X-Error-Code")
        secrets = [text.partition(" ")[2] for text in login.headers.values()]
        detail = re.sub(r"\?\S+", "", scrub(response.headers.get("X-Error-Message", ""), secrets))
        advice = f"check that the token in {login.source} may read it" if login.source else HOW_TO_LOG_IN
        if code == "RevisionNotFound":
            return RevisionMissing(
                f"{name}: the commit that was being read has been erased, as by a squash. Resume from a saved state, "
                "which checks that the files are still the same."
            )
        if response.status == 429:
            detail = "the processes of an account share its limit" if login.source else f"for more, {HOW_TO_LOG_IN}"
        if code == "GatedRepo":
            return AccessError(f"{name} is gated. Accept its terms on its page on the Hub, and {advice}.")
        if response.status == 401 and login.source and detail.startswith("Invalid credentials"):
            return AccessError(f"{name}: the Hub refused the token in {login.source}. It may have expired: renew it.")
        # The Hub does not tell a stranger whether a private repository exists.
        if code == "RepoNotFound" or (response.status == 401 and not code):
            kind = "" if name.startswith("hf://datasets/") else " A data set's URL starts with hf://datasets/."
            return NotFoundError(f"{name}: the repository was not found. If it is private, {advice}.{kind}")
        return failure(name, response, detail or code or "", access_advice=f"If it is not public, {advice}.")


def _split(name: str, url: str) -> tuple[str, str]:
    try:
        if url.lower().startswith(("http://", "https://")):
            return prepare_url(url)[:2]
    except ValueError:
        pass
    raise StorageError(f"{name}: the Hub points to an address that is not valid, or away from HTTP.")
