"""Paths and URLs as text: which store one belongs to, and how to show it without its secrets. No I/O."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.storage.names.hub_urls import HubPath, parse_hub_url

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

FAMILIES = {
    "": "local",
    "file": "local",
    "local": "local",
    "http": "http",
    "https": "http",
    "s3": "s3",
    "s3a": "s3",
    "s3n": "s3",
    "gs": "gs",
    "gcs": "gs",
    "hdfs": "hdfs",
    "webhdfs": "hdfs",
    "swebhdfs": "hdfs",
    "hf": "hf",
}

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+._-]*)://")
_CHAINED = re.compile(r"\w+(://.*)?::\w+://")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLAIN_NAME = re.compile(r"[\w-][\w.=-]*", re.ASCII)
_EXTENSION = re.compile(r"\.[A-Za-z][^/.]*\Z")
_SIGNATURE = re.compile(
    r"x-(amz|goog|oss)-.*|awsaccesskeyid|googleaccessid|ossaccesskeyid|signature|expires|policy|key-pair-id"
    r"|access_token|auth|authorization|api_?key|jwt|delegation|temp_url_(sig|expires)"
)
_AZURE_SIGNATURE = re.compile(r"sig|s[eiprstv]|s(pr|rt|ip|dd|es)|sk(oid|tid|[tesv])")


def scheme_of(url: str) -> str:
    """The scheme in lower case, or "" for a local path."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def family_of(url: str) -> str:
    """The kind of store that serves `url`: a value of `FAMILIES`, or the name of an fsspec protocol."""
    scheme = scheme_of(url)
    return FAMILIES.get(scheme, scheme)


def split_url(url: str) -> tuple[str, str, str]:
    """Split into scheme, authority and the rest without its first slash. `?`, `#` and `%` are ordinary characters."""
    scheme, _, rest = url.partition("://")
    authority, _, key = rest.partition("/")
    return scheme, authority, key


def key_of(url: str) -> str:
    """The part of a path or URL that names a file within its store. It may hold wildcards."""
    family = family_of(url)
    if family == "local":
        return url.lstrip("/")
    _, authority, key = split_url(url)
    # In memory://a/b or zip://a.txt there is no host.
    return key if family in FAMILIES or "@" in authority or ":" in authority else url.partition("://")[2]


def as_folder(url: str) -> str:
    return url if url.endswith("/") else url + "/"


def has_extension(path: str) -> bool:
    return _EXTENSION.search(path) is not None


def is_fsspec_protocol(scheme: str) -> bool:
    import fsspec

    return scheme in fsspec.available_protocols() or scheme in fsspec.registry


def check_paths(paths: Paths) -> tuple[str, ...]:
    """Validate one path or several, and normalize each as `check_path` does."""
    if isinstance(paths, str | bytes | os.PathLike):
        return (check_path(paths),)
    if not isinstance(paths, Iterable) or isinstance(paths, Mapping):
        raise ArgumentTypeError(f"paths must be a path, a URL or a list of them, not {type(paths).__name__}.")
    checked = list(each_checked(paths))
    if not checked:
        raise ArgumentError("The list of paths is empty. Give at least one path, URL or pattern.")
    # A set iterates in another order in each process.
    return tuple(sorted(checked) if isinstance(paths, Set) else checked)


def each_checked(paths: Iterable[object]) -> Iterator[str]:
    """As `check_path` on each. A plain name in the same folder as the last needs none of its checks."""
    folder = ""
    for path in paths:
        if folder and type(path) is str and path.startswith(folder) and _PLAIN_NAME.fullmatch(path, len(folder)):
            yield path
            continue
        yield (checked := check_path(path))
        folder = checked[: checked.rfind("/") + 1]
        folder = folder if checked == path and not folder.endswith("//") else ""


