"""A Hugging Face Hub and its CDN, on two ports. integration/test_hub.py shows that the official client accepts them."""

import base64
import contextlib
import hashlib
import itertools
import json
import math
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import parse_qs, quote, unquote, urlencode

from aiorecords.storage.stores import hub_tree
from tests.support.scripted import ScriptedResponse, ScriptedServer, ranged

TOKEN = "hf_the-secret-token"
SIGNATURE = "secret-signature"

_API = re.compile(r"/api/(\w+/[^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)(?:/(.*))?)?)?")
_DOWNLOAD = re.compile(r"/((?:datasets/|spaces/|kernels/)?[^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")
_CACHED = re.compile(r"/api/resolve-cache/(\w+/[^/]+/[^/]+)()/([^/]+)/(.+)")
_BUCKET = re.compile(r"/(?:api/)?buckets/([^/]+/[^/]+)(?:/(tree|resolve)/?(.*))?")


def hub_error(status, code=None, message="No."):
    return ScriptedResponse(status, b"{}", {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}))


def quota_spent(seconds=0):
    return ScriptedResponse(429, headers={"RateLimit": f'"api";r=0;t={seconds}'})


def _json(document, headers=None):
    return ScriptedResponse(200, json.dumps(document).encode(), {"Content-Type": "application/json", **(headers or {})})


def _blob_id(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)  # The files of each.
    refs: dict = field(default_factory=dict)
    is_private: bool = False
    is_gated: bool = False


class ScriptedCdn(ScriptedServer):
    """Serves an address while its signature is in `valid` and has not expired, and only to GET."""

    lifetime_seconds = 3600
    signs_ranges = False  # An address that was asked for with a range serves no other.

    def __init__(self):
        super().__init__()
        self.valid = set()
        self._serials = itertools.count()

    def sign(self, data, span):
        name, signature = hashlib.sha256(data).hexdigest(), f"{SIGNATURE}%2B{next(self._serials)}"
        self.files[name] = data
        self.valid.add(unquote(signature))
        only = f"&only={quote(span)}" if span and self.signs_ranges else ""
        return f"{self.url(name)}?Expires={int(time.time()) + self.lifetime_seconds}&Signature={signature}{only}"

    def respond(self, request):
        query = request.query
        if request.method != "GET" or query["Signature"] not in self.valid or time.time() > int(query["Expires"]):
            return ScriptedResponse(403, f"<Error>{request.target}</Error>".encode())
        if query.get("only") not in (None, request.headers["Range"]):
            return ScriptedResponse(403, b"Auth failed: invalid range")
        return super().respond(request)


