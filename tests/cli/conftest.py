from typing import NamedTuple

import pytest

from aiorecords.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder. Its status must be `status`."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        result = Result(main([str(word) for word in words]), *capsys.readouterr())
        assert result.status == status, result
        return result

    return run


@pytest.fixture
def cli_error(cli, tmp_path):
    """Runs a command line that must fail with one line and change no file, and gives that line."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(*words, status=1):
        before = files()
        result = cli(*words, status=status)
        (line,) = [line for line in result.err.splitlines() if not line.startswith("aiorecords: warning: ")]
        assert (result.out, files()) == ("", before)
        return line

    return run