def check_path(path: object) -> str:
    """Return a URL with its scheme in lower case, or an absolute local path, which a later chdir cannot move."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"A path must be a str or an os.PathLike, not {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text:
        raise ArgumentError("A path is the empty string. Use '.' for the current folder.")
    if "\0" in text:
        raise ArgumentError("A path holds a NUL character.")
    if _CHAINED.match(text) and family_of(text) != "http":
        raise ArgumentError("Chained URLs (a::b://...) are not supported. To keep local copies, pass cache_dir.")
    scheme = scheme_of(text)
    if scheme in ("file", "local"):
        return _absolute(unquote(re.sub(r"^localhost(?=/)", "", text.partition("://")[2]), errors="surrogateescape"))
    if not scheme:
        if (start := text.partition(":/")[0]) != text and start in FAMILIES:
            raise ArgumentError(f"A path starts with '{start}:/', not '{start}://'. Pass URLs as str, not as Path.")
        return _absolute(text)
    url = scheme + text[len(scheme) :]
    _check_url(url, scheme)
    return url


def _absolute(path: str) -> str:
    if path.startswith("/") and "//" not in path and "/." not in path:
        return path
    # Not abspath: dropping "link/.." as text could name another file.
    absolute = str(Path(os.path.expanduser(path)).absolute())
    return as_folder(absolute) if path.endswith("/") else absolute


def _check_url(url: str, scheme: str) -> None:
    family, authority = FAMILIES.get(scheme), split_url(url)[1]
    if family is None and not is_fsspec_protocol(scheme):
        # Not shown: it may be a signed URL with a typo.
        raise ArgumentError(
            f"A URL has the unknown scheme '{scheme}'. Use a local path, http(s)://, s3://, gs://, hdfs://, "
            "webhdfs://, hf:// or the protocol of an installed fsspec package."
        )
    if not url.isascii() and re.search(r"[\ud800-\udfff]", url):
        raise ArgumentError(f"{redact(url)}: a URL must be valid Unicode.")
    if family in ("s3", "gs") and not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]*", authority):
        raise ArgumentError(
            f"{scheme}:// must be followed by a bucket name: letters, digits, '.', '-' and '_', with no pattern. "
            "Credentials and endpoints go in storage_options."
        )
    # A server would resolve these, and the request would mean something else. GCS gets its slashes encoded.
    names = key_of(url).split("/") if family == "hdfs" else [key_of(url)] if family == "gs" else []
    if "." in names or ".." in names:
        raise ArgumentError(f"{redact(url)}: this store has no '.' or '..'. Give the full name.")
    if family in ("http", "hdfs") and (authority or scheme != "hdfs") and not has_valid_host(url):
        # Not shown: a password with a slash in it looks like this, and could not be told from the path.
        raise ArgumentError(f"A URL that starts with {scheme}:// has no valid host and port.")
    if family == "hf" and "{" not in url:
        check_hub_url(url)


def check_hub_url(url: str) -> HubPath | None:
    """The parts of an hf:// URL, or None if it is a bucket's."""
    try:
        return parse_hub_url(url)
    except ValueError as error:
        raise ArgumentError(f"{redact(url)}: {error}.") from None


def has_valid_host(url: str) -> bool:
    try:
        return urlsplit(url).port != 0 and bool(urlsplit(url).hostname)
    except ValueError:
        return False


def redact(url: str) -> str:
    """`url` without secrets: the same for every signature of one URL, and different for different files."""
    family = family_of(url)
    if family == "http":
        url, _, query = url.partition("#")[0].partition("?")
        url += _query_digest(query, names_a_file=has_extension(split_url(url)[2])) if query else ""
    if family != "local" and "@" in url:
        scheme, authority, key = split_url(url)
        user, _, host = authority.rpartition("@")
        if user:
            # Outside HTTP a bare name is no secret, and may say which container is meant.
            url = f"{scheme}://{'' if family == 'http' else user.partition(':')[0] + '@'}{host}/{key}"
    return printable(url)


def describe_paths(paths: tuple[str, ...]) -> str:
    return repr(redact(paths[0])) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def printable(text: str) -> str:
    """`text` with control characters escaped, so that it cannot control a terminal or forge a log line."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _query_digest(query: str, *, names_a_file: bool) -> str:
    """Drop known signature fields, and hash the rest of `query`, which may be secret or may select the file."""
    if re.fullmatch(r"<[0-9a-f]{16}>", query):
        return "?" + query
    fields = [(field.partition("=")[0].lower(), field) for field in query.split("&") if field]
    is_azure = any(name == "sig" for name, _ in fields)
    kept = [
        field
        for name, field in fields
        if not _SIGNATURE.fullmatch(name)
        and not (is_azure and _AZURE_SIGNATURE.fullmatch(name))
        and not (names_a_file and name == "token")
    ]
    return f"?<{hashlib.sha256('&'.join(kept).encode(errors='replace')).hexdigest()[:16]}>" if kept else ""
