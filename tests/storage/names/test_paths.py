from pathlib import Path

import pytest

from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.storage.names.paths import check_paths, redact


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
