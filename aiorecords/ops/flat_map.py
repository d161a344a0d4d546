"""`flat_map`: an interleave of one dataset at a time."""

from aiorecords.engine import operator
from aiorecords.ops.interleave import Interleave


@operator
class FlatMap(Interleave):
    name = "flat_map"
