"""Finding a prepared folder, and reading its metadata as its shards will be read: with their credentials and cache."""

import contextlib
import re
from dataclasses import dataclass, replace
from urllib.parse import quote

from aiorecords.engine import Scope
from aiorecords.errors import NotFoundError, ParseError
from aiorecords.formats.tfds.dataset_info import DatasetInfo, parse_dataset_info
from aiorecords.formats.tfds.features import FeatureTree, parse_features
from aiorecords.formats.tfds.messages import field_at, located, parse_message
from aiorecords.ops.reading.access import Access
from aiorecords.storage.cache.source import NotCachedError
from aiorecords.storage.files.whole import read_whole
from aiorecords.storage.names.paths import as_folder, check_path, family_of, redact
from aiorecords.storage.source import FileInfo
from aiorecords.storage.tasks import map_ordered

INFO_FILE, FEATURES_FILE = "dataset_info.json", "features.json"
MAX_METADATA_BYTES = 64 << 20

_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_VERSION_GLOB = "[0-9]*.[0-9]*.[0-9]*"


@dataclass(frozen=True, repr=False)
class PreparedFolder:
    url: str
    info: DatasetInfo
    features: FeatureTree


def file_in(folder: str, name: str) -> str:
    """The path or URL of the file `name`, which is taken literally."""
    if family_of(folder) != "http":
        return check_path(as_folder(folder) + name)
    path, mark, query = folder.partition("#")[0].partition("?")
    return as_folder(path) + quote(name, safe="/,=+") + mark + query


async def read_metadata(scope: Scope, access: Access, url: str) -> bytes:
    name = redact(url)
    data = await read_whole(access.open(scope, FileInfo(url, name)), MAX_METADATA_BYTES + 1)
    if len(data) > MAX_METADATA_BYTES:
        raise ParseError(
            f"{name}: it is longer than the {MAX_METADATA_BYTES >> 20} MiB that metadata may be.", url=name
        )
    return data


async def load_folder(scope: Scope, access: Access, url: str) -> PreparedFolder:
    """The prepared folder at `url`, or else its highest version."""
    info, features = await _read_both(scope, access, url)
    if isinstance(info, Exception):
        url = await _highest_version(scope, access, url, info)
        info, features = await _read_both(scope, access, url)
    if isinstance(info, Exception):
        raise info
    return await scope.work(_parsed, url, info, features)


async def _read_both(scope: Scope, access: Access, folder: str) -> list[bytes | Exception]:
    """In one round trip. A file that is missing gives its error."""

    async def read(name: str) -> bytes | Exception:
        try:
            return await read_metadata(scope, access, file_in(folder, name))
        except (NotFoundError, NotCachedError) as error:
            return error

    return await map_ordered(read, [INFO_FILE, FEATURES_FILE])


def _parsed(url: str, info_text: bytes, features_text: bytes | Exception) -> PreparedFolder:
    with located(redact(file_in(url, INFO_FILE))):
        info = parse_dataset_info(message := parse_message(info_text))
        if isinstance(features_text, Exception) and (features := field_at(message, "features", dict[str, object]())):
            return PreparedFolder(url, info, parse_features(features))
    if isinstance(features_text, NotFoundError):
        raise NotFoundError(
            f"{redact(url)} has no {FEATURES_FILE}, which TFDS has written since version 4.0. Prepare the data again, "
            "or read the shards with read_tfrecord and parse_example."
        )
    if isinstance(features_text, Exception):
        raise features_text
    with located(redact(file_in(url, FEATURES_FILE))):
        return PreparedFolder(url, info, parse_features(parse_message(features_text)))


async def _highest_version(scope: Scope, access: Access, folder: str, missing: Exception) -> str:
    if versions := await _versions_below(scope, access, folder, ""):
        return file_in(folder, versions[-1])
    if isinstance(missing, NotCachedError):
        raise missing
    await access.storage(scope).check_root(folder)
    found = await _versions_below(scope, access, folder, "*/")
    advice = f"Add one of these to the path: {', '.join(map(repr, found[:50]))}." if found else ""
    raise NotFoundError(
        f"{redact(folder)} is not a prepared TFDS folder: it has no {INFO_FILE}. "
        f"{advice or 'Pass a folder such as DATA_DIR/NAME/VERSION or DATA_DIR/NAME/CONFIG/VERSION.'}"
    )


async def _versions_below(scope: Scope, access: Access, folder: str, between: str) -> list[str]:
    """The relative paths of the versions, in order. One that TFDS is still writing has a suffix, and is left out."""
    with contextlib.suppress(NotFoundError):
        if family_of(folder) != "http":
            # A copy, since an `Access` lists only once.
            listing = await replace(access).listing(
                scope, (f"{as_folder(folder)}{between}{_VERSION_GLOB}/{INFO_FILE}",)
            )
            paths = [info.name.split("/")[-2 - between.count("/") : -1] for info in listing.files]
            paths = [path for path in paths if _VERSION.fullmatch(path[-1])]
            paths.sort(key=lambda path: (path[:-1], [*map(int, path[-1].split("."))]))
            return list(map("/".join, paths))
    return []
