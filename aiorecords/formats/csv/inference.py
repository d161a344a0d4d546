"""Choosing each column's type from a sample. A type is chosen only if it holds every sampled value unchanged."""

import logging
import math
import re

import numpy as np

from aiorecords.errors import ParseError
from aiorecords.formats.csv.columns import Column
from aiorecords.formats.csv.head import is_number
from aiorecords.formats.csv.parser import Look, shown
from aiorecords.values.composite import Array

_log = logging.getLogger("aiorecords.csv")

_GROUPED_NUMBER = re.compile(
    r"[-+\u2212]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?|[-+\u2212]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", re.ASCII
)
_SPACED_NUMBER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([ '\xa0\u202f]\d{3})+[.,]\d+", re.ASCII)
_AMOUNT = re.compile(r"-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]* ?[$€£¥%]")


def inferred(column: Column, looks: Array) -> Column:
    seen = set(np.flatnonzero(np.bincount(looks)).tolist())
    if seen <= {Look.INTEGER, Look.LONG_INTEGER}:
        return Column(column.name, "int64", None, is_inferred=True)
    if seen <= {Look.INTEGER, Look.FLOAT, Look.MISSING} and seen != {Look.MISSING}:
        return Column(column.name, "float64", math.nan, is_inferred=True)
    if seen == {Look.BOOL}:
        return Column(column.name, "bool", None, is_inferred=True)
    return Column(column.name, "str", "", is_inferred=True)


def check_text(name: str, label: str, looks: Array, values: Array) -> None:
    """Speak up about a column that is text only because of how a few of its numbers are written."""
    texts = values[looks == Look.TEXT]
    number_count = np.isin(looks, [Look.INTEGER, Look.LONG_INTEGER, Look.FLOAT]).sum()
    if not len(texts) or Look.IDENTIFIER in looks:
        return
    words = (text.decode(errors="replace").strip() for text in texts)
    if all(is_number(word) or _GROUPED_NUMBER.fullmatch(word) or _SPACED_NUMBER.fullmatch(word) for word in words):
        raise ParseError(
            f"{name}: column {label} has values such as {shown(texts[0])}, which could be read in more than one way. "
            "Say how numbers are written, as in decimal=',' and thousands='.', or give the column as str in columns.",
            url=name,
        )
    if number_count >= len(texts) or all(_AMOUNT.fullmatch(text.decode(errors="replace").strip()) for text in texts):
        _log.warning(
            "%s: column %s holds numbers, but is read as text because of values such as %s. "
            "Give its type in columns, or list such values in na_values.",
            name,
            label,
            shown(texts[0]),
        )
