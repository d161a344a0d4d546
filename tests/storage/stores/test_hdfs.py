import pytest

from aiorecords.errors import AccessError, ArgumentError, StorageError
from aiorecords.storage.stores.hadoop_config import find_namenodes, load_settings
from tests.support.scripted import ScriptedResponse, broken
from tests.support.scripted_stores import ScriptedHdfs, hdfs_error, json_response
from tests.support.storage import chained_messages, expand, fetch, random_bytes, store, with_storage

DATA = random_bytes(10_000)
HA = {
    "fs.defaultFS": "hdfs://prod",
    "dfs.nameservices": "prod, other",
    "dfs.ha.namenodes.prod": "a, b ,c",
    "dfs.namenode.http-address.prod.a": "one:1",
    "dfs.namenode.http-address.prod.b": "0.0.0.0:2",
    "dfs.namenode.rpc-address.prod.b": "two:8020",
    "dfs.namenode.rpc-address.prod.c": "three:8020",
    "dfs.namenode.http-address.other": "four:4",
}
PROD = ["http://one:1", "http://two:2", "http://three:9870"]


@pytest.fixture
def server():
    with ScriptedHdfs({"f.bin": DATA}) as server:
        yield server


def write_site(path, settings, extra=""):
    body = "".join(
        f"<property><name>{key}</name><value> {value} </value></property>" for key, value in settings.items()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<configuration xmlns:xi="http://www.w3.org/2001/XInclude">{body}{extra}</configuration>')


@pytest.mark.parametrize(
    ("url", "settings", "expected"),
    [
        ("hdfs://prod", HA, PROD),
        ("hdfs://", HA, PROD),
        ("webhdfs://prod", HA, PROD),
        ("hdfs://two:8020", HA, PROD),
        ("hdfs://other", HA, ["http://four:4"]),
        (
            "hdfs://nn:9000",
            {"fs.default.name": "hdfs://nn:9000", "dfs.namenode.http-address": "0.0.0.0:5"},
            ["http://nn:5"],
        ),
        (
            "hdfs://far:9000",
            {"fs.defaultFS": "hdfs://nn:9000", "dfs.namenode.http-address": "nn:5"},
            ["http://far:9870"],
        ),
        ("hdfs://nn", {"dfs.http.policy": "HTTPS_ONLY", "dfs.namenode.https-address": "nn:6"}, ["https://nn:6"]),
        ("hdfs://nn:8020", {}, ["http://nn:9870"]),
        ("hdfs://nn:50070", {}, ["http://nn:50070"]),
        ("swebhdfs://nn", {}, ["https://nn:9871"]),
    ],
)
def test_an_authority_leads_to_its_namenodes(url, settings, expected):
    assert find_namenodes(*url.split("://"), settings) == expected


def test_configuration_is_found_with_includes_and_variables(tmp_path, monkeypatch):
    folder = tmp_path / "etc/hadoop"
    write_site(
        folder / "core-site.xml", {"fs.defaultFS": "hdfs://${host}:${env.NO_SUCH:-1}"}, '<xi:include href="more.xml"/>'
    )
    write_site(folder / "more.xml", {"host": "nn"})
    monkeypatch.setenv("HADOOP_HOME", str(tmp_path))
    assert load_settings() == {"fs.defaultFS": "hdfs://nn:1"}
    (folder / "hdfs-site.xml").write_text("<configuration>")
    with pytest.raises(StorageError, match=r"hdfs-site\.xml"):
        load_settings()


def test_an_address_that_cannot_be_resolved_explains_the_two_ports(no_such_host):
    with pytest.raises(StorageError, match="HTTP port.*RPC port.*HADOOP_CONF_DIR"):
        with_storage(lambda storage: storage.stat("hdfs://nn.invalid:8020/f"))
    with pytest.raises(ArgumentError, match=r"fs\.defaultFS"):
        with_storage(lambda storage: storage.stat("hdfs:///f"))


@pytest.mark.parametrize(
    "refusal",
    [
        hdfs_error(403, "StandbyException"),
        hdfs_error(403, "SecurityException", "StandbyException"),
        ScriptedResponse(silent=True),
        ScriptedResponse(body=b"{}", stall_at=0),
    ],
    ids=["standby", "standby checking a token", "down", "frozen"],
)
def test_the_active_namenode_is_found_and_followed_when_it_changes(server, refusal, tmp_path, monkeypatch):
    async def work(storage):
        first.rule = refusal
        assert await storage.read_bytes("hdfs://prod/f.bin") == DATA
        first.requests.clear()
        assert await storage.read_bytes("hdfs://prod/f.bin") == DATA and not first.requests
        first.rule, server.rule = None, refusal
        assert await storage.read_bytes("hdfs://prod/f.bin") == DATA

    with ScriptedHdfs({"f.bin": DATA}) as first:
        ports = {f"dfs.namenode.http-address.prod.{n}": f"127.0.0.1:{s.port}" for n, s in (("a", first), ("b", server))}
        write_site(tmp_path / "hdfs-site.xml", {"dfs.ha.namenodes.prod": "a,b", **ports})
        monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
        with_storage(work, stall_seconds=0.3)


def test_errors_are_told_apart_by_exception_and_not_by_status(server):
    server.script = [hdfs_error(403, name) for name in ("RetriableException", "SafeModeException", "IOException")]
    assert fetch(server) == DATA
    server.script = [hdfs_error(403, "DSQuotaExceededException", "over quota")]
    with pytest.raises(StorageError, match="over quota"):
        fetch(server)


def test_the_user_or_the_token_is_sent_and_the_token_is_never_shown(server, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "from env")
    fetch(server, proxy_to="other")
    assert (server.requests[-1].query["user.name"], server.requests[-1].query["doas"]) == ("from env", "other")
    server.requests.clear()
    fetch(server, token="hunter2", user="ignored")
    assert all(
        request.target.count("delegation=hunter2") == 1 and "user" not in request.target for request in server.requests
    )
    assert server.requests[2].target.endswith("&datanode=%2F1")
    server.rule = hdfs_error(403, "InvalidToken", "hunter2 has expired")
    with pytest.raises(AccessError, match="has expired") as caught:
        fetch(server, token="hunter2")
    assert "hunter2" not in chained_messages(caught.value)


def test_an_old_server_is_listed_without_batches(server):
    assert [(info.url, info.size) for info in expand([server.url("f*")])] == [(server.url("f.bin"), 10_000)]


@pytest.mark.parametrize("request_number", range(5))
@pytest.mark.parametrize("fault", [broken(status=503), hdfs_error(403, "StandbyException")])
def test_a_write_survives_a_fault_at_any_step(server, request_number, fault):
    server.script = [None] * request_number + [
        lambda request, default: fault(request, default).replace(body=b"") if callable(fault) else fault
    ]
    store(server, DATA[::-1])
    assert server.files == {"f.bin": DATA[::-1]}
    assert all(not request.body for request in server.requests if "datanode" not in request.query)
    assert all(request.headers["X-XSRF-HEADER"] for request in server.requests if request.method == "PUT")


def test_a_gateway_that_will_not_replace_a_file_still_gets_it_written(server):
    server.honours_rename_options = False
    store(server, b"new")
    assert server.files == {"f.bin": b"new"}


@pytest.mark.parametrize("refusal", [json_response({"boolean": False}), hdfs_error(403, "AccessControlException")])
def test_a_rename_that_such_a_gateway_refuses_keeps_both_files(server, refusal):
    server.honours_rename_options, server.files["new"] = False, b"new"
    server.rule = lambda request, default: (
        refusal
        if request.query["op"] == "RENAME" and request.path.endswith("/new") and "f.bin" not in server.files
        else None
    )
    with pytest.raises(StorageError, match="new"):
        with_storage(lambda storage: storage.rename(server.url("new"), server.url("f.bin")))
    assert server.files == {"f.bin": DATA, "new": b"new"}


def test_a_refused_write_names_the_file_that_was_meant(server):
    server.rule = lambda request, default: (
        hdfs_error(403, "AccessControlException") if request.method == "PUT" else None
    )
    with pytest.raises(AccessError, match=r"/f\.bin: access was refused"):
        store(server, b"new")


def test_a_partial_file_is_never_renamed_and_is_removed(server):
    def rule(request, default):
        request.body = request.body[:100]

    server.rule = rule
    with pytest.raises(StorageError, match="stored 100 of 10000"):
        store(server, DATA[::-1])
    assert server.files == {"f.bin": DATA}
