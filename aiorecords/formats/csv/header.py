"""Finding a file's header below any titles, and the wanted columns in it.

No row is passed over as a title or a header on a mere guess: where it could as well be data, that is an error.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aiorecords.formats.csv.columns import TEXT_TYPES, Column, Schema
from aiorecords.formats.csv.dialect import CsvOptions
from aiorecords.formats.csv.head import Head, HeadError, Row, best_head, decimal_mark, heads_of, is_number
from aiorecords.formats.csv.parser import Layout, malformed_problem, shown
from aiorecords.formats.text.encodings import encoding_problem

_NO_NAMES = ("nan", "inf", "infinity", "na", "n/a", "n.a.", "null", "none", "nil")

# From the strictest likeness of two names to the loosest.
_NAME_FORMS: tuple[Callable[[str], str], ...] = (
    str.strip,
    lambda name: " ".join(unicodedata.normalize("NFKC", name).casefold().split()),
    lambda name: "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()),
)


loose_name = _NAME_FORMS[-1]


class Table(NamedTuple):
    layout: Layout
    start: int
    """The byte of the head at which the rows begin."""
    other_names: list[str]
    """The names in the header that no column asked for."""
    lost_row_count: int
    """How many rows of several values lie above a header that only its looks point to."""


def find_table(text: bytes, is_final: bool, schema: Schema, options: CsvOptions, codec: str) -> Table | None:
    """What the head `text` shows of a file. None if it has only blank rows."""
    heads = heads_of(text, is_final, options)
    heads = [head for head in heads if head.rows] if heads[0].rows else []
    if not heads:
        return None
    is_by_name = schema.is_named and schema.positions is None and options.header is not False
    if is_by_name and schema.columns:
        head, index = _header_with(heads, schema, options, codec)
    else:
        head = _head_for(heads, schema)
        has_header = is_by_name or (options.header if options.header is not None else _has_header(head, schema))
        index = _first_header(head, options) if has_header else -1
    header = head.rows[index] if index >= 0 else None
    if header and header.status:
        raise HeadError(malformed_problem(head.dialect, header.status), header.start)
    rows = head.rows[index + 1 :]
    if header and is_by_name:
        layout, other_names = _named_layout(head, header, rows, schema, codec)
    else:
        layout, other_names = _numbered_layout(head, rows, schema), []
    layout = _with_spelling(layout, head, header, rows, options)
    lost = [] if header is None or (is_by_name and schema.columns) else _filled(head.rows[:index])
    return Table(layout, header.stop if header else head.start, other_names, len(lost))


def _head_for(heads: list[Head], schema: Schema) -> Head:
    if schema.takes_rest or schema.positions is not None:
        return best_head(heads)
    return best_head([head for head in heads if head.width == len(schema.columns)] or heads)


def _has_header(head: Head, schema: Schema) -> bool:
    """For columns by position. One word where a number belongs could be a bad row, but not several."""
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


def _matches(name: str, forms: Sequence[Sequence[str]]) -> list[int]:
    for form, words in zip(_NAME_FORMS, forms, strict=True):
        if (key := form(name)) in words:
            return [at for at, word in enumerate(words) if word == key] if words.count(key) > 1 else [words.index(key)]
    return []


def _names_in(row: Row) -> list[str]:
    return [word or f"column_{at + 1}" for at, word in enumerate(row.words)]


def _header_with(heads: list[Head], schema: Schema, options: CsvOptions, codec: str) -> tuple[Head, int]:
    """The first row that has every wanted name."""
    wanted = {loose_name(str(column.name)): column.name for column in schema.columns}
    closest: tuple[list[str | None], Row] | None = None
    for index in range(max(len(head.rows) for head in heads) if options.skip_lines is None else 1):
        for head in (head for head in heads if index < len(head.rows)):
            found = set(map(loose_name, _names_in(head.rows[index])))
            missing = [name for key, name in wanted.items() if key not in found]
            if not missing:
                return head, index
            if closest is None or (len(missing), len(closest[1].fields) > 1) < (len(closest[0]), len(found) > 1):
                closest = missing, head.rows[index]
    assert closest is not None
    missing, row = closest
    if row.status:
        raise HeadError(malformed_problem(heads[0].dialect, row.status), row.start)
    _check_encoding(row, codec)
    advice = "Check columns." if len(missing) < len(wanted) else "Pass header=False if it has none, or check delimiter."
    names = ", ".join(map(shown, row.words[:50]))
    raise HeadError(f"the file's header lacks {', '.join(map(repr, missing))}. It has {names}. {advice}", row.start)


def _first_header(head: Head, options: CsvOptions) -> int:
    """The header where no name is known."""
    rows = head.rows
    index = _likely_header(head) if options.skip_lines is None and head.fit() else 0
    header = rows[index]
    below = [row.words for row in rows[index + 1 :] if len(row.fields) >= len(header.fields)]
    over_numbers = [word for at, word in enumerate(header.words) if _are_numbers([words[at] for words in below])]
    is_like_data = any(map(is_number, header.words)) and all(is_number(word) or not word for word in over_numbers)
    if is_like_data and options.header is None and not header.status:
        problem = "this row could be a header or data. Pass header=True if it names the columns, or else header=False."
        raise HeadError(problem, header.start)
    # With just two columns, a lone value could also be the header of one column whose values hold the delimiter.
    are_titles = all(sum(map(bool, row.words)) == 1 and (head.width > 2 or len(row.fields) > 1) for row in rows[:index])
    # And a single word is as likely a name as a title.
    are_titles = are_titles and (index != 1 or len("".join(rows[0].words).split()) > 1)
    is_unsure = not _is_set_off(rows, index) and (is_like_data or not (are_titles or over_numbers))
    has_data_above = any(is_number(row.words[0]) for row in _filled(rows[:index]))
    if is_unsure or has_data_above or (options.skip_lines is None and _is_over_header(rows[index:])):
        problem = "this row could be the header or a title. Pass skip_lines, the number of lines above the header."
        raise HeadError(problem, rows[0].start)
    return index


def _likely_header(head: Head) -> int:
    """The first row that names each column in use. The first column may be a nameless row number."""
    rows = head.rows
    regular = [row for row in rows if len(row.fields) == head.width]
    used = [at for at in range(1, head.width) if any(row.fields[at].strip() for row in regular)]
    for index, row in enumerate(rows):
        # Trailing delimiters, in the header or below it, make the widths differ.
        named_width = max((at + 1 for at, word in enumerate(row.words) if word), default=0)
        is_wide_enough = len(row.fields) == head.width or (used and named_width == used[-1] + 1)
        if is_wide_enough and all(row.fields[at].strip() for at in used):
            is_data = any(map(is_number, row.words)) and sum(map(bool, rows[0].words)) > 1
            return 0 if is_data and not _is_set_off(rows, index) else index
    return 0


def _filled(rows: list[Row]) -> list[Row]:
    """Those that have several values, and are no comments."""
    return [row for row in rows if sum(map(bool, row.words)) > 1 and not row.fields[0].startswith(b"#")]


def _is_over_header(rows: list[Row]) -> bool:
    """Whether the first row is set off from a row of names over numbers, as a title with a delimiter in it would be."""
    if len(rows) < 3 or not _is_set_off(rows, 1) or rows[2].follows_blank or not all(map(_is_name, rows[1].words)):
        return False
    below = [row.words for row in rows[2:] if len(row.fields) == len(rows[1].fields)]
    return any(_are_numbers(list(words)) for words in zip(*below, strict=True))


def _is_set_off(rows: list[Row], index: int) -> bool:
    """Whether a blank row or comment marks part the rows before `index` from it."""
    return rows[index].follows_blank or all(row.fields[0].startswith(b"#") for row in rows[:index])


def _are_numbers(words: list[str]) -> bool:
    return 2 * sum(map(is_number, words)) > sum(map(bool, words))


def _check_encoding(row: Row, codec: str) -> None:
    try:
        b",".join(row.fields).decode()
    except UnicodeDecodeError:
        raise HeadError(encoding_problem(codec), row.start) from None
    if any(b"\0" in field for field in row.fields):
        raise HeadError(encoding_problem(codec).replace("cp1252", "utf-16"), row.start)


def _named_layout(head: Head, header: Row, rows: list[Row], schema: Schema, codec: str) -> tuple[Layout, list[str]]:
    words, names = header.words, _names_in(header)
    columns = list(schema.columns)
    forms = [list(map(form, names)) for form in _NAME_FORMS]
    found = [_matches(str(column.name), forms) for column in columns]
    taken = {at for matches in found for at in matches}
    is_named = [
        bool(word) or any(b"".join(row.fields[at : at + 1]).strip() for row in rows) for at, word in enumerate(words)
    ]
    others = [at for at in range(len(words)) if at not in taken and is_named[at]]
    if schema.takes_rest:
        _check_encoding(header, codec)
        columns += [Column(names[at], None) for at in others]
        found += [_matches(names[at], forms) for at in others]
        in_file_order = sorted(range(len(found)), key=found.__getitem__)
        found, columns = [found[at] for at in in_file_order], [columns[at] for at in in_file_order]
        others = []
    if not columns:
        raise HeadError("the header is blank. Pass skip_lines, the number of lines above the header.", header.start)
    positions = tuple(matches[0] for matches in found)
    for column, matches in zip(columns, found, strict=True):
        if len(matches) > 1 or positions.count(matches[0]) > 1:
            problem = f"the name {column.name!r} is not unique. Choose the columns by position, with header=True."
            raise HeadError(problem, header.start)
    needed = 1 + max([*positions, *(at for at, named in enumerate(is_named) if named)])
    width = _padded_width(rows, needed, len(words))
    unused = [at for at in range(width) if at >= len(words) or (schema.has_all and not is_named[at])]
    layout = Layout(head.dialect, tuple(columns), positions, width, tuple(at for at in unused if at not in positions))
    return layout, [names[at] for at in others]


def _numbered_layout(head: Head, rows: list[Row], schema: Schema) -> Layout:
    if schema.positions is not None:
        return Layout(head.dialect, schema.columns, schema.positions, max(head.width, max(schema.positions) + 1))
    columns = schema.columns or (Column(None, None),) * (head.width if head.fit() else 1)
    width = _padded_width(rows, len(columns), len(columns))
    return Layout(head.dialect, columns, tuple(range(len(columns))), width, tuple(range(len(columns), width)))


def _padded_width(rows: list[Row], needed: int, otherwise: int) -> int:
    """The width of the rows if they all differ from what is `needed` alike, by empty fields at their end."""
    widths = {len(row.fields) for row in rows}
    if len(widths) != 1 or min(widths) < needed or any(b"".join(row.fields[otherwise:]).strip() for row in rows):
        return otherwise
    return min(widths)


def _with_spelling(layout: Layout, head: Head, header: Row | None, rows: list[Row], options: CsvOptions) -> Layout:
    """The layout with this file's decimal mark, and its spaces after delimiters."""
    dialect = layout.dialect
    delimiter = chr(dialect.delimiter)
    if options.known_decimal is None and delimiter != ",":
        numeric = [
            at for at, column in zip(layout.positions, layout.columns, strict=True) if column.type not in TEXT_TYPES
        ]
        table = [row.words for row in rows if len(row.fields) == layout.width]
        columns = ([words[at] for words in table] for at in numeric)
        mark = decimal_mark(delimiter, (word for words in columns if _are_numbers(words) for word in words))
        dialect = dialect._replace(decimal=ord(mark or "\0"))
    first = header or head.rows[0]
    if options.trim_spaces is None and len(first.fields) > 1 and delimiter != " " and (header or len(first.fields) > 2):
        line = head.text[first.start : first.stop]
        dialect = dialect._replace(trims_spaces=line.count(f"{delimiter} ".encode()) == line.count(dialect.delimiter))
    return layout._replace(dialect=dialect)
