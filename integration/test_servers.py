"""The test servers and the proxy do what the other tests rely on."""

import gzip
import http.client
import random
import time

import pytest

from integration.servers.process import HOST, request
from integration.servers.proxy import FAULTS

DATA = random.Random(0).randbytes(3_000_000)
NAME = "a folder/naïve + 100% #1"


def download(store, name):
    key = f"{store.folder}/{name}"
    if store.kind != "hdfs":
        return request("GET", *store.server.plain_urls([key], store.port)).body
    url = f"http://{HOST}:{store.port}/webhdfs/v1/{key}?op=OPEN&user.name={store.server.user}"
    return request("GET", request("GET", url, expect=(307,)).headers["Location"]).body


def test_a_store_starts_empty_and_keeps_what_is_put(store):
    assert store.names() == []
    store.put(NAME, DATA)
    assert store.names() == [NAME]
    assert store.get(NAME) == DATA
    store.delete(NAME)
    assert store.names() == []


def test_the_file_server_honours_ranges_and_versions(new_store):
    store = new_store("http")
    url = store.put(NAME, DATA)
    response = request("GET", url, headers={"Range": "bytes=5-9"}, expect=(206,))
    assert (response.body, response.headers["Content-Range"]) == (DATA[5:10], f"bytes 5-9/{len(DATA)}")
    store.put(NAME, DATA[::-1])
    request("GET", url, headers={"If-Match": response.headers["ETag"]}, expect=(412,))


@pytest.mark.parametrize("store", ["http", "s3", "gs", "hdfs"], indirect=True)
def test_the_proxy_carries_delays_and_throttles_every_request(store, fault_proxy):
    store.put("data", DATA)
    proxy = fault_proxy(store, delay_seconds=0.05, bytes_per_second=30e6)
    started = time.monotonic()
    assert download(store.through(proxy), "data") == DATA
    assert time.monotonic() - started >= 0.15
    assert proxy.requests == (2 if store.kind == "hdfs" else 1)


@pytest.mark.parametrize("fault", FAULTS)
def test_every_counted_fault_breaks_a_download(new_store, fault_proxy, fault):
    store = new_store("http")
    store.put("data", DATA)
    proxy = fault_proxy(store, fault_rate=1, faults=[fault], stall_seconds=0.05)
    with pytest.raises((OSError, http.client.IncompleteRead)):
        download(store.through(proxy), "data")
    assert proxy.counts == {fault: 1}


def test_fashion_mnist_has_its_ten_thousand_test_labels(fashion_mnist):
    assert len(gzip.decompress((fashion_mnist / "t10k-labels-idx1-ubyte.gz").read_bytes())) == 8 + 10_000
