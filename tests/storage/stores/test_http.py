"""Redirects and rate limits of plain HTTP, as a link to a file on the Hugging Face Hub meets them."""

import itertools
import time
import types

import pytest

from aiorecords.errors import SourceChangedError, StorageError
from aiorecords.storage.network import addresses, retry, transport
from tests.support.scripted import ScriptedResponse, broken, etag, ranged
from tests.support.scripted_hub import TOKEN, ScriptedHub, quota_spent
from tests.support.storage import open_url, random_bytes, read, with_storage

DATA = random_bytes(1000)


@pytest.fixture
def hub():
    with ScriptedHub({"f.bin": DATA}) as server:
        yield server


def read_in_tenths(hub, before=lambda tenth: None, **options):
    """Each after the first from a new source of the same version."""

    async def work(storage):
        source, parts = await open_url(storage, hub.web_url("f.bin")), []
        for tenth in range(10):
            before(tenth)
            parts.append(await read(source, 100 * tenth, 100))
            source = storage.open(source.info)
        return b"".join(parts)

    return with_storage(work, **options)


def test_a_target_serves_every_range_and_gets_no_header_of_the_users(hub):
    hub.repository.is_private = True
    assert read_in_tenths(hub, headers={"Authorization": f"Bearer {TOKEN}"}) == DATA
    assert (len(hub.requests), len(hub.cdn.requests)) == (1, 10)
    assert not any("Authorization" in request.headers for request in hub.cdn.requests)


@pytest.mark.parametrize(
    "response",
    [
        ScriptedResponse(403),
        ScriptedResponse(503),
        ScriptedResponse(200, b"Please log in."),
        ScriptedResponse(206, DATA[:100], {"Content-Range": "bytes 0-99/1000", "ETag": etag(DATA)}),
        broken(truncate_at=5),
        lambda request, default: ranged(request, b"Please log in." * 100, {}),
        ScriptedResponse(302, headers={"Location": "app://log-in"}),
    ],
)
def test_a_target_that_fails_is_replaced(hub, response):
    hub.cdn.script = [None] * 5 + [response]
    assert read_in_tenths(hub) == DATA
    assert len(hub.requests) == 2


def test_a_target_that_fails_is_forgotten_even_if_no_other_is_given(hub):
    def take_over(tenth):
        if tenth == 5:
            hub.cdn.rule = broken(truncate_at=0)
            hub.rule = lambda request, default: ranged(request, DATA, {"ETag": etag(DATA)})

    assert read_in_tenths(hub, take_over) == DATA
    assert len(hub.cdn.requests) == 6


def test_a_target_is_replaced_before_it_expires(hub, monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(addresses, "time", clock)
    assert read_in_tenths(hub, lambda tenth: setattr(clock, "now", 510 * tenth)) == DATA
    assert (len(hub.requests), len(hub.cdn.requests)) == (2, 10)


def test_a_host_that_signs_the_range_is_asked_without_one(hub):
    async def work(storage):
        for name in ("f.bin", "other", "small"):
            source = await open_url(storage, hub.web_url(name))
            assert [await read(source, at, 1) for at in range(5)] == [hub.get(name)[at : at + 1] for at in range(5)]
            assert source.is_ranged

    hub.commit({"other": DATA[::-1], "small": b"served by the Hub itself"})
    hub.cdn.signs_ranges = True
    with_storage(work)
    assert [request.path.rpartition("/")[2] for request in hub.resolves] == ["f.bin", "f.bin", "other", "small"]


def test_a_moved_link_is_seen_by_a_new_read_and_never_mixed_into_an_old_one(hub):
    async def work(storage):
        source = await open_url(storage, hub.web_url("f.bin"))
        await read(source, 0, 1)
        hub.put("f.bin", DATA[::-1])
        assert await storage.read_bytes(hub.web_url("f.bin")) == DATA[::-1]
        assert await read(source, 0, 1000) == DATA
        hub.cdn.valid.clear()
        with pytest.raises(SourceChangedError):
            await read(source, 1, 1)

    with_storage(work)


def test_a_rate_limit_is_waited_out_beyond_retry_seconds(hub, monkeypatch, caplog):
    monkeypatch.setattr(transport, "QUOTA_MARGIN_SECONDS", 0.01)
    hub.script = [quota_spent(), quota_spent()]
    assert read_in_tenths(hub, retry_seconds=0) == DATA
    assert "rate limit is used up" in caplog.text


def test_a_rate_limit_does_not_hide_an_outage(hub, monkeypatch):
    monkeypatch.setattr(transport, "QUOTA_MARGIN_SECONDS", 0.001)
    hub.script = [*itertools.chain(*[(ScriptedResponse(500), quota_spent())] * 100)]
    with pytest.raises(StorageError, match="gave up"):
        read_in_tenths(hub, retry_seconds=0.05, backoff_seconds=0.002)


def test_retry_after_outranks_a_shorter_rate_limit(hub, monkeypatch):
    async def note(self, name, cause, seconds):
        waits.append(seconds)

    waits = []
    monkeypatch.setattr(retry.Retrier, "_wait_for_quota", note)
    hub.script = [ScriptedResponse(429, headers={"RateLimit": '"a";r=0;t=1', "Retry-After": "60"})]
    assert read_in_tenths(hub) == DATA
    assert waits == [60 + transport.QUOTA_MARGIN_SECONDS]
