"""Running a plan: stages on a private event loop, chunks between them, and checkpoints to resume from.

These are the names that operators are written with, and `checkpoint.state` has those for their states.
`Plan` is the contract.
"""

from aiorecords.calls import Call
from aiorecords.engine.checkpoint.state import Position
from aiorecords.engine.chunk import Chunk, Stage
from aiorecords.engine.plan import Length, Nary, Plan, Stateful, Unary, operator
from aiorecords.engine.scope import Scope
from aiorecords.engine.traits import ShardSpec, Traits
