"""The rows of JSON Lines files.

`read_jsonl` finds the lines and refuses files of other kinds. The values are made here, by stricter rules.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from aiorecords.cli.convert.skips import skipping
from aiorecords.cli.inputs import Inputs
from aiorecords.cli.record_json import InvalidJsonError, from_line
from aiorecords.engine.scope import SkipHandler
from aiorecords.errors import ParseError
from aiorecords.formats.jsonl import problems
from aiorecords.formats.jsonl.format import JsonlFormat, JsonlSplitter
from aiorecords.formats.jsonl.rows import JsonRows
from aiorecords.formats.protocols import OnSkip, Splitter, SplitterState
from aiorecords.formats.records import NUMBER
from aiorecords.values.items import Objects, Outcome


def rows(inputs: Inputs, on_skip: SkipHandler | None) -> Iterator[tuple[str, Any]]:
    form = _NumberedFormat(encoding=inputs.options.get("encoding"), max_line_bytes=inputs.max_record_bytes)
    for info in inputs.files:
        with skipping(replace(inputs.only([info]).reader(), format=form), on_skip).iterator() as lines:
            for number, text in _texts(lines):
                location = f"{info.name}: line {number}"
                try:
                    row = from_line(text)
                except ParseError as error:
                    located = ParseError(f"{location}: {error}", url=info.name)
                    if not on_skip or not isinstance(error, InvalidJsonError):
                        raise located from None
                    on_skip(located)
                else:
                    yield location, row


def _texts(lines: Iterator[tuple[int, str, bool]]) -> Iterator[tuple[int, str]]:
    """Where a line is not valid as it is, this command also lets a lone CR end it, and any kind of space trail it."""
    lone_crs = 0
    for index, line, is_valid in lines:
        parts = [line] if is_valid else line.removesuffix("\r").split("\r")
        for number, part in enumerate(parts, index + lone_crs + 1):
            if text := part.lstrip("\ufeff").rstrip():
                yield number, text
        lone_crs += len(parts) - 1


class _NumberedFormat(JsonlFormat):
    """Gives each line's index, its text and whether it is valid JSON."""

    def splitter(self, name: str, state: SplitterState, on_skip: OnSkip | None) -> Splitter:
        return _NumberedSplitter(self, name, state, on_skip)


class _NumberedSplitter(JsonlSplitter):
    def _split(self) -> Outcome:
        self._invalid: list[tuple[int, str, bool]] = []
        rows, error = super()._split()
        assert isinstance(rows, JsonRows)
        valid = zip(rows.lines.table[:, NUMBER].tolist(), rows.lines.tolist(), strict=True)
        return Outcome(Objects(sorted([(index, line.decode(), True) for index, line in valid] + self._invalid)), error)

    def _refuse_line(self, status: int) -> Exception | None:
        if status != problems.TOO_LONG:
            with contextlib.suppress(UnicodeDecodeError):
                self._invalid.append((self._buffer.line or 0, self._buffer.first_line().decode(), False))
                return None
        return super()._refuse_line(status)
