"""Operators whose positions convert to and from counts, so that they can resume on another number of ranks."""

from collections.abc import Callable

from aiorecords.engine import Position, ShardSpec, Unary, operator
from aiorecords.ops.sharding.epoch_lengths import EpochLengths


@operator
class Countable(Unary):
    """An operator whose positions convert to counts. The defaults suit one output per input, at the same position."""

    keeps_length = True

    def commutes_with(self, shard: ShardSpec) -> bool:
        return True

    def input_position(self, position: Position) -> Position:
        """The input's position within this operator's."""
        return position

    def count_at(self, position: Position, input_count: int, epochs: EpochLengths) -> int:
        """How many elements come before `position`, given how many of the input's come before `input_position`."""
        return input_count

    def position_at(self, count: int, input_at: Callable[[int], Position], epochs: EpochLengths) -> Position:
        """The position after `count` elements. `input_at` gives the same for the input."""
        return input_at(count)
