"""The `aiorecords` command: choosing a command, and mapping every outcome to an exit status.

A command is a module with a docstring for its help, `add_arguments(parser)` and `run(arguments)`.
"""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from aiorecords import __version__
from aiorecords.cli import bench, cache, console, count, demo, head, index, schema, verify
from aiorecords.cli.convert import convert
from aiorecords.errors import ArgumentError, ArgumentTypeError, Error

COMMANDS = (head, count, schema, verify, index, convert, bench, cache, demo)

FAILED, MISUSED = 1, 2
INTERRUPTED, PIPE_CLOSED, TERMINATED = (128 + number for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGTERM))


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}. See `{self.prog} --help`.")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _ArgumentParser(
        prog="aiorecords",
        description="Inspect, verify and convert training data on disk, S3, GCS, HDFS, HTTP and the Hub.",
        epilog="`aiorecords COMMAND --help` explains each command.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"aiorecords {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        text = module.__doc__ or ""
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    arguments, extra = parser.parse_known_args(argv or ["--help"])
    # A value is never echoed: it may be a secret meant for --storage-option.
    if flags := [word.partition("=")[0] for word in extra if word.startswith("-")]:
        arguments.parser.error(f"there is no option {flags[0] if flags[0].startswith('--') else flags[0][:2]}")
    if extra:
        arguments.parser.error("too many arguments, or an option between two paths")
    return arguments


def main(argv: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        with console.show_warnings():
            arguments = _parse(argv)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except SystemExit as system_exit:  # After --help and --version, or SIGTERM.
        return int(system_exit.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except (Error, OSError, MemoryError) as error:
        console.show_error(str(error) or type(error).__name__)
        return MISUSED if isinstance(error, ArgumentError | ArgumentTypeError) else FAILED


def run_program() -> NoReturn:
    if sys.stdout is None or sys.stderr is None:  # Started with one of them closed.
        devnull = open(os.devnull, "w")  # noqa: SIM115
        sys.stdout, sys.stderr = sys.stdout or devnull, sys.stderr or devnull
    # As an exception, so that unfinished outputs are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    status = main(sys.argv[1:])
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    # Output that a closed pipe or a full disk rejected would fail again, loudly, when the interpreter exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if status == INTERRUPTED:  # A shell stops its loop only for a child that the signal itself ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status)
