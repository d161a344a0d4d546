"""All that the commands print. Text from files and their names is escaped here, so it cannot steer a terminal."""

import contextlib
import logging
import re
import sys
from collections.abc import Callable, Iterator

_ESCAPED = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

# The library's advice names its keyword arguments. Here it must name flags.
_ADVICE = [
    (r", or pass on_error='skip' to read around the damage\.", ". `aiorecords verify` lists all the damage."),
    (r"which read_text or read_csv reads", "and `aiorecords convert` makes records of CSV and JSON Lines"),
    (r"Give it as (\w+).* in columns, as in \{(.+): \w+, \.\.\.: None\}", r"Pass --type \2=\1"),
    (r"[Gg]ive the column as str in columns", "pass --type COLUMN=str"),
    (r"Give (the column another type|its type in columns)", "Pass --type COLUMN=TYPE"),
    (r"Choose the columns by position, with header=True", "Name the columns with --names, and pass --skip-lines 1"),
    (r"(?<=is not a valid )float64", "number"),
    (r"\bheader=False\b", "--names"),
    (r"\bheader=True\b", "--header"),
    (r"\bquoting=False\b", "--no-quoting"),
    (r"\bin na_values\b", "with --na-value"),
    (r"\b(compression|delimiter|encoding|decimal|thousands)=(?=['\".])", r"--\1 "),
    (r"\bskip_lines=", "--skip-lines "),
    (r"\bskip_lines\b", "--skip-lines"),
    (r"\bmax_record_bytes=", "--max-record-bytes "),
    (r"\b(pass|Pass|in) storage_options\b", r"\1 --storage-option"),
]


def escaped(text: str, spell: Callable[[str], str] = lambda character: ascii(character)[1:-1]) -> str:
    """`text` with control characters, line breaks and marks that reorder text spelt out."""
    return _ESCAPED.sub(lambda match: spell(match[0]), text)


def show(*fields: str) -> None:
    """Print one line of a command's result, with tabs between its fields."""
    encoding = sys.stdout.encoding or "utf-8"
    with _bars_aside():
        print("\t".join(map(escaped, fields)).encode(encoding, "backslashreplace").decode(encoding))


def show_table(rows: list[list[str]]) -> None:
    rows = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def complain(problem: object) -> None:
    """Print one line on stderr."""
    with _bars_aside():
        print(f"aiorecords: {escaped(in_flags(str(problem)))}", file=sys.stderr)


def in_flags(message: str) -> str:
    for pattern, replacement in _ADVICE:
        message = re.sub(pattern, replacement, message)
    return message


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(nbytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return f"{nbytes:.0f} B"


@contextlib.contextmanager
def progress(description: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """A function that advances a bar on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(desc=description, unit=f" {unit}", total=total, unit_scale=total is None, leave=False) as bar:
        yield bar.update


def _bars_aside() -> contextlib.AbstractContextManager[None]:
    if "tqdm" not in sys.modules or not sys.stderr.isatty():
        return contextlib.nullcontext()
    from tqdm import tqdm

    return tqdm.external_write_mode(nolock=True)


class _Warnings(logging.Handler):
    """Says each thing once, since a command may read a file twice."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            complain(f"warning: {message}")


@contextlib.contextmanager
def warnings_shown() -> Iterator[None]:
    log, handler = logging.getLogger("aiorecords"), _Warnings()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
