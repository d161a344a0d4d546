"""The first lines of a file as rows, and what they show of its delimiter and its decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from aiorecords._native import core
from aiorecords.formats.csv.dialect import CsvOptions, Dialect
from aiorecords.formats.csv.parser import MALFORMED, Status

HEAD_LINES = 200
DELIMITERS = ",;\t|"

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS_ALIKE = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_EXCEL_DELIMITER = re.compile(rb'"?sep=([,;\t|: ])"?(\r\n?|\n)')


class HeadError(Exception):
    """A file's first lines cannot be made sense of. `start` is the byte of the head where the trouble is."""

    def __init__(self, problem: str, start: int) -> None:
        super().__init__(problem)
        self.start = start


class Row(NamedTuple):
    fields: list[bytes]
    start: int
    stop: int
    status: int
    follows_blank: bool

    @property
    def words(self) -> list[str]:
        return [field.decode(errors="replace").strip() for field in self.fields]


class Head:
    """The first lines, as they read with one delimiter."""

    def __init__(self, text: bytes, start: int, is_final: bool, dialect: Dialect) -> None:
        self.text = text
        self.start = start
        self.dialect = dialect
        self._is_final = is_final

    @cached_property
    def rows(self) -> list[Row]:
        """The rows that count. A malformed one, which may be just a title, counts as one line and one field."""
        rows, start, text, follows_blank = [], self.start, memoryview(self.text), False
        while start < len(text):
            status, fields, size = self.dialect.first_row(text[start:], self._is_final)
            if status == Status.INCOMPLETE:
                break
            if status in MALFORMED:
                size, _ = core.pass_lines(text[start:], True, 1)
                fields = [self.text[start : start + size]]
            is_blank = not b"".join(fields).strip(b" \t") and (
                len(fields) > 1 or b'"' not in self.text[start : start + size]
            )
            if not (is_blank and self.dialect.skips_blank_rows):
                rows.append(Row(fields, start, start + size, status, follows_blank))
            if status == Status.UNCLOSED_QUOTE:  # What follows is one value, which may end after the head.
                break
            start, follows_blank = start + size, is_blank
        return rows

    @cached_property
    def width(self) -> int:
        """The usual number of fields, going by the rows that have several. The first wins a tie."""
        widths = Counter(len(row.fields) for row in self.rows if len(row.fields) > 1)
        return widths.most_common(1)[0][0] if widths else 1

    def fit(self) -> int:
        """How many rows bear this delimiter out. None do if it is more likely text in a file of one column."""
        widths = [len(row.fields) for row in self.rows]
        if self.width == 1:
            return 0
        first, count = widths.index(self.width), widths.count(self.width)
        return 0 if first and count <= 1 + widths[first:].count(1) else count


def heads_of(text: bytes, is_final: bool, options: CsvOptions) -> list[Head]:
    """The head as it reads with each delimiter that it might have, the likeliest first."""
    hint = _EXCEL_DELIMITER.match(text)
    known = options.delimiter or (hint[1].decode() if hint else "")
    delimiters = known or [each for each in DELIMITERS if each == "," or each.encode() in text]
    return [Head(text, hint.end() if hint else 0, is_final, options.dialect(each)) for each in delimiters]


def best_head(heads: Sequence[Head]) -> Head:
    """The one whose rows are most regular."""
    fit = max(head.fit() for head in heads)
    tied = {chr(head.dialect.delimiter): head for head in heads if head.fit() == fit}
    if fit and "\t" in tied:
        return tied["\t"]
    if not fit or "," not in tied or ";" not in tied:
        return next(iter(tied.values()))
    rows = tied[";"].rows
    with_commas = [word for row in rows[1:] or rows for word in row.words if "," in word]
    if with_commas and all(map(is_number, with_commas)):
        return tied[";"]
    raise HeadError("both commas and semicolons could separate the fields. Pass delimiter.", rows[0].start)


def is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word))


def are_numbers(words: list[str]) -> bool:
    """Whether most of those that are not empty are."""
    return 2 * sum(map(is_number, words)) > sum(map(bool, words))


def decimal_mark(delimiter: str, values: Iterable[str]) -> str | None:
    """The decimal mark that `values` show, or None if each mark in them might set off thousands instead."""
    numbers = list(filter(is_number, values))
    clear = {mark for number in numbers if not _THOUSANDS_ALIKE.fullmatch(number) for mark in ".," if mark in number}
    if len(clear) == 1:
        return clear.pop()
    has_comma = any("," in number for number in numbers)
    if delimiter == ";":
        return "," if has_comma else None
    return "." if clear or (not has_comma and any("." in number for number in numbers)) else None
