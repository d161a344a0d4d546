"""`group_by_window`: elements collected by key, and reduced as each key's group fills."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aiorecords.arguments import check_int
from aiorecords.engine import Call, Chunk, Plan, Position, Scope, ShardSpec, Stage, Stateful, Traits, Unary, operator
from aiorecords.engine.checkpoint.buffered_input import BufferedInput, PositionLog
from aiorecords.engine.checkpoint.state import START, Count
from aiorecords.engine.traits import Batching
from aiorecords.ops.execution.elementwise import function_call
from aiorecords.ops.from_items import FromItems
from aiorecords.ops.map import Map
from aiorecords.values.items import Objects
from aiorecords.versioning import known_as

Function = Callable[..., Any]


def groups(source: Plan, key_func: Function, size: int | None, size_func: Function | None) -> Plan:
    size_func = size_func or known_as("window_size", lambda _: size, size)
    return Group(with_keys(source, Group.name, key_func, size_func), Call.of(Group.name, size))


def reducer(reduce_func: Function, make_dataset: Callable[[Plan], Any]) -> Function:
    """The function for the `flat_map` that follows the groups."""
    return known_as("reduce_func", lambda group: reduce_func(group[0], make_dataset(FromItems(group[1]))), reduce_func)


def with_keys(source: Plan, operator_name: str, key_func: Function, size_func: Function) -> Plan:
    """The input of `Group`: `(key, size of the key's group, element)`."""

    def keyed(element: Any) -> tuple[Any, int, Any]:
        key = key_func(element)
        key = key.item() if isinstance(key, np.generic | np.ndarray) else key
        hash(key)  # Raises here, where the error can name the function.
        return key, check_int("window_size", size_func(key), 1), element

    return Map(source, known_as("key_func", keyed, key_func, size_func), function_call(operator_name, key_func))


class GroupState(NamedTuple):
    """Holds no keys or elements: replaying the input from the oldest open group rebuilds them."""

    input: Position = START
    ordinal: Count = 0
    """The number of the input's element at that position."""
    resume_at: Count = 0
    """The number of the first element that had not been read."""
    firsts: Sequence[Count] = ()
    """The number of each open group's first element."""


class _OpenGroup(NamedTuple):
    first_ordinal: int
    elements: list[Any]


@operator
class Group(Unary, Stateful):
    """Turns `(key, size, element)` into `(key, elements)` as each key's group fills."""

    name = "group_by_window"
    state_type = GroupState
    traits = Traits(stage_name="group", batching=Batching())
    call: Call

    def identity(self) -> Call:
        return self.call

    def commutes_with(self, shard: ShardSpec) -> bool:
        return shard.rebatches and not shard.even

    async def chunks(self, scope: Scope, state: GroupState) -> Stage:
        source, positions = BufferedInput(scope, self.source, "group", state.input, state.ordinal), PositionLog()
        groups: dict[Hashable, _OpenGroup] = {}
        began = set(state.firsts)
        while count := await source.replay(state.resume_at):
            positions.add(source.cursor.position, source.ordinal)
            for ordinal, (key, _, element) in enumerate(source.take(count).tolist(), source.ordinal - count):
                if key not in groups and ordinal in began:
                    groups[key] = _OpenGroup(ordinal, [])
                if key in groups:
                    groups[key].elements.append(element)
        while True:
            count = await source.fill()
            positions.add(source.cursor.position, source.ordinal)
            firsts = [group.first_ordinal for group in groups.values()]
            state = GroupState(*positions.back_to(min(firsts, default=source.ordinal)), source.ordinal, firsts)
            full = _add(groups, source.take(count).tolist(), source.ordinal - count) if count else _flush(groups)
            if full:
                yield Chunk(Objects(full), state)
            if not count and not source.continue_after_flush():
                return


def _add(groups: dict[Hashable, _OpenGroup], entries: list[Any], first_ordinal: int) -> list[Any]:
    """Add each entry to its group, and return the groups that filled."""
    full = []
    for ordinal, (key, size, element) in enumerate(entries, first_ordinal):
        group = groups.get(key) or groups.setdefault(key, _OpenGroup(ordinal, []))
        group.elements.append(element)
        if len(group.elements) >= size:
            full.append((key, groups.pop(key).elements))
    return full


def _flush(groups: dict[Any, _OpenGroup]) -> list[Any]:
    """Remove and return the groups that never filled: by key as in tf.data, or by age if the keys have no order."""
    try:
        keys = sorted(groups)
    except TypeError:
        keys = list(groups)
    return [(key, groups.pop(key).elements) for key in keys]
