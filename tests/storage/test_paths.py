import pickle
from pathlib import Path

import pytest

from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.storage.names.paths import check_paths, redact
from aiorecords.storage.options import check_options, options_for


def test_paths_become_absolute_and_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = iter(["b", Path("a"), "./c/", "S3://bucket/a?b#c", "file:///x%20y", "local:///z", "memory://m"])
    expected = (f"{tmp_path}/b", f"{tmp_path}/a", f"{tmp_path}/c/", "s3://bucket/a?b#c", "/x y", "/z", "memory://m")
    assert check_paths(paths) == check_paths(expected) == expected
    assert check_paths({"/b", "/c", "/a"}) == ("/a", "/b", "/c")


@pytest.mark.parametrize(
    ("paths", "kind", "words"),
    [
        ([], ArgumentError, "empty"),
        ("", ArgumentError, "empty string"),
        (None, ArgumentTypeError, "NoneType"),
        (["a", 1], ArgumentTypeError, "int"),
        ({"a": 1}, ArgumentTypeError, "dict"),
        ("s4://bucket/a", ArgumentError, "unknown scheme 's4'"),
        ("htps://host/a?X-Amz-Signature=hunter2", ArgumentError, "unknown scheme 'htps'"),
        ("webhdfs://host/a/../../jmx", ArgumentError, "no '.' or '..'"),
        ("gs://bucket/..", ArgumentError, "no '.' or '..'"),
        (Path("gs://bucket/a"), ArgumentError, "as str"),
        ("s3://key:hunter2@bucket/a", ArgumentError, "bucket name"),
        ("gs://", ArgumentError, "bucket name"),
        ("http://me:hunter2/x@host/a", ArgumentError, "host and port"),
        ("simplecache::s3://bucket/a", ArgumentError, "Chained"),
        ("a\0b", ArgumentError, "NUL"),
    ],
)
def test_bad_paths_say_what_is_wrong(paths, kind, words):
    with pytest.raises(kind, match=words) as caught:
        check_paths(paths)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Signature={0}&X-Amz-Date={0}",
        "X-Goog-Signature={0}",
        "Expires={0}&Signature={0}",
        "sv=1&se={0}&sig={0}",
        "token={0}",
    ],
)
def test_every_signature_of_a_url_has_one_name(query):
    assert {redact(f"https://me:{n}@host/a.rec?{query.format(n)}") for n in (1, 2)} == {"https://host/a.rec"}


def test_different_files_keep_different_names_without_showing_their_queries():
    urls = ["https://h/get?id=hunter2", "https://h/get?id=2", "https://h/get?token=1", "https://h/get?token=2"]
    names = [redact(url) for url in [*urls, "s3://b/a?x", "s3://b/a?y", "abfs://one@h/a", "abfs://two@h/a"]]
    assert len(set(names)) == 8 and "hunter2" not in names[0]
    assert [redact(name) for name in names] == names
    assert redact("ftp://me:hunter2@h/a\x1b[2J") == "ftp://me@h/a\\x1b[2J"


def test_options_of_s3fs_are_understood_and_never_shown():
    options = check_options(
        {
            "client_kwargs": {"aws_access_key_id": "k", "aws_secret_access_key": "hunter2", "region_name": "eu-west-1"},
            "config_kwargs": {"s3": {"addressing_style": "path"}, "signature_version": "s3v4"},
            "endpoint_url": "http://flat/",
            "gcs": {"endpoint_url": "http://own", "token": {"private_key": "hunter2"}},
            "use_listings_cache": False,
            "memory": {"anything": 1},
        }
    )
    assert pickle.loads(pickle.dumps(options)) == check_options(options) == options
    assert "hunter2" not in f"{options} {options['gs']} {options['gs']['token']}"
    s3 = {"key": "k", "secret": "hunter2", "region": "eu-west-1", "addressing_style": "path"}
    assert options_for(options, "s3") == {**s3, "endpoint_url": "http://flat"}
    assert options_for(options, "gs")["endpoint_url"] == "http://own"
    assert options_for(options, "memory") == {"anything": 1}


@pytest.mark.parametrize(
    ("options", "owners"),
    [
        ({"key": "k", "secret": "s", "token": "t"}, ["s3"]),
        ({"key": "k", "secret": "s", "token": "anon"}, ["gs"]),
        ({"token": "key.json"}, ["gs"]),
    ],
)
def test_a_flat_token_goes_only_to_the_store_it_is_for(options, owners):
    assert [name for name in ("s3", "gs", "hdfs", "http") if "token" in options_for(options, name)] == owners


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"endpoint": "x"}, "Did you mean 'endpoint_url'"),
        ({"s3": {"project": "x"}}, "unknown key 'project'"),
        ({"client_kwargs": {"region_nmae": "x"}}, "unknown key 'region_nmae'"),
        ({"s3": {"retry_seconds": 1}}, "top of storage_options"),
        ({"anon": "false"}, "must be bool"),
        ({"key": "hunter2"}, "together"),
        ({"endpoint_url": "me:hunter2@host"}, "must look like"),
        ({"headers": {"A": "hunter2\r\nB: c"}}, "line breaks"),
        ({"region": "x.example/"}, "name of a region"),
        ({"stall_seconds": 0}, "above 0"),
        ({"retry_seconds": "5"}, "number of seconds"),
        ({"kerberos": True}, "Kerberos is not supported"),
        ("hunter2", "must be a dict"),
    ],
)
def test_bad_options_are_refused_without_showing_values(options, words):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=words) as caught:
        check_options(options)
    assert "hunter2" not in str(caught.value)
