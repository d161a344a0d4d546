"""The official client accepts the scripted Hub and sees what we see, and what we leave to fsspec still works."""

import io
import json
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi, HfFileSystem, constants, errors, hf_hub_download
from huggingface_hub.utils import parse_hf_uri, parse_ratelimit_headers

import aiorecords as ar
from aiorecords.storage.names.hub_urls import parse_hub_url
from aiorecords.storage.stores.fsspec_store import FsspecStore
from tests.support.scripted_hub import TOKEN, ScriptedHub
from tests.support.storage import random_bytes, with_storage

ROOT = "hf://datasets/org/data"
FILES = {
    name: random_bytes(size, seed)
    for seed, (name, size) in enumerate(
        [("small.txt", 9), ("empty", 0), ("d/large.bin", 300_000), ("d/a b#c%2F?.bin", 500), ("d/e/é+&.txt", 50)]
    )
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ScriptedHub(FILES) as server:
        server.page_size = 2
        server.stand_in(monkeypatch)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        # The official client read the variables when it was imported.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server


def test_the_official_client_lists_and_downloads(hub, tmp_path):
    hub.repository.is_private, where = True, {"repo_type": "dataset", "token": TOKEN}
    assert (
        HfApi().dataset_info("org/data", revision="main", expand=["sha", "lastModified"], token=TOKEN).sha
        in hub.repository.commits
    )
    assert sorted(HfApi().list_repo_files("org/data", **where)) == sorted(FILES)
    for name, data in FILES.items():
        with open(hf_hub_download("org/data", name, cache_dir=tmp_path, **where), "rb") as file:
            assert file.read() == data
    system = HfFileSystem(token=TOKEN, skip_instance_cache=True)
    assert system.cat_file("datasets/org/data/d/large.bin", 1000, 2000) == FILES["d/large.bin"][1000:2000]
    assert hub.cdn.requests and not any("Authorization" in request.headers for request in hub.cdn.requests)


def test_the_official_client_understands_the_refusals(hub, tmp_path):
    def download(repository="org/data", name="small.txt", **options):
        hf_hub_download(repository, name, repo_type="dataset", cache_dir=tmp_path, **options)

    with pytest.raises(errors.RepositoryNotFoundError):
        download("org/none", token=TOKEN)
    with pytest.raises(errors.RevisionNotFoundError):
        download(revision="none")
    with pytest.raises(errors.EntryNotFoundError):
        download(name="none")
    hub.repository.is_gated = True
    with pytest.raises(errors.GatedRepoError):
        download()
    hub.limits["api"] = 0
    with pytest.raises(errors.HfHubHTTPError, match="reached your 'api' rate limit") as caught:
        HfApi().dataset_info("org/data")
    assert parse_ratelimit_headers(caught.value.response.headers).remaining == 0


@pytest.mark.parametrize("kind", ["", "models/", "datasets/", "spaces/", "kernels/"])
@pytest.mark.parametrize("revision", ["", "@v1.0", "@a%2Fb", "@a@b", "@refs/pr/3", "@refs/convert/duckdb.v1", "@refs"])
def test_a_url_means_what_it_does_to_the_official_client(kind, revision):
    for path in ("", "/", "/a/b@c/", "/a b#c%2F?", "/pr/x"):
        url = f"hf://{kind}o-1/n_2.x{revision}{path}"
        theirs, ours = parse_hf_uri(url), parse_hub_url(url)
        assert (*ours.revision, ours.path) == (
            f"{theirs.type}s",
            theirs.id,
            theirs.revision or "main",
            theirs.path_in_repo,
        )


@pytest.mark.parametrize("options", [{}, {"expand_info": True, "block_size": 1 << 20, "revision": "other"}])
def test_names_versions_and_bytes_are_those_that_fsspec_gives(hub, monkeypatch, options):
    async def work(storage):
        patterns = [ROOT, f"{ROOT}@refs/pr/1/*/*", f"{ROOT}/d/*.bin", f"{ROOT}/**/*.txt", f"{ROOT}/small.txt"]
        files = list(await storage.expand(patterns, pins=False))
        folders = await storage.glob(f"{ROOT}/**"), await storage.listdir(f"{ROOT}/d"), await storage.stat(f"{ROOT}/d")
        return files, folders, [(await storage.stat(info.url), await storage.read_bytes(info.url)) for info in files]

    hub.commit({"d/proposed": b"new"}, "refs/pr/1")
    hub.commit({"small.txt": b"other"}, "other")
    ours = with_storage(work, hf=options)
    monkeypatch.setitem(ar.storage.client._REMOTE_STORES, "hf", FsspecStore)
    assert len(ours[0]) == 11
    assert ours == with_storage(work, hf=options)


def test_files_are_written_copied_moved_and_removed_through_fsspec(hub, tmp_path):
    async def work(storage):
        assert not await storage.exists(f"{ROOT}/new/a")
        await storage.write_bytes(f"{ROOT}/new/a", b"written")
        assert await storage.read_bytes(f"{ROOT}/new/a") == b"written"
        await storage.copy(f"{ROOT}/new/a", f"{ROOT}/new/b")
        await storage.rename(f"{ROOT}/small.txt", f"{ROOT}/new/c")
        await storage.rename(f"{ROOT}/empty", tmp_path / "empty")
        await storage.remove(f"{ROOT}/d", recursive=True)

    with_storage(work, hf={"token": TOKEN})
    expected = {"new/a": b"written", "new/b": b"written", "new/c": FILES["small.txt"]}
    assert {name: hub.get(name) for name in hub.keys("")} == expected


def test_a_file_that_changes_while_it_is_moved_away_is_kept(hub, tmp_path):
    hub.cdn.rule = lambda request, default: hub.put("d/large.bin", b"newer")
    with pytest.raises(ar.SourceChangedError, match="not removed"):
        ar.fs.rename(f"{ROOT}/d/large.bin", tmp_path / "moved", storage_options={"token": TOKEN})
    assert hub.get("d/large.bin") == b"newer"


def test_a_bucket_is_read_through_fsspec(hub):
    hub.buckets["org/bucket"] = {"a.txt": b"1\n2\n", "b.txt": b"3\n"}
    assert list(ar.read_text("hf://buckets/org/bucket/*.txt")) == ["1", "2", "3"]


def test_a_job_that_needs_several_windows_of_the_quota_gets_every_record(hub, caplog):
    lines = [f"{number:0200}" for number in range(24)]
    hub.commit({f"t/{number:02}.txt": line.encode() for number, line in enumerate(lines)})
    hub.page_size, hub.window_seconds, hub.limits = 1000, 2, {"api": 3, "resolvers": 10}
    started = time.monotonic()
    dataset = ar.read_text(f"{ROOT}/t/{{00..23}}.txt", storage_options={"stall_seconds": 1})
    assert list(dataset) == lines
    assert 1 <= caplog.text.count("rate limit is used up") <= (time.monotonic() - started) / hub.window_seconds + 1
    assert len(hub.api_calls) == 2


def test_a_long_read_outlives_its_addresses_and_is_not_charged_for_each_range(hub):
    data = random_bytes(64 << 20)
    hub.put("long.bin", data)
    hub.cdn.script = [None] * 5 + [lambda request, default: hub.cdn.valid.clear()]
    assert ar.fs.read_bytes(f"{ROOT}/long.bin") == data
    assert len(hub.resolves) == 2 and len(hub.cdn.requests) > 16


@pytest.mark.parametrize("through", ["hf", "https"])
@pytest.mark.parametrize("kind", ["parquet", "streamed parquet", "jsonl"])
def test_a_reader_asks_the_hub_once_for_each_file_in_any_number_of_ranges_and_epochs(hub, kind, through):
    rows = [{"id": number, "unused": "", "text": random_bytes(12_000, number).hex()} for number in range(600)]
    data = io.BytesIO()
    if kind == "jsonl":
        data.write("\n".join(map(json.dumps, rows)).encode())
    else:
        pq.write_table(pa.Table.from_pylist(rows), data, row_group_size=100 if kind == "parquet" else None)
    hub.commit({f"t/{number}.data": data.getvalue() for number in range(2)})
    paths = f"{ROOT}/t/*" if through == "hf" else hub.web_url("t/{0..1}.data")
    dataset = (ar.read_jsonl if kind == "jsonl" else ar.read_parquet)(paths, columns=["id", "text"]).repeat(2)
    with dataset.iterator(memory_bytes=8 << 20 if kind == "streamed parquet" else None) as found:
        assert [(row["id"], row["text"]) for row in found] == [(row["id"], row["text"]) for row in rows] * 4
    assert len(hub.cdn.requests) >= 12
    # A plain URL is not pinned, so each epoch asks for the file's version.
    assert (len(hub.api_calls), len(hub.resolves)) == ((2, 2) if through == "hf" else (0, 4))
