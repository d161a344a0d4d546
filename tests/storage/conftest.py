import socket

import pytest

from aiorecords.storage.network import connection
from aiorecords.storage.stores import s3_api


@pytest.fixture(autouse=True)
def fresh_process_state(monkeypatch):
    """Ports are reused between tests, so what the process has learnt about a server must not carry over."""
    monkeypatch.setattr(connection, "_responsive_services", set())
    monkeypatch.setattr(s3_api, "_regions", {})


@pytest.fixture
def no_such_host(monkeypatch):
    """Every name lookup fails without leaving the process. Returns the names that were looked up."""
    hosts = []

    def getaddrinfo(host, *args):
        hosts.append(host)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(connection, "UNKNOWN_HOST_SECONDS", 0.01)
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return hosts
