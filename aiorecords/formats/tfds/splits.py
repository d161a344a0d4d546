"""Split expressions, such as `train[:75%]+test`, with the rounding of TFDS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aiorecords.errors import ArgumentError, ArgumentTypeError

_BOUND = r"(?:(-?[\d_.]+)(%|shard)?)?"
_TERM = re.compile(rf"([\w-]+)(?:(\[){_BOUND}(?:(:){_BOUND})?\])?")
_FORMS = "Write it like 'train', 'train[:75%]', 'train[100:200]', 'train[2shard:5shard]', 'train+test' or 'all'."


class SplitTerm(NamedTuple):
    """A part of an expression. Its bounds are in `unit`: "%", "shard", or "" for records."""

    name: str
    start: float | None = None
    stop: float | None = None
    unit: str = ""


class SplitSlice(NamedTuple):
    """Records of a split, counted through its shards in order."""

    name: str
    records: range

    def shards(self, lengths: Sequence[int]) -> Iterator[tuple[int, range]]:
        """The index of each shard that it reaches into, and its records there."""
        first = 0
        for index, length in enumerate(lengths):
            if rows := range(max(0, self.records.start - first), min(length, self.records.stop - first)):
                yield index, rows
            first += length

    def __str__(self) -> str:
        return f"{self.name}[{self.records.start}:{self.records.stop}]"


def parse_split(expression: object) -> list[SplitTerm]:
    if not isinstance(expression, str):
        raise ArgumentTypeError(f"split must be a str, not {type(expression).__name__}. {_FORMS}")
    return [_parse_term(text.strip()) for text in expression.split("+")]


def resolve_split(terms: Sequence[SplitTerm], splits: Mapping[str, Sequence[int]], folder: str) -> list[SplitSlice]:
    """The slices that are not empty, given the lengths of each split's shards."""
    slices = []
    for term in terms:
        if term.name != "all" and term.name not in splits:
            raise ArgumentError(f"{folder} has no split {term.name!r}. {_listed(splits)}")
        names = splits if term.name == "all" else [term.name]
        slices += [SplitSlice(name, _records(term, splits[name])) for name in names]
    if not any(each.records for each in slices):
        raise ArgumentError(f"The split selects no records of {folder}. {_listed(splits)}")
    return [each for each in slices if each.records]


def _parse_term(text: str) -> SplitTerm:
    def error(problem: str) -> ArgumentError:
        return ArgumentError(f"The split {text!r} {problem}. {_FORMS}")

    if not (match := _TERM.fullmatch(text)):
        raise error("cannot be parsed")
    name, bracket, first, first_unit, colon, last, last_unit = match.groups()
    if not bracket:
        return SplitTerm(name)
    unit = first_unit or last_unit or ""
    if name == "all":
        raise error("slices 'all', which takes no slice")
    if last_unit not in (None, unit):
        raise error("has two units")
    if not (first or last) or not (colon or unit == "shard"):
        raise error("needs a colon and a bound, unless it names one shard")
    try:
        start, stop = (None if bound is None else (float if unit == "%" else int)(bound) for bound in (first, last))
    except ValueError:
        raise error("has a bound that is not a whole number or a percentage") from None
    if unit == "%" and max(abs(start or 0), abs(stop or 0)) > 100:
        raise error("has a percentage beyond 100")
    return SplitTerm(name, start, stop if colon else int(first) + 1, unit)


def _records(term: SplitTerm, lengths: Sequence[int]) -> range:
    total = sum(lengths)

    def position(bound: float, is_stop: bool) -> int:
        if term.unit == "shard":
            # A stop of 0 is the end, so that [-1shard] means the last shard.
            return sum(lengths[: int(bound) + (len(lengths) if is_stop and bound <= 0 else 0)])
        # In this order, and with halves going to the even number, or a boundary would differ from TFDS's by one.
        at = round(bound * total / 100.0) if term.unit else int(bound)
        if abs(at) > total:
            raise ArgumentError(f"The bound {at} lies beyond the {total} records of the split {term.name!r}.")
        return at + total if at < 0 else at

    start = 0 if term.start is None else position(term.start, False)
    return range(start, total if term.stop is None else position(term.stop, True))


def _listed(splits: Mapping[str, Sequence[int]]) -> str:
    listed = [f"{name!r} ({sum(lengths):,} records)" for name, lengths in list(splits.items())[:50]]
    return f"Its splits are {', '.join(listed)}{', and more' * (len(splits) > 50)}." if splits else "It has no splits."
