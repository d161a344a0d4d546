"""Reading CSV bytes without the engine."""

from aiorecords.formats.csv.columns import schema_of
from aiorecords.formats.csv.dialect import CsvOptions
from aiorecords.formats.csv.format import CsvFormat
from tests.support.splitting import split, split_every_way


def read(data, columns=None, *, first=None, skip=False, every_way=False, select_cols=None, **options):
    """Split `data` as a file that comes after the file `first`, if that is given."""
    data, first = (
        each.encode() if isinstance(each, str) else each for each in (data, data if first is None else first)
    )
    format = CsvFormat(schema_of(columns, select_cols), CsvOptions(**options)).inferred("f", first, True)
    return (split_every_way if every_way else split)(format, data, skip=skip)


def rows(data, columns=None, **options):
    result = read(data, columns, **options)
    if result.error:
        raise result.error
    return result.elements
