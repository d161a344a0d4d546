"""Inferring the layout of a file's rows from its head: where they begin, which fields are wanted, and the dialect."""

from collections import Counter
from typing import NamedTuple

from aiorecords.formats.csv import header as headers
from aiorecords.formats.csv import sniffing
from aiorecords.formats.csv.columns import TEXT_TYPES, CsvColumn, CsvSchema
from aiorecords.formats.csv.dialect import CsvOptions
from aiorecords.formats.csv.parser import CsvLayout, malformed_problem
from aiorecords.formats.csv.sniffing import CsvHead, CsvRow, SniffError


class SniffedLayout(NamedTuple):
    layout: CsvLayout
    start: int
    """The offset in the head at which the rows begin."""
    other_names: list[str]
    """The names in the header that no column asked for."""
    skipped_row_count: int
    """How many rows of several values lie above a header that was guessed."""


def sniff_layout(
    text: bytes, is_final: bool, schema: CsvSchema, options: CsvOptions, codec: str
) -> SniffedLayout | None:
    """Infer the layout of the file that starts with `text`. None if that has only blank rows."""
    heads = sniffing.candidate_heads(text, is_final, options)
    heads = [head for head in heads if head.rows] if heads[0].rows else []
    if not heads:
        return None
    is_by_name = schema.is_named and schema.positions is None and options.header is not False
    if is_by_name and schema.columns:
        head, index = headers.header_with_names(heads, schema, options, codec)
    else:
        head = _head_for(heads, schema)
        has_header = is_by_name or options.header
        if has_header is None:
            has_header = headers.starts_with_header(head, schema)
        index = headers.guess_header(head, options) if has_header else -1
    header = head.rows[index] if index >= 0 else None
    if header and header.status:
        raise SniffError(malformed_problem(head.dialect, header.status), header.start)
    rows = head.rows[index + 1 :]
    if header and is_by_name:
        layout, other_names = _named_layout(head, header, rows, schema, codec)
    else:
        layout, other_names = _numbered_layout(head, rows, schema), []
    layout = _with_dialect(layout, head, header, rows, options)
    skipped = [] if header is None or (is_by_name and schema.columns) else headers.filled_rows(head.rows[:index])
    return SniffedLayout(layout, header.stop if header else head.start, other_names, len(skipped))


def _head_for(heads: list[CsvHead], schema: CsvSchema) -> CsvHead:
    if schema.takes_rest or schema.positions is not None:
        return sniffing.best_head(heads)
    return sniffing.best_head([head for head in heads if head.width == len(schema.columns)] or heads)


def _named_layout(
    head: CsvHead, header: CsvRow, rows: list[CsvRow], schema: CsvSchema, codec: str
) -> tuple[CsvLayout, list[str]]:
    words, names = header.words, headers.names_in(header)
    columns = list(schema.columns)
    index = headers.NameIndex(names)
    found = [index.matches(str(column.name)) for column in columns]
    taken = {at for matches in found for at in matches}
    is_named = [
        bool(word) or any(b"".join(row.fields[at : at + 1]).strip() for row in rows) for at, word in enumerate(words)
    ]
    others = [at for at in range(len(words)) if at not in taken and is_named[at]]
    if schema.takes_rest:
        headers.check_encoding(header, codec)
        columns += [CsvColumn(names[at], None) for at in others]
        found += [index.matches(names[at]) for at in others]
        in_file_order = sorted(range(len(found)), key=found.__getitem__)
        found, columns = [found[at] for at in in_file_order], [columns[at] for at in in_file_order]
        others = []
    if not columns:
        raise SniffError("the header is blank. Pass skip_lines, the number of lines above the header.", header.start)
    positions = tuple(matches[0] for matches in found)
    uses = Counter(positions)
    for column, matches in zip(columns, found, strict=True):
        if len(matches) > 1 or uses[matches[0]] > 1:
            problem = f"the name {column.name!r} is not unique. Choose the columns by position, with header=True."
            raise SniffError(problem, header.start)
    needed = 1 + max([*positions, *(at for at, named in enumerate(is_named) if named)])
    width = _padded_width(rows, needed, len(words))
    unused = [at for at in range(width) if at >= len(words) or (schema.has_all and not is_named[at])]
    layout = CsvLayout(head.dialect, tuple(columns), positions, width, tuple(at for at in unused if at not in uses))
    return layout, [names[at] for at in others]


def _numbered_layout(head: CsvHead, rows: list[CsvRow], schema: CsvSchema) -> CsvLayout:
    if schema.positions is not None:
        return CsvLayout(head.dialect, schema.columns, schema.positions, max(head.width, max(schema.positions) + 1))
    columns = schema.columns or (CsvColumn(None, None),) * (head.width if head.score() else 1)
    width = _padded_width(rows, len(columns), len(columns))
    return CsvLayout(head.dialect, columns, tuple(range(len(columns))), width, tuple(range(len(columns), width)))


def _padded_width(rows: list[CsvRow], needed: int, otherwise: int) -> int:
    """The width that all `rows` share, if it is at least `needed` and fields past `otherwise` are empty.

    This allows for trailing delimiters. In any other case the result is `otherwise`.
    """
    widths = {len(row.fields) for row in rows}
    if len(widths) != 1 or min(widths) < needed or any(b"".join(row.fields[otherwise:]).strip() for row in rows):
        return otherwise
    return min(widths)


def _with_dialect(
    layout: CsvLayout, head: CsvHead, header: CsvRow | None, rows: list[CsvRow], options: CsvOptions
) -> CsvLayout:
    """`layout` with this file's decimal mark, and whether it has spaces after delimiters."""
    dialect = layout.dialect
    delimiter = chr(dialect.delimiter)
    if options.known_decimal is None and delimiter != ",":
        numeric = [
            at for at, column in zip(layout.positions, layout.columns, strict=True) if column.type not in TEXT_TYPES
        ]
        table = [row.words for row in rows if len(row.fields) == layout.width]
        columns = ([words[at] for words in table] for at in numeric)
        values = (word for words in columns if sniffing.are_numbers(words) for word in words)
        mark = sniffing.decimal_mark(delimiter, values)
        dialect = dialect._replace(decimal=ord(mark or "\0"))
    first = header or head.rows[0]
    if options.trim_spaces is None and len(first.fields) > 1 and delimiter != " " and (header or len(first.fields) > 2):
        line = head.text[first.start : first.stop]
        dialect = dialect._replace(trims_spaces=line.count(f"{delimiter} ".encode()) == line.count(dialect.delimiter))
    return layout._replace(dialect=dialect)
