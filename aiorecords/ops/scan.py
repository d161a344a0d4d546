"""A map that carries a state from element to element.

A state made of a few numbers goes into the marks. Any other is made again on resume, by replaying the input from the
last state that did fit, or from the start.
"""

import copy
import json
import re
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from aiorecords.engine.base_exceptions import wrap_for_loop
from aiorecords.engine.checkpoint.validation import misfit
from aiorecords.engine.chunk import START, Chunk, Mark, Stage
from aiorecords.engine.plan import Marked, Unary, operator
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentTypeError
from aiorecords.ops.execution.tasks import MAX_GROWTH, PIECE_SECONDS
from aiorecords.ops.ignore_errors import can_skip
from aiorecords.values import nested
from aiorecords.values.items import Objects
from aiorecords.workers.steps import Step, apply_steps

MAX_STATE_CHARACTERS = 2048


@operator
class Scan(Unary, Marked):
    name = "scan"
    keeps_length = True
    advice = "A scan runs on one thread, so move the work that needs no state into a map."
    initial_state: Any
    fn: Callable[[Any, Any], Any]

    def functions(self) -> tuple[Callable[..., Any], ...]:
        state = self.initial_state
        return self.fn, lambda: state

    async def chunks(self, scope: Scope, mark: Mark) -> Stage:
        cursor = self.source.open(scope, mark[0] if mark else START)
        state = _decode(mark[1], self.initial_state) if mark else copy.deepcopy(self.initial_state)
        thread, stop = scope.thread_pool(1, "scan"), threading.Event()
        scope.on_close(stop.set)

        def advance(element: Any) -> Any:
            nonlocal state
            result = self.fn(state, element)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ArgumentTypeError("The function in scan must return a pair: (new_state, output).")
            state, output = result
            return nested.deep_copy(output)  # The output may be the state itself, which later calls change.

        steps, skip, size = [Step(advance, label="scan")], 0, 1
        while chunk := await cursor.pull(size):
            if (encoded := _encode(state, self.initial_state)) is not None:
                mark, skip = (chunk.position, encoded), 0
            elements, started = chunk.items.tolist(), perf_counter()
            while elements:
                results, consumed, error, _ = await scope.work(apply_steps, steps, elements, stop, pool=thread)
                if results:
                    yield Chunk(Objects(results), mark, skip)
                    skip += consumed
                if error is not None:
                    if not scope.setting.on_skip or not can_skip(error):
                        raise wrap_for_loop(error)
                    scope.setting.on_skip(error)
                elements = elements[consumed + 1 :]
            size = max(1, min(MAX_GROWTH * size, int(PIECE_SECONDS * len(chunk.items) / (perf_counter() - started))))


def _encode(state: Any, like: Any) -> list[Any] | None:
    """The leaves of `state` as JSON, if they are few numbers and `like` has the same structure."""
    try:
        if nested.estimate_bytes(state) > 4 * MAX_STATE_CHARACTERS or _outline(state) != _outline(like):
            return None
        leaves = [_encode_leaf(leaf) for leaf in nested.leaves(state)]
    except TypeError:
        return None
    return leaves if len(json.dumps(leaves)) <= MAX_STATE_CHARACTERS else None


def _outline(value: Any) -> object:
    parts = nested.children(value)
    if parts is None:
        return None
    twin = nested.builder(value)(list(parts.values()))
    if type(twin) is not type(value) or getattr(twin, "__dict__", {}).keys() != getattr(value, "__dict__", {}).keys():
        raise TypeError  # Its parts alone would not bring it back.
    return type(value), [(key, _outline(part)) for key, part in parts.items()]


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
    if len(leaves) != len(list(nested.leaves(like))):
        raise misfit("scan")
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
    raise misfit("scan")
