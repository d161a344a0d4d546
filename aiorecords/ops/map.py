"""`map`: a user's function replaces each element. ops/execution runs it."""

from aiorecords.engine import operator
from aiorecords.ops.execution.elementwise import Elementwise
from aiorecords.ops.sharding.countable import Countable


@operator
class Map(Elementwise, Countable):
    name = "map"
