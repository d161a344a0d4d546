"""Finding a file's header below any titles, and matching the names in it.

No row is skipped as a title or a header on a mere guess: where it could as well be data, that is an error.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from aiorecords.formats.csv.columns import TEXT_TYPES, CsvSchema
from aiorecords.formats.csv.dialect import CsvOptions
from aiorecords.formats.csv.parser import malformed_problem, preview
from aiorecords.formats.csv.sniffing import CsvHead, CsvRow, SniffError, are_numbers, is_number
from aiorecords.formats.text.encodings import encoding_problem

_NO_NAMES = ("nan", "inf", "infinity", "na", "n/a", "n.a.", "null", "none", "nil")

# Normalisations of a name, from the strictest to the loosest.
_NAME_FORMS: tuple[Callable[[str], str], ...] = (
    str.strip,
    lambda name: " ".join(unicodedata.normalize("NFKC", name).casefold().split()),
    lambda name: "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()),
)
loose_name = _NAME_FORMS[-1]


class NameIndex:
    """The position of each name in a header. A linear search for each would be quadratic in a wide file."""

    def __init__(self, names: Sequence[str]) -> None:
        self._positions: dict[tuple[object, str], list[int]] = defaultdict(list)
        for form in _NAME_FORMS:
            for at, name in enumerate(names):
                self._positions[form, form(name)].append(at)

    def matches(self, name: str) -> list[int]:
        """The fields whose names are most like `name`."""
        return next(filter(None, (self._positions.get((form, form(name))) for form in _NAME_FORMS)), [])


def starts_with_header(head: CsvHead, schema: CsvSchema) -> bool:
    """Guess whether a file read by position has a header.

    It has if the first row repeats the columns' names, or has distinct words in all of two or more numeric columns.
    A single such word could be a bad value.
    """
    words = head.rows[0].words
    typed = list(zip(schema.positions or range(len(words)), schema.columns, strict=False))
    if all(
        column.name and at < len(words) and loose_name(words[at]) == loose_name(column.name) for at, column in typed
    ):
        return True
    numeric = [words[at] for at, column in typed if at < len(words) and column.type not in (*TEXT_TYPES, "bool", None)]
    return len(set(filter(_is_name, numeric))) == len(numeric) > 1


def _is_name(word: str) -> bool:
    return word[:1].isalpha() and word.lower() not in _NO_NAMES


def names_in(row: CsvRow) -> list[str]:
    return [word or f"column_{at + 1}" for at, word in enumerate(row.words)]


def header_with_names(heads: list[CsvHead], schema: CsvSchema, options: CsvOptions, codec: str) -> tuple[CsvHead, int]:
    """The candidate and the index of the first row that has every wanted name."""
    wanted = {loose_name(str(column.name)): column.name for column in schema.columns}
    closest: tuple[list[str | None], CsvRow] | None = None
    for index in range(max(len(head.rows) for head in heads) if options.skip_lines is None else 1):
        for head in (head for head in heads if index < len(head.rows)):
            found = set(map(loose_name, names_in(head.rows[index])))
            missing = [name for key, name in wanted.items() if key not in found]
            if not missing:
                return head, index
            if closest is None or (len(missing), len(closest[1].fields) > 1) < (len(closest[0]), len(found) > 1):
                closest = missing, head.rows[index]
    assert closest is not None
    missing, row = closest
    if row.status:
        raise SniffError(malformed_problem(heads[0].dialect, row.status), row.start)
    check_encoding(row, codec)
    advice = "Check columns." if len(missing) < len(wanted) else "Pass header=False if it has none, or check delimiter."
    names = ", ".join(map(preview, row.words[:50]))
    raise SniffError(f"the file's header lacks {', '.join(map(repr, missing))}. It has {names}. {advice}", row.start)


def guess_header(head: CsvHead, options: CsvOptions) -> int:
    """The index of the header row, when no column name is known. Raises if that is ambiguous."""
    rows = head.rows
    index = _likely_header(head) if options.skip_lines is None and head.score() else 0
    header = rows[index]
    below = [row.words for row in rows[index + 1 :] if len(row.fields) >= len(header.fields)]
    over_numbers = [word for at, word in enumerate(header.words) if are_numbers([words[at] for words in below])]
    is_like_data = any(map(is_number, header.words)) and all(is_number(word) or not word for word in over_numbers)
    if is_like_data and options.header is None and not header.status:
        problem = "this row could be a header or data. Pass header=True if it names the columns, or else header=False."
        raise SniffError(problem, header.start)
    # With just two columns, a lone value could also be the header of one column whose values hold the delimiter.
    are_titles = all(sum(map(bool, row.words)) == 1 and (head.width > 2 or len(row.fields) > 1) for row in rows[:index])
    # And a single word is as likely a name as a title.
    are_titles = are_titles and (index != 1 or len("".join(rows[0].words).split()) > 1)
    is_ambiguous = not _is_separated(rows, index) and (is_like_data or not (are_titles or over_numbers))
    has_data_above = any(is_number(row.words[0]) for row in filled_rows(rows[:index]))
    if is_ambiguous or has_data_above or (options.skip_lines is None and _is_title_above_header(rows[index:])):
        problem = "this row could be the header or a title. Pass skip_lines, the number of lines above the header."
        raise SniffError(problem, rows[0].start)
    return index


def _likely_header(head: CsvHead) -> int:
    """The index of the first row that names each column in use. The first column may be a nameless row number."""
    rows = head.rows
    regular = [row for row in rows if len(row.fields) == head.width]
    used = [at for at in range(1, head.width) if any(row.fields[at].strip() for row in regular)]
    for index, row in enumerate(rows):
        # Trailing delimiters, in the header or below it, make the widths differ.
        named_width = max((at + 1 for at, word in enumerate(row.words) if word), default=0)
        is_wide_enough = len(row.fields) == head.width or (used and named_width == used[-1] + 1)
        if is_wide_enough and all(row.fields[at].strip() for at in used):
            is_data = any(map(is_number, row.words)) and sum(map(bool, rows[0].words)) > 1
            return 0 if is_data and not _is_separated(rows, index) else index
    return 0


def filled_rows(rows: list[CsvRow]) -> list[CsvRow]:
    """The rows that have several values and are not comments."""
    return [row for row in rows if sum(map(bool, row.words)) > 1 and not row.fields[0].startswith(b"#")]


def _is_title_above_header(rows: list[CsvRow]) -> bool:
    """Whether the first row looks like a title with a delimiter in it: it is separated from names above numbers."""
    if len(rows) < 3 or not _is_separated(rows, 1) or rows[2].follows_blank or not all(map(_is_name, rows[1].words)):
        return False
    below = [row.words for row in rows[2:] if len(row.fields) == len(rows[1].fields)]
    return any(are_numbers(list(words)) for words in zip(*below, strict=True))


def _is_separated(rows: list[CsvRow], index: int) -> bool:
    """Whether row `index` follows a blank row, or only comments."""
    return rows[index].follows_blank or all(row.fields[0].startswith(b"#") for row in rows[:index])


def check_encoding(row: CsvRow, codec: str) -> None:
    try:
        b",".join(row.fields).decode()
    except UnicodeDecodeError:
        raise SniffError(encoding_problem(codec), row.start) from None
    if any(b"\0" in field for field in row.fields):
        raise SniffError(encoding_problem(codec).replace("cp1252", "utf-16"), row.start)