class ScriptedHub(ScriptedServer):
    """Starts with `files` in datasets/org/data. Those of `large_bytes` or more are kept on `cdn`, as with Git LFS."""

    page_size = 1000
    large_bytes = 100
    window_seconds = 1
    last_modified = "2020-01-01T00:00:00.000Z"

    def __init__(self, files=None):
        super().__init__()
        self.cdn = ScriptedCdn()
        self.repositories = {}
        self.renamed = {}
        self.buckets = {}
        self.tokens = {TOKEN}
        self.limits = {"api": math.inf, "resolvers": math.inf}  # Requests in a window.
        self._window, self._used = -math.inf, Counter()
        self._serials = itertools.count()
        self._state = threading.RLock()
        self.commit(files or {})

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.cdn)
            super().__enter__()
            stack.pop_all()
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        self.cdn.__exit__(*error)

    @property
    def options(self):
        return self.storage_options()

    @property
    def repository(self):
        return self.repositories["datasets/org/data"]

    @property
    def api_calls(self):
        return [request for request in self.requests if "/resolve" not in request.target]

    @property
    def resolves(self):
        return [request for request in self.requests if "/resolve/" in request.target]

    def web_url(self, name):
        return f"{self.endpoint}/datasets/org/data/resolve/main/{name}"

    def commit(self, changes, ref="main", repository="datasets/org/data"):
        """Add or replace files, remove those given as None, and return the commit."""
        with self._state:
            held = self.repositories.setdefault(repository, Repository())
            files = {**held.commits.get(held.refs.get(ref), {}), **changes}
            commit = held.refs[ref] = hashlib.sha1(b"%d" % next(self._serials)).hexdigest()
            held.commits[commit] = {name: data for name, data in files.items() if data is not None}
            return commit

    def stand_in(self, monkeypatch):
        """Be the Hub for the rest of a test."""
        monkeypatch.setattr(hub_tree, "_last_read", {})
        for name, value in self.environment().items():
            monkeypatch.setenv(name, value)

    # What an integration test's Store asks of a server.

    def url(self, name, port=None):
        return f"hf://datasets/org/data/{name}"

    def storage_options(self, port=None):
        return {"hf": {"endpoint": self.environment(port)["HF_ENDPOINT"]}}

    def environment(self, port=None):
        return {"HF_ENDPOINT": f"http://127.0.0.1:{port or self.port}", "HF_HUB_OFFLINE": "0"}

    def put(self, name, data):
        self.commit({name: data})

    def delete(self, name):
        self.commit({name: None})

    def get(self, name):
        return self.repository.commits[self.repository.refs["main"]][name]

    def keys(self, folder):
        return [name for name in self.repository.commits[self.repository.refs["main"]] if name.startswith(folder)]

    def respond(self, request):
        quota = "resolvers" if "/resolve" in request.target else "api"
        with self._state:
            if time.monotonic() >= self._window + self.window_seconds:
                self._window, self._used = time.monotonic(), Counter()
            self._used[quota] += 1
            left = self.limits[quota] - self._used[quota]
            seconds = max(0, int(self._window + self.window_seconds - time.monotonic()))
            response = hub_error(429) if left < 0 else self._route(request)
        response.headers["RateLimit"] = f'"{quota}";r={max(0, min(left, 9999))};t={seconds}'
        response.headers["Date"] = formatdate(usegmt=True)
        return response

    def _route(self, request):
        target, token = request.target.partition("?")[0], request.headers.get("Authorization")
        if token is not None and token.removeprefix("Bearer ") not in self.tokens:
            return hub_error(401, message="Invalid credentials in Authorization header")
        if match := _BUCKET.fullmatch(target):
            return self._bucket(request, self.buckets[match[1]], match[2], unquote(match[3] or ""))
        if not (match := _CACHED.fullmatch(target) or _DOWNLOAD.fullmatch(target) or _API.fullmatch(target)):
            return hub_error(404)
        name, action, revision, path = match[1], match[2], unquote(match[3] or "main"), unquote(match[4] or "")
        if name in self.renamed:
            return ScriptedResponse(307, headers={"Location": request.target.replace(name, self.renamed[name], 1)})
        name = name if name.count("/") == 2 else f"models/{name}"
        held = self.repositories.get(name)
        if held is None or (held.is_private and not token):
            return hub_error(404, "RepoNotFound") if token else hub_error(401, message="Invalid username or password.")
        commit = held.refs.get(revision, revision)
        if commit not in held.commits:
            return hub_error(404, "RevisionNotFound")
        files = held.commits[commit]
        match action:
            case "commits":
                about = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "title": "", "message": ""}
                return _json([about | {"id": commit}])
            case None | "revision":
                return _json({"id": name.partition("/")[2], "sha": commit, "lastModified": self.last_modified})
            case "tree":
                return self._tree(request, files, path)
            case "paths-info":
                paths = parse_qs(request.body.decode())["paths"]
                known = [path for path in paths if any(f"{name}/".startswith(f"{path}/") for name in files)]
                return _json([self._entry(path, files.get(path)) for path in known])
            case "preupload":
                added = json.loads(request.body)["files"]
                return _json({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in added]})
            case "commit":
                return self._accept_commit(request, name, revision) if token else hub_error(401)
        if held.is_gated and not token:
            return hub_error(401, "GatedRepo")
        if path not in files:
            return hub_error(404, "EntryNotFound")
        return (
            self._download(request, name, commit, path, files[path])
            if action
            else self._cached(request, commit, files[path])
        )

    def _entry(self, path, data):
        if data is None:
            return {"type": "directory", "oid": _blob_id(path.encode()), "size": 0, "path": path}
        entry = {"type": "file", "oid": _blob_id(data), "size": len(data), "path": path}
        if len(data) >= self.large_bytes:
            digest = hashlib.sha256(data).hexdigest()
            pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(data)}\n".encode()
            entry |= {"oid": _blob_id(pointer), "lfs": {"oid": digest, "size": len(data), "pointerSize": len(pointer)}}
        return entry

    def _tree(self, request, files, folder):
        prefix, is_recursive = folder and folder + "/", request.query.get("recursive", "").lower() == "true"
        paths = set()
        for name in files:
            parts = name[len(prefix) :].split("/") if name.startswith(prefix) else []
            paths.update(
                prefix + "/".join(parts[: depth + 1]) for depth in range(len(parts[: None if is_recursive else 1]))
            )
        if folder and not paths:
            return hub_error(404, "EntryNotFound")
        start, headers = int(request.query.get("cursor", 0)), {}
        stop = start + self.page_size
        if stop < len(paths):
            query = urlencode(request.query | {"cursor": stop})
            headers["Link"] = (
                f'<http://{request.headers["Host"]}{request.target.partition("?")[0]}?{query}>; rel="next"'
            )
        page = sorted(paths, key=lambda path: _blob_id(path.encode()))[start:stop]  # No order is promised.
        return _json([self._entry(path, files.get(path)) for path in page], headers)

    def _download(self, request, name, commit, path, data):
        entry = self._entry(path, data)
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{entry.get("lfs", entry)["oid"]}"'}
        if "lfs" in entry:
            return ScriptedResponse(
                302,
                headers=headers
                | {"X-Linked-Size": len(data), "Location": self.cdn.sign(data, request.headers["Range"])},
            )
        headers |= {
            "X-Linked-Size": len(data),
            "Location": f"/api/resolve-cache/{name}/{commit}/{quote(path, safe='')}",
        }
        return ScriptedResponse(307, b"Redirecting", headers)

    def _cached(self, request, commit, data):
        return ranged(request, data, {"X-Repo-Commit": commit, "ETag": f'"{_blob_id(data)}"'})

    def _accept_commit(self, request, name, ref):
        operations = [json.loads(line) for line in request.body.splitlines()][1:]
        changes = {
            operation["value"]["path"]: base64.b64decode(operation["value"]["content"])
            if operation["key"] == "file"
            else None
            for operation in operations
        }
        commit = self.commit(changes, ref, name)
        return _json({"commitOid": commit, "commitUrl": f"{self.endpoint}/{name}/commit/{commit}"})

    def _bucket(self, request, files, action, path):
        if action == "resolve":
            return ranged(request, files[path], {})
        if action == "tree":
            entries = [(name, data) for name, data in files.items() if name.startswith(path)]
            return _json([self._entry(*entry) | {"xetHash": "0", "mtime": "2026-01-01T00:00:00Z"} for entry in entries])
        return _json({"id": "", "private": False, "createdAt": "2026-01-01T00:00:00Z", "size": 0, "totalFiles": 0})
