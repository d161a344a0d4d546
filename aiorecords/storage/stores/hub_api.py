"""Requests to the Hugging Face Hub: where its token may go, what its refusals mean, and its rate limits."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar
from urllib.parse import urljoin

from aiorecords.errors import AccessError, NotFoundError, StorageError
from aiorecords.storage.network.request import HttpRequest
from aiorecords.storage.network.retry import Watchdog, log
from aiorecords.storage.network.transport import REDIRECTS, HttpResponse, Transport, failure
from aiorecords.storage.stores.credentials import scrub
from aiorecords.storage.stores.http import prepare_url
from aiorecords.storage.stores.hub_auth import HOW_TO_LOG_IN, HubCredentials, HubLogin

T = TypeVar("T")
Quota: TypeAlias = Literal["API calls", "downloads"]
"""The Hub counts the two apart."""

MARGIN_SECONDS = 1.0
"""The Hub rounds the time to the next window."""
MAX_WINDOW_SECONDS = 600.0
MAX_PAGE_BYTES = 64 << 20

_MAX_REDIRECTS = 10
_SPENT_QUOTA = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})")
_NEXT_PAGE = re.compile(r'<([^<>]*)>[^<]*?;\s*rel\s*=\s*"?[^",;]*\bnext\b', re.IGNORECASE)


class QuotaSpent(Exception):
    """Ends an attempt, so that the wait holds no place on the link and does not count as a stall."""


class RevisionMissing(Exception):
    """The repository exists, but has no such branch, tag or commit."""


def not_the_hub(name: str) -> StorageError:
    return StorageError(f"{name}: the server does not answer like the Hugging Face Hub. Check HF_ENDPOINT.")


class HubApi:
    def __init__(self, transport: Transport, options: Mapping[str, Any]) -> None:
        self.transport = transport
        self._credentials = HubCredentials(transport.pool, options)
        self._verify = True if options.get("verify") is None else options["verify"]
        self._reopens: dict[Quota, float] = {"API calls": -math.inf, "downloads": -math.inf}

    async def within_quota(self, name: str, quota: Quota, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat `call` whenever the quota is renewed. `retry_seconds` starts only after the first such wait."""
        deadline = math.inf
        while True:
            try:
                return await call()
            except QuotaSpent:
                pass
            if time.monotonic() >= deadline:
                raise StorageError(
                    f"{name}: the Hub's limit on {quota} was used up again as soon as it was renewed. "
                    f"{_quota_advice(await self._credentials.get())} To wait longer, raise retry_seconds in "
                    "storage_options."
                )
            while (seconds := self._reopens[quota] - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
            deadline = min(deadline, time.monotonic() + self.transport.retrier.policy.retry_seconds)
            self.transport.counters.retries += 1

    async def _call(self, name: str, quota: Quota, attempt: Callable[[Watchdog], Awaitable[T]]) -> T:
        return await self.within_quota(name, quota, lambda: self.transport.retrier.run(name, attempt))

    async def page(self, name: str, url: str) -> tuple[bytes, str | None] | None:
        """The body of an API call and the URL of its next page, or None if the repository has no such path."""

        async def attempt(watchdog: Watchdog) -> tuple[bytes, str | None] | None:
            response, final = await self.send(HttpRequest(name, "GET", url), "API calls", watchdog)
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

        return await self._call(name, "API calls", attempt)

    async def resolve(self, name: str, url: str) -> tuple[str, Mapping[str, str]]:
        """The address of a file's bytes, and the headers that came with it."""

        async def attempt(watchdog: Watchdog) -> tuple[str, Mapping[str, str]]:
            # As the official client asks: with no range, so that the address is not signed for just that one.
            response, final = await self.send(HttpRequest(name, "HEAD", url), "downloads", watchdog)
            response.close()
            if response.status != 200 and response.status not in REDIRECTS:
                raise await self.failure(name, response)
            return final, response.headers

        return await self._call(name, "downloads", attempt)

    async def send(self, request: HttpRequest, quota: Quota, watchdog: Watchdog) -> tuple[HttpResponse, str]:
        """One attempt, through redirects: the response and its URL. A URL that is only a path is the Hub's.

        A HEAD stops at the redirect to a file's bytes and gives its target, which may be signed for GET alone.
        Only a success is left open.
        """
        name, login, may_renew = request.name, await self._credentials.get(), True
        url = login.endpoint + request.url if request.url.startswith("/") else request.url
        for _ in range(_MAX_REDIRECTS + 1):
            origin, target = _split(name, url)
            is_hub = login.owns(origin)
            if is_hub and time.monotonic() < self._reopens[quota]:
                raise QuotaSpent
            headers = {**request.headers, **(login.headers if is_hub else {})}
            sent = HttpRequest(name, request.method, origin + target, headers, None, self._verify)
            response = await self.transport.send(sent, watchdog)
            if response.status == 200 or (response.status == 206 and "range" in headers):
                return response, url
            await response.read(1 << 16)
            if response.status == 429 and (resets := _SPENT_QUOTA.findall(response.headers.get("RateLimit", ""))):
                self._close_quota(name, quota, max(map(float, resets)), login)
                raise QuotaSpent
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

    def _close_quota(self, name: str, quota: Quota, seconds: float, login: HubLogin) -> None:
        now, seconds = time.monotonic(), min(seconds, MAX_WINDOW_SECONDS) + MARGIN_SECONDS
        if now >= self._reopens[quota]:
            self._reopens[quota] = now + seconds
            advice = _quota_advice(login)
            log.warning("%s: the Hub's limit on %s is used up, so waiting %.0f s. %s", name, quota, seconds, advice)

    async def failure(self, name: str, response: HttpResponse) -> Exception:
        login, code = await self._credentials.get(), response.headers.get("X-Error-Code")
        secrets = [text.partition(" ")[2] for text in login.headers.values()]
        detail = re.sub(r"\?\S+", "", scrub(response.headers.get("X-Error-Message", ""), secrets))
        advice = f"check that the token in {login.source} may read it" if login.source else HOW_TO_LOG_IN
        if code == "RevisionNotFound":
            return RevisionMissing()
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


def _quota_advice(login: HubLogin) -> str:
    if login.source:
        return "All the processes that use an account share its limit."
    return f"An account has a higher limit: {HOW_TO_LOG_IN}."
