"""What holds for every command: help, usage errors, escaping, progress and exit statuses."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import aiorecords as ar
from aiorecords.cli import console
from aiorecords.cli.main import COMMANDS
from tests.support.tfrecords import framed

NAMES = [module.__name__.rpartition(".")[2] for module in COMMANDS]
PROGRAM = [sys.executable, "-m", "aiorecords"]


def test_help_names_every_command_and_each_has_its_own(cli):
    assert cli().out == cli("--help").out
    for name in NAMES:
        assert f"    {name} " in cli("--help").out
        assert cli(name, "--help").out.startswith(f"usage: aiorecords {name}")


def test_version_is_that_of_the_package(cli):
    assert cli("--version").out == f"aiorecords {ar.__version__}\n"


@pytest.mark.parametrize("command", ["head", "count", "schema", "index", "bench"])
def test_a_missing_file_is_one_line(cli_error, command):
    assert "nothing.tfrecord" in cli_error(command, "no/nothing.tfrecord")
    assert not os.listdir()
    assert "nothing-" in cli_error(command, "nothing-*")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["dance"], "invalid choice"),
        (["head"], "PATH"),
        (["head", "a", "-n", "-1"], "whole number"),
        (["count", "a", "--compression", "lz4"], "gzip"),
        (["count", "nope://a"], "unknown scheme"),
        (["count", "a", "-S", "annon=true"], "Did you mean 'anon'"),
        (["bench", "a", "--seconds", "nan"], "seconds"),
        (["convert", "a", "b", "--shard-bytes", "big"], "100MB"),
    ],
)
def test_misuse_is_one_line_and_status_2(cli_error, words, expected):
    assert expected in cli_error(*words, status=2)


@pytest.mark.parametrize(
    "words",
    [
        ["-S", "hunter2"],
        ["-S", "key=a", "secret=hunter2"],
        ["-S", "anon=hunter2"],
        ["--secret=hunter2"],
        ["--secret", "hunter2"],
        ["--storage-options", '{"secret": "hunter2"}'],
    ],
)
def test_a_mistyped_secret_is_not_echoed(cli_error, words):
    assert "hunter2" not in cli_error("count", "a", *words, status=2)


def test_storage_options_come_from_flags_over_a_file(cli, monkeypatch):
    Path("env=test.json").write_text('{"s3": {"key": "a", "secret": "b"}}')
    seen = []
    monkeypatch.setattr("aiorecords.cli.inputs.check_options", lambda options: seen.append(options) or {})
    Path("a").touch()
    flags = ["-S", "s3.secret=123", "-S", "anon=false", "-S", "retry_seconds=2.5"]
    cli("count", "a", "--storage-options", "env=test.json", *flags)
    assert seen == [{"s3": {"key": "a", "secret": "123"}, "anon": False, "retry_seconds": 2.5}]


@pytest.mark.parametrize("words", [["head"], ["head", "--json"], ["schema"], ["count", "--per-file"], ["verify"]])
def test_no_control_character_reaches_the_terminal(cli, words):
    nasty = "\x1b[2J\r\x07\x9b\u202e\x7f"
    record = ar.encode_example({f"name{nasty}\n": f"value{nasty}"})
    Path(f"file{nasty}").write_bytes(framed([record, nasty.encode()]) + b"cut" * (words == ["verify"]))
    result = cli(*words, ".", status=int(words == ["verify"]))
    assert "1b" in result.out
    assert (result.out + result.err).replace("\n", "").replace("\t", "").isprintable()


def test_names_that_look_like_patterns_or_indexes_are_read_once(cli):
    Path("d").mkdir()
    for name, count in {"a[1]": 1, "a1": 10, "b{1..2}": 100}.items():
        Path("d", name).write_bytes(framed([b"x"] * count))
    cli("index", "d")
    assert cli("count", "d").out == "111\n"
    assert cli("count", "d/a1", "d/a1.tfindex").out == "10\n"


def test_progress_shows_only_on_a_terminal(cli, monkeypatch):
    Path("a").write_bytes(framed([b"x"]))
    assert cli("count", "a") == (0, "1\n", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = cli("count", "a")
    assert result.out == "1\n"
    assert "Counting" in result.err


def test_an_interrupted_conversion_leaves_nothing(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("a").write_bytes(framed([b"x"]))
    threads = set(threading.enumerate())
    monkeypatch.setattr("aiorecords.ops.writing.session.WriteSession.write", interrupt)
    assert cli("convert", "a", "b", "--shards", 2, status=130) == (130, "", "")
    assert os.listdir() == ["a"]
    assert set(threading.enumerate()) <= threads


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pipe", signal.SIGINT, signal.SIGTERM])
def test_a_closed_pipe_or_a_signal_ends_the_program_quietly(tmp_path, ending):
    (tmp_path / "a").write_bytes(framed([b"x" * 1000] * 5000))
    words = [*PROGRAM, "head", "--json", "-n", "5000", tmp_path / "a"]
    # A shell's background job ignores SIGINT, and Python would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, previous)
        assert json.loads(process.stdout.readline()) == {"$raw": "x" * 1000}
        if ending == "pipe":
            process.stdout.close()
        else:
            process.send_signal(ending)
            process.stdout.read()
        assert process.stderr.read() == b""
    assert process.returncode == {"pipe": 141, signal.SIGINT: -signal.SIGINT, signal.SIGTERM: 143}[ending]


def test_advice_names_flags():
    assert console.with_flag_names("pass compression='gzip', unless") == "pass --compression 'gzip', unless"
