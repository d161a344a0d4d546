"""Choosing each column's type from a sample. A type is chosen only if it holds every sampled value unchanged."""

import logging
import math
import re

import numpy as np

from aiorecords.errors import ParseError
from aiorecords.formats.csv.columns import CsvColumn
from aiorecords.formats.csv.parser import ValueClass, preview
from aiorecords.formats.csv.sniffing import is_number
from aiorecords.values.composite import Array

_log = logging.getLogger("aiorecords.csv")

_GROUPED_NUMBER = re.compile(
    r"[-+\u2212]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?|[-+\u2212]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", re.ASCII
)
_SPACED_NUMBER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([ '\xa0\u202f]\d{3})+[.,]\d+", re.ASCII)
_AMOUNT = re.compile(r"-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]* ?[$€£¥%]")


def inferred(column: CsvColumn, classes: Array) -> CsvColumn:
    seen = set(np.flatnonzero(np.bincount(classes)).tolist())
    if seen <= {ValueClass.INTEGER, ValueClass.LONG_INTEGER}:
        return CsvColumn(column.name, "int64", None, is_inferred=True)
    if seen <= {ValueClass.INTEGER, ValueClass.FLOAT, ValueClass.MISSING} and seen != {ValueClass.MISSING}:
        return CsvColumn(column.name, "float64", math.nan, is_inferred=True)
    if seen == {ValueClass.BOOL}:
        return CsvColumn(column.name, "bool", None, is_inferred=True)
    return CsvColumn(column.name, "str", "", is_inferred=True)


def check_text(name: str, label: str, classes: Array, values: Array) -> None:
    """Raise or warn about a column that is inferred as text only because of how its numbers are formatted."""
    texts = values[classes == ValueClass.TEXT]
    number_count = np.isin(classes, [ValueClass.INTEGER, ValueClass.LONG_INTEGER, ValueClass.FLOAT]).sum()
    if not len(texts) or ValueClass.IDENTIFIER in classes:
        return
    words = (text.decode(errors="replace").strip() for text in texts)
    if all(is_number(word) or _GROUPED_NUMBER.fullmatch(word) or _SPACED_NUMBER.fullmatch(word) for word in words):
        raise ParseError(
            f"{name}: column {label} has values such as {preview(texts[0])}, which could be read in more than one way. "
            "Say how numbers are written, as in decimal=',' and thousands='.', or give the column as str in columns.",
            url=name,
        )
    if number_count >= len(texts) or all(_AMOUNT.fullmatch(text.decode(errors="replace").strip()) for text in texts):
        _log.warning(
            "%s: column %s holds numbers, but is read as text because of values such as %s. "
            "Give its type in columns, or list such values in na_values.",
            name,
            label,
            preview(texts[0]),
        )
