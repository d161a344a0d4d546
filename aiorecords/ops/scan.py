"""`scan`: a map that carries the user's state, here called the carry, from element to element.

A carry of a few numbers goes into checkpoints. Any other is made again on resume, by replaying the input from the last
carry that did fit, or from the start.
"""

import copy
import json
import re
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from aiorecords.engine import Chunk, Position, Scope, Stage, Stateful, Traits, Unary, operator
from aiorecords.engine.checkpoint.state import START, invalid_state, require
from aiorecords.engine.chunk import CHUNK_BYTES
from aiorecords.engine.exception_wrapping import wrap_for_loop
from aiorecords.engine.skipping import can_skip
from aiorecords.errors import ArgumentTypeError
from aiorecords.ops.execution.sizing import MAX_GROWTH, TASK_SECONDS, TIME_MARGIN
from aiorecords.values import nested
from aiorecords.values.items import Objects
from aiorecords.versioning import known_as
from aiorecords.workers.limits import Limiter, TaskLimits, TaskMeter
from aiorecords.workers.steps import Step, apply_steps

MAX_CARRY_CHARACTERS = 2048
LIMITS = TaskLimits(TIME_MARGIN * TASK_SECONDS, CHUNK_BYTES)


class ScanState(NamedTuple):
    input: Position = START
    carry: list[Any] | None = None
    """The encoded leaves of the carry at that position. None stands for the initial one."""


@operator
class Scan(Unary, Stateful):
    name = "scan"
    state_type = ScanState
    keeps_length = True
    initial_state: Any
    fn: Callable[[Any, Any], Any]

    @property
    def traits(self) -> Traits:
        initial = self.initial_state
        advice = "A scan runs on one thread, so move the work that needs no state into a map."
        return Traits(advice=advice, functions=(self.fn, known_as("initial_state", lambda: initial, initial)))

    async def chunks(self, scope: Scope, state: ScanState) -> Stage:
        cursor, initial = self.source.open(scope, state.input), self.initial_state
        carry = copy.deepcopy(initial) if state.carry is None else _decode(state.carry, initial)
        thread, stop = scope.thread_pool(1, "scan"), threading.Event()
        scope.on_close(stop.set)

        def advance(element: Any) -> Any:
            nonlocal carry
            result = self.fn(carry, element)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ArgumentTypeError("The function in scan must return a pair: (new_state, output).")
            carry, output = result
            return nested.deep_copy(output)  # The output may be the carry itself, which later calls change.

        steps, skip, size = [Step(advance, label="scan")], 0, 1
        while chunk := await cursor.pull(size):
            if (encoded := _encode(carry, initial)) is not None:
                state, skip = ScanState(chunk.position, encoded), 0
            elements, started = chunk.items.tolist(), perf_counter()
            while elements:
                meter = TaskMeter(Limiter(nested.estimate_bytes), LIMITS, stop)
                results, consumed, error, _, nbytes = await scope.work(apply_steps, steps, elements, meter, pool=thread)
                if results:
                    yield Chunk(Objects(results, nbytes), None if state.carry is None else state, skip)
                    skip += consumed
                if error is not None:
                    if not scope.settings.on_skip or not can_skip(error):
                        raise wrap_for_loop(error)
                    scope.settings.on_skip(error)
                elements = elements[consumed + (error is not None) :]
            size = max(1, min(MAX_GROWTH * size, int(TASK_SECONDS * len(chunk.items) / (perf_counter() - started))))


def _encode(carry: Any, like: Any) -> list[Any] | None:
    """The leaves of `carry` as JSON, if they are few numbers and `like` has the same structure."""
    try:
        if nested.estimate_bytes(carry) > 4 * MAX_CARRY_CHARACTERS or _structure(carry) != _structure(like):
            return None
        leaves = [_encode_leaf(leaf) for leaf in nested.leaves(carry)]
    except TypeError:
        return None
    return leaves if len(json.dumps(leaves)) <= MAX_CARRY_CHARACTERS else None


def _structure(value: Any) -> object:
    parts = nested.children(value)
    if parts is None:
        return None
    twin = nested.builder(value)(list(parts.values()))
    if type(twin) is not type(value) or getattr(twin, "__dict__", {}).keys() != getattr(value, "__dict__", {}).keys():
        raise TypeError  # Its parts alone would not bring it back.
    return type(value), [(key, _structure(part)) for key, part in parts.items()]


def _encode_leaf(leaf: Any) -> Any:
    if leaf is None or type(leaf) is bool:
        return leaf
    if type(leaf) is int:
        return ["int", hex(leaf)]
    if type(leaf) is float:
        return ["float", leaf.hex()]
    if type(leaf) is list:
        return ["list", *map(_encode_leaf, leaf)]
    if (type(leaf) is np.ndarray or isinstance(leaf, np.generic)) and leaf.dtype.kind in "biufc":
        return ["array" if type(leaf) is np.ndarray else "scalar", leaf.dtype.str, leaf.shape, leaf.tobytes().hex()]
    raise TypeError


def _decode(leaves: list[Any], like: Any) -> Any:
    require(len(leaves) == len(nested.leaves(like)), "scan")
    decoded = map(_decode_leaf, leaves)
    return nested.map_leaves(lambda _: next(decoded), like)


def _decode_leaf(leaf: Any) -> Any:
    match leaf:
        case ["int", text]:
            return int(text, 16)
        case ["float", text]:
            return float.fromhex(text)
        case ["list", *entries]:
            return list(map(_decode_leaf, entries))
        case [kind, dtype, shape, text] if re.fullmatch(r"[<>|][biufc][0-9]+", dtype):
            array = np.frombuffer(bytearray.fromhex(text), dtype).reshape(shape)
            return array if kind == "array" else array[()]
        case None | bool():
            return leaf
    raise invalid_state("scan")
