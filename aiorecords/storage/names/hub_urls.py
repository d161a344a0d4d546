"""`hf://[TYPE/]OWNER/NAME[@REVISION][/PATH]`, as text."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_ROOT = re.compile(
    r"hf://(?:(datasets|models|spaces|kernels|buckets)/)?+([^/@]+/[^/@]+)"
    r"(?:@(refs/(?:pr/\d+|convert/[\w.-]+)|[^/]+))?(?=/|\Z)"
)
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class HubRevision(NamedTuple):
    kind: str
    """In the plural, as in "datasets"."""
    repository: str
    name: str
    """A branch, a tag or a commit."""


class HubPath(NamedTuple):
    revision: HubRevision
    root: str
    """The URL up to the path, as it was written."""
    path: str
    """Without a slash at either end."""


def root_chars(url: str) -> int:
    """How much of a URL or a pattern names a repository and its revision. 0 in any other store."""
    return match.end() if (match := _ROOT.match(url)) else 0


def parse_hub_url(url: str) -> HubPath | None:
    """None for a bucket, which has no revisions. A `ValueError` says what is wrong with the URL."""
    if url.startswith("hf://buckets/"):
        return None
    match = _ROOT.match(url)
    if not match or not _REPOSITORY.fullmatch(match[2]) or re.search(r"[*?\[]", match[3] or ""):
        raise ValueError("write hf://datasets/OWNER/NAME/PATH or hf://datasets/OWNER/NAME@REVISION/PATH")
    name, path = unquote(match[3] or "main"), url[match.end() + 1 :].rstrip("/")
    # A server would resolve these, and the request would mean something else.
    if name in (".", "..") or (path and not is_plain_path(path)):
        raise ValueError("a repository has no empty names, '.' or '..'. Give the full name")
    name = "refs/convert/parquet" if name == "~parquet" else name  # No branch can have a "~".
    return HubPath(HubRevision(match[1] or "models", match[2], name), match[0], path)


def is_plain_path(path: str) -> bool:
    return {"", ".", ".."}.isdisjoint(path.split("/"))
