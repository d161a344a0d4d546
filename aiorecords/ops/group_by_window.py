"""`group_by_window`: elements collected by key, and reduced as each key's group fills."""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from aiorecords.arguments import check_int
from aiorecords.engine import Call, Chunk, Plan, Position, Scope, ShardSpec, Stage, Stateful, Traits, Unary, operator
from aiorecords.engine.checkpoint.held_input import HeldInput, HeldState
from aiorecords.engine.checkpoint.state import START, Count, InputState, restore
from aiorecords.engine.traits import Batching
from aiorecords.ops.execution.elementwise import function_call
from aiorecords.ops.from_items import FromItems
from aiorecords.ops.map import Map
from aiorecords.values.items import Objects
from aiorecords.versioning import known_as

Function = Callable[..., Any]

STATES_PER_REFILL = 4
"""A state lists every held element, so only this many are made while as many new elements come."""

MAX_NEEDLESS_ELEMENTS = 64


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
    """The state of version 1. It does not say which elements are held, so a resume finds the key of every one."""

    input: Position = START
    ordinal: Count = 0
    """The number of the input's element at that position."""
    resume_at: Count = 0
    """The number of the first element that had not been read."""
    firsts: Sequence[Count] = ()
    """The number of each open group's first element."""


class _OpenGroup(NamedTuple):
    ordinals: list[int]
    elements: list[Any]


@operator
class Group(Unary, Stateful):
    """Turns `(key, size, element)` into `(key, elements)` as each key's group fills."""

    name = "group_by_window"
    state_type = list[Any]  # A `HeldState` or a `GroupState`.
    traits = Traits(stage_name="group", batching=Batching())
    call: Call

    def identity(self) -> Call:
        return self.call

    def commutes_with(self, shard: ShardSpec) -> bool:
        return shard.rebatches and not shard.even

    async def chunks(self, scope: Scope, state: list[Any]) -> Stage:
        held = HeldInput(scope, self.source, "group")
        groups = await self._replayed(held, state)
        source, next_state_at = held.input, 0
        while True:
            count = await source.fill()
            held.note_position()
            if source.ordinal >= next_state_at:
                ordinals = np.sort(np.fromiter(chain(*(group.ordinals for group in groups.values())), np.int64))
                position = Position(_shortest(held.state(ordinals), len(ordinals), groups))
                next_state_at = source.ordinal + len(ordinals) // STATES_PER_REFILL
            full = _add(groups, source.take(count).tolist(), source.ordinal - count) if count else _flush(groups)
            if full:
                yield (chunk := Chunk(Objects(full), *position))
                position = chunk.end
            if not count and not source.continue_after_flush():
                return

    async def _replayed(self, held: HeldInput, saved: list[Any]) -> dict[Hashable, _OpenGroup]:
        if len(saved) == len(HeldState._fields):
            began, replay = None, held.replay(restore(HeldState, saved, self.name))
        else:
            state = restore(GroupState, saved or None, self.name)
            began, replay = set(state.firsts), held.replay_all(InputState(state.input, state.ordinal), state.resume_at)
        groups: dict[Hashable, _OpenGroup] = {}
        async for ordinals, entries in replay:
            for ordinal, (key, _, element) in zip(ordinals.tolist(), entries.tolist(), strict=True):
                if key in groups or began is None or ordinal in began:
                    group = groups.get(key) or groups.setdefault(key, _OpenGroup([], []))
                    group.ordinals.append(ordinal)
                    group.elements.append(element)
        return groups


def _shortest(state: HeldState, held_count: int, groups: dict[Hashable, _OpenGroup]) -> HeldState | GroupState:
    """The state of version 1 where that costs a resume next to nothing more, since earlier releases read it."""
    start = state.starts[0]
    if state.resume_at - start.ordinal - held_count > MAX_NEEDLESS_ELEMENTS:
        return state
    return GroupState(*start, state.resume_at, [group.ordinals[0] for group in groups.values()])


def _add(groups: dict[Hashable, _OpenGroup], entries: list[Any], first_ordinal: int) -> list[Any]:
    """Add each entry to its group, and return the groups that filled."""
    full = []
    for ordinal, (key, size, element) in enumerate(entries, first_ordinal):
        ordinals, elements = groups.get(key) or groups.setdefault(key, _OpenGroup([], []))
        ordinals.append(ordinal)
        elements.append(element)
        if len(elements) >= size:
            full.append((key, groups.pop(key).elements))
    return full


def _flush(groups: dict[Any, _OpenGroup]) -> list[Any]:
    """Remove and return the groups that never filled: by key as in tf.data, or by age if the keys have no order."""
    try:
        keys = sorted(groups)
    except TypeError:
        keys = list(groups)
    return [(key, groups.pop(key).elements) for key in keys]
