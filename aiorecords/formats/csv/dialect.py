"""The CSV dialect: the user's options, and the form in which the native parser takes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from aiorecords._native import core
from aiorecords.arguments import validate_count
from aiorecords.errors import ArgumentError, ArgumentTypeError
from aiorecords.formats.text.encodings import checked_encoding

MAX_ROW_BYTES = 16 << 20


class Dialect(NamedTuple):
    """The fields of `ar_csv_dialect`, which kernels/csv.h documents."""

    delimiter: int
    decimal: int
    thousands: int
    has_quotes: bool
    trims_spaces: bool
    skips_blank_rows: bool
    max_row_bytes: int
    missing: tuple[bytes, ...] | None

    def first_row(self, text: bytes | memoryview, is_final: bool) -> tuple[int, list[bytes], int]:
        """Split the first row of `text`. Returns a `Status`, the fields, and the row's size in bytes."""
        return core.csv_row(self, text, is_final)


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """The options of `read_csv`. Those that are None are inferred for each file."""

    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    na_values: str | Iterable[str] | None = None
    quoting: bool = True
    trim_spaces: bool | None = None
    skip_lines: int | None = None
    skip_blank_rows: bool = True
    max_row_bytes: int = MAX_ROW_BYTES

    def __post_init__(self) -> None:
        object.__setattr__(self, "encoding", checked_encoding(self.encoding))
        object.__setattr__(self, "na_values", _checked_words(self.na_values))
        validate_count(self, "max_row_bytes", least=1)
        if self.skip_lines is not None:
            validate_count(self, "skip_lines", least=0)
        for name in ("header", "trim_spaces", "quoting", "skip_blank_rows"):
            # Strictly, because header=0 and quoting=0 mean the opposite of False to pandas and to Python's csv.
            value = getattr(self, name)
            if not isinstance(value, bool) and (value is not None or name in ("quoting", "skip_blank_rows")):
                raise ArgumentTypeError(f"{name} must be True or False, not {value!r}.")
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise ArgumentError(
                "delimiter must be one ASCII character that is no quote, line break or part of a number, "
                f"such as ',' or '\\t', not {self.delimiter!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, ",", ".", " ", "'", "_") or (self.thousands or "none") == self.decimal:
            raise ArgumentError(
                f"thousands must be one of , . ' _ or a space, and not decimal, not {self.thousands!r}."
            )

    @property
    def known_decimal(self) -> str | None:
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    def dialect(self, delimiter: str) -> Dialect:
        """The dialect with `delimiter`, and the defaults for whatever is still to be inferred."""
        return Dialect(
            delimiter=ord(delimiter),
            decimal=ord(self.known_decimal or "."),
            thousands=ord(self.thousands or "\0"),
            has_quotes=self.quoting,
            trims_spaces=bool(self.trim_spaces),
            skips_blank_rows=self.skip_blank_rows,
            max_row_bytes=self.max_row_bytes,
            missing=None if self.na_values is None else tuple(word.encode() for word in self.na_values),
        )

    def describe(self) -> str:
        return ", ".join(
            f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(CsvOptions, name)
        )


def _is_delimiter(text: object) -> bool:
    return (
        isinstance(text, str) and len(text) == 1 and text.isascii() and not text.isalnum() and text not in '"\r\n\0.+-'
    )


def _checked_words(words: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if words is None:
        return None
    listed = list(words) if isinstance(words, Iterable) and not isinstance(words, str | dict) else [words]
    if not all(isinstance(word, str) for word in listed):
        raise ArgumentTypeError(f"na_values must be a str or a list of them, such as ['NA', '-999'], not {words!r}.")
    return tuple(sorted(set(map(str, listed))))
