"""From the authority of an HDFS URL to the HTTP addresses of its NameNodes, by way of Hadoop's XML files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from aiorecords.errors import ArgumentError, StorageError
from aiorecords.storage.names.paths import printable
from aiorecords.storage.options import check_endpoint

PORTS_ADVICE = (
    "HDFS is reached over WebHDFS, on the NameNode's HTTP port (9870 by default, 9871 with TLS), while the port in "
    "hdfs:// is its RPC port (often 8020 or 9000). Set HADOOP_CONF_DIR to the folder with hdfs-site.xml, write "
    "webhdfs://host:9870/path, or pass storage_options={'namenodes': ['http://host:9870']}"
)

_HTTP_PORTS = (9870, 50070, 14000)
_HTTPS_PORTS = (9871, 50470)
_RPC_KEY = "dfs.namenode.rpc-address"
_MAX_DEPTH = 20


def load_settings() -> dict[str, str]:
    """The properties in core-site.xml and hdfs-site.xml, or none if there are no such files."""
    folders = [Path(folder)] if (folder := os.environ.get("HADOOP_CONF_DIR")) else []
    if not folders and (home := os.environ.get("HADOOP_HOME")):
        folders = [Path(home, "etc", "hadoop"), Path(home, "conf")]
    settings: dict[str, str] = {}
    for path in folders:
        for name in ("core-site.xml", "hdfs-site.xml"):
            if (path / name).is_file():
                _read(path / name, settings, 0)
        if settings:
            break
    return {name: _substitute(value, settings) for name, value in settings.items() if name.startswith(("dfs.", "fs."))}


def _read(path: Path, settings: dict[str, str], depth: int) -> None:
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise StorageError(f"The Hadoop configuration {printable(str(path))} cannot be read: {error}.") from None
    for element in root.iter():
        if element.tag == "property":
            settings[element.findtext("name", "").strip()] = element.findtext("value", "").strip()
        elif element.tag.endswith("}include") and depth < _MAX_DEPTH:
            included = path.parent / element.get("href", "").removeprefix("file:")
            if included.is_file() or element.find("{*}fallback") is None:
                _read(included, settings, depth + 1)


def _substitute(value: str, settings: Mapping[str, str]) -> str:
    def lookup(match: re.Match[str]) -> str:
        if match[1].startswith("env."):
            name, _, default = match[1][4:].replace(":-", "-", 1).partition("-")
            return os.environ.get(name) or default or match[0]
        return settings.get(match[1], match[0])

    for _ in range(_MAX_DEPTH):
        if "${" in value and len(value) < 1 << 16:
            value = re.sub(r"\$\{([^${}]+)\}", lookup, value)
    return value


def find_namenodes(scheme: str, authority: str, settings: Mapping[str, str], *, use_https: bool = False) -> list[str]:
    """Where the NameNodes of `scheme://authority` serve WebHDFS, as `http(s)://host:port`."""
    default_fs = urlsplit(settings.get("fs.defaultFS") or settings.get("fs.default.name", ""))
    if not authority:
        if default_fs.scheme not in ("hdfs", "webhdfs", "swebhdfs") or not default_fs.netloc:
            raise ArgumentError(f"hdfs:/// names no host, and no fs.defaultFS names an HDFS either. {PORTS_ADVICE}.")
        scheme, authority = default_fs.scheme, default_fs.netloc
    host, port = _host_and_port(authority)
    is_tls = use_https or scheme == "swebhdfs"
    if scheme == "hdfs":
        is_tls |= settings.get("dfs.http.policy") == "HTTPS_ONLY" or port in _HTTPS_PORTS
    protocol, default_port = ("https", 9871) if is_tls else ("http", 9870)

    def address(suffix: str) -> str:
        web_host, web_port = _host_and_port(settings.get(f"dfs.namenode.{protocol}-address{suffix}", ""))
        if web_host in ("", "0.0.0.0", "[::]"):  # A bind address, which a client cannot connect to.
            web_host = _host_and_port(settings.get(_RPC_KEY + suffix, ""))[0] or host
        return check_endpoint(f"{protocol}://{web_host}:{web_port or default_port}", "A NameNode's HTTP address")

    def service(name: str) -> list[str]:
        ids = settings.get(f"dfs.ha.namenodes.{name}", "").replace(",", " ").split()
        return [address(f".{name}.{node}") for node in ids] or [address(f".{name}")]

    services = settings.get("dfs.nameservices", "").replace(",", " ").split()
    if host in services or f"dfs.ha.namenodes.{host}" in settings:
        return service(host)
    if scheme != "hdfs":
        return [f"{protocol}://{host}:{port or default_port}"]

    def matches_authority(rpc_address: str) -> bool:
        rpc_host, rpc_port = _host_and_port(rpc_address)
        return rpc_host.lower() == host.lower() and port in (None, rpc_port or 8020)

    for key, value in settings.items():
        if key.startswith(_RPC_KEY) and matches_authority(value):
            suffix = key[len(_RPC_KEY) :]
            return next((service(name) for name in services if suffix.startswith(f".{name}.")), [address(suffix)])
    web_host, web_port = _host_and_port(settings.get(f"dfs.namenode.{protocol}-address", ""))
    if matches_authority(default_fs.netloc) or (web_port and web_host == host):
        return [address("")]
    return [f"{protocol}://{host}:{port if port in _HTTP_PORTS + _HTTPS_PORTS else default_port}"]


def _host_and_port(address: str) -> tuple[str, int | None]:
    host, _, port = address.rpartition(":")
    return (host, int(port)) if host and port.isdecimal() else (address, None)
