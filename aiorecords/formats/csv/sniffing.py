"""Inferring the delimiter and the decimal mark from a file's first lines, its head."""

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


class SniffError(Exception):
    """The dialect or the header cannot be inferred. `start` is the offset of the problem in the head."""

    def __init__(self, problem: str, start: int) -> None:
        super().__init__(problem)
        self.start = start


class CsvRow(NamedTuple):
    fields: list[bytes]
    start: int
    stop: int
    status: int
    follows_blank: bool

    @property
    def words(self) -> list[str]:
        return [field.decode(errors="replace").strip() for field in self.fields]


class CsvHead:
    """A file's first lines, split with one candidate delimiter."""

    def __init__(self, text: bytes, start: int, is_final: bool, dialect: Dialect) -> None:
        self.text = text
        self.start = start
        self.dialect = dialect
        self._is_final = is_final

    @cached_property
    def rows(self) -> list[CsvRow]:
        """The rows that are not skipped as blank. A malformed one may be a title: it is one line and one field."""
        rows, start, text, follows_blank = [], self.start, memoryview(self.text), False
        while start < len(text):
            status, fields, size = self.dialect.first_row(text[start:], self._is_final)
            if status == Status.INCOMPLETE:
                break
            if status in MALFORMED:
                size, _ = core.skip_lines(text[start:], True, 1)
                fields = [self.text[start : start + size]]
            is_blank = not b"".join(fields).strip(b" \t") and (
                len(fields) > 1 or b'"' not in self.text[start : start + size]
            )
            if not (is_blank and self.dialect.skips_blank_rows):
                rows.append(CsvRow(fields, start, start + size, status, follows_blank))
            if status == Status.UNCLOSED_QUOTE:  # What follows is one value, which may end after the head.
                break
            start, follows_blank = start + size, is_blank
        return rows

    @cached_property
    def width(self) -> int:
        """The most common number of fields among the rows that have several. The first wins a tie."""
        widths = Counter(len(row.fields) for row in self.rows if len(row.fields) > 1)
        return widths.most_common(1)[0][0] if widths else 1

    def score(self) -> int:
        """How many rows support this delimiter. 0 if it is more likely to be text in a file of one column."""
        widths = [len(row.fields) for row in self.rows]
        if self.width == 1:
            return 0
        first, count = widths.index(self.width), widths.count(self.width)
        return 0 if first and count <= 1 + widths[first:].count(1) else count


def candidate_heads(text: bytes, is_final: bool, options: CsvOptions) -> list[CsvHead]:
    """The head split with each candidate delimiter, the likeliest first."""
    hint = _EXCEL_DELIMITER.match(text)
    known = options.delimiter or (hint[1].decode() if hint else "")
    delimiters = known or [each for each in DELIMITERS if each == "," or each.encode() in text]
    return [CsvHead(text, hint.end() if hint else 0, is_final, options.dialect(each)) for each in delimiters]


def best_head(heads: Sequence[CsvHead]) -> CsvHead:
    """The candidate whose rows are most regular."""
    score = max(head.score() for head in heads)
    tied = {chr(head.dialect.delimiter): head for head in heads if head.score() == score}
    if score and "\t" in tied:
        return tied["\t"]
    if not score or "," not in tied or ";" not in tied:
        return next(iter(tied.values()))
    rows = tied[";"].rows
    with_commas = [word for row in rows[1:] or rows for word in row.words if "," in word]
    if with_commas and all(map(is_number, with_commas)):
        return tied[";"]
    raise SniffError("both commas and semicolons could separate the fields. Pass delimiter.", rows[0].start)


def is_number(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word))


def are_numbers(words: list[str]) -> bool:
    """Whether most of the non-empty `words` are numbers."""
    return 2 * sum(map(is_number, words)) > sum(map(bool, words))


def decimal_mark(delimiter: str, values: Iterable[str]) -> str | None:
    """The decimal mark that `values` show, or None if each mark in them could be a thousands separator."""
    numbers = list(filter(is_number, values))
    clear = {mark for number in numbers if not _THOUSANDS_ALIKE.fullmatch(number) for mark in ".," if mark in number}
    if len(clear) == 1:
        return clear.pop()
    has_comma = any("," in number for number in numbers)
    if delimiter == ";":
        return "," if has_comma else None
    return "." if clear or (not has_comma and any("." in number for number in numbers)) else None
