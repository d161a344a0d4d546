"""The checkpoint format, and the counting of epochs. docs/resuming.md describes the format."""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import explained, misfit
from aiorecords.engine.chunk import START, Mark, Position
from aiorecords.engine.plan import Plan
from aiorecords.engine.run import Resized
from aiorecords.errors import CheckpointError

VERSION = 1
MAX_IDENTITY_CHARACTERS = 160
MAX_RANKS = 1 << 20

_to_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


@dataclass
class Start:
    """Where a pass begins."""

    epoch: int
    seeds: dict[Draws, int]
    position: Position = START
    breaks: dict[str, list[int]] = field(default_factory=dict)
    is_finished: bool = False
    resized: Resized | None = None


def begin(plan: Plan, epoch: int | None) -> Start:
    """The start of `epoch`, or else of the plan's next one."""
    if epoch is None:
        epoch = max((draws.next_epochs.get(view, 0) for draws, view in _views(plan)), default=0)
    return _claim(plan, Start(epoch, drawn_seeds(plan)))


def drawn_seeds(plan: Plan) -> dict[Draws, int]:
    return {draws: draws.drawn_seed for draws in _unseeded(plan)}


def resume(plan: Plan, state: object) -> Start:
    """The place that `state` was taken at. Later passes over the plan follow on from it."""
    check_ordered(plan)
    if not isinstance(state, Mapping) or "aiorecords_state" not in state:
        raise CheckpointError(f"This {type(state).__name__} is not a state. Pass what state_dict() returned.")
    if state["aiorecords_state"] != VERSION:
        raise CheckpointError(
            f"The state has format version {state['aiorecords_state']!r}, and this release reads up to version "
            f"{VERSION}. Upgrade aiorecords."
        )
    try:
        header = _header(state["pipeline"], state["epoch"], state["seeds"], state.get("resized"))
        is_intact = state["checksum"] == _checksum([state["mark"], state["breaks"]], header)
        is_intact &= _is_well_formed(state)
        # Copied, since the caller's lists are theirs to change.
        mark, breaks, resized = json.loads(_to_json([state["mark"], state["breaks"], state.get("resized")]))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        is_intact = False
    if not is_intact:
        raise CheckpointError("The state is damaged or was edited. Store it whole, as state_dict() returned it.")
    position, present = (mark, state["skip"]), _pipeline(plan)
    saved = _allowing_skips(state["pipeline"], present, plan)
    is_other_source = saved[0] != present[0] and saved[1:] == present[1:]
    try:
        taken = is_other_source and next(plan.walk()).take_over(plan, saved[0], state["epoch"], position, resized)
    except Exception as error:
        raise explained(error, "another rank")  # noqa: B904 - it sets the cause
    if taken:
        position, resized = taken
        if resized and not _is_well_formed({**state, "resized": resized}):
            raise misfit("another rank")
        if breaks:
            raise CheckpointError(
                "Only the rank that took this state can resume it, because an error cut one of its batches short."
            )
    else:
        _check_pipeline(saved, present)
    if len(state["seeds"]) != len(_unseeded(plan)):
        raise CheckpointError("The state is from another pipeline, which leaves another number of seeds to be drawn.")
    seeds = dict(zip(_unseeded(plan), state["seeds"], strict=True))
    return _claim(plan, Start(state["epoch"], seeds, position, breaks, state["finished"], resized))


def check_ordered(plan: Plan) -> None:
    for operator in plan.walk():
        if not operator.is_ordered:
            raise CheckpointError(
                f"This pipeline cannot be resumed, because the order of {operator.describe()} depends on timing. "
                "Leave out ordered=False, or read from a source that can be read again."
            )


class StateWriter:
    """Makes the states of one pass. Those of one chunk share nearly all the work."""

    def __init__(self, plan: Plan, start: Start) -> None:
        check_ordered(plan)
        self._pipeline = _pipeline(plan)
        self._epoch = start.epoch
        self._seeds = list(start.seeds.values())
        self._header = _header(self._pipeline, self._epoch, self._seeds, start.resized)
        self._resized = start.resized and _to_json(start.resized)
        self._mark: Mark = self
        self._breaks: object = None
        self._text = ""
        self._checksum = 0

    def write(self, mark: Mark, skip: int, breaks: dict[str, list[int]], is_finished: bool) -> dict[str, Any]:
        if mark is not self._mark or breaks is not self._breaks:
            self._mark, self._breaks, self._text = mark, breaks, _to_json([mark, breaks])
            self._checksum = zlib.crc32(self._text.encode(), self._header)
        mark, breaks = _from_json(self._text)[0]
        state = {
            "aiorecords_state": VERSION,
            "pipeline": self._pipeline.copy(),
            "epoch": self._epoch,
            "seeds": self._seeds.copy(),
            "mark": mark,
            "skip": skip,
            "breaks": breaks,
            "finished": is_finished,
            "checksum": self._checksum,
        }
        if self._resized:
            state["resized"] = _from_json(self._resized)[0]
        return state


def _is_well_formed(state: Mapping[str, Any]) -> bool:
    """Of all but the mark, which only the stages can judge. It may also raise."""
    resized = state.get("resized")
    if resized is None:
        resized = {"seed": 0, "turn": 0, "cuts": {}}
    cuts = [cut for epoch in resized["cuts"].values() for cut in epoch]
    counts = [state["epoch"], state["skip"], resized["turn"], *chain(*state["breaks"].values(), *chain(*cuts))]
    return (
        all(type(count) is int and count >= 0 for count in counts)
        and all(type(seed) is int for seed in [*state["seeds"], resized["seed"]])
        and all(0 < sum(ranks for ranks, _ in cut) <= MAX_RANKS for cut in cuts)
        and type(state["pipeline"]) is list
        and set(map(type, state["pipeline"])) == {str}
        and type(state["finished"]) is bool
    )


def _header(pipeline: list[str], epoch: int, seeds: list[int], resized: Resized | None) -> int:
    return _checksum([pipeline, epoch, seeds, resized] if resized else [pipeline, epoch, seeds])


def _checksum(value: object, start: int = 0) -> int:
    return zlib.crc32(_to_json(value).encode(), start)


def _pipeline(plan: Plan) -> list[str]:
    return [_shortened(identity) for operator in plan.walk() if (identity := operator.identity())]


def _shortened(identity: str) -> str:
    if len(identity) <= MAX_IDENTITY_CHARACTERS:
        return identity
    return f"{identity[: MAX_IDENTITY_CHARACTERS - 20]}... {hashing.digest(identity):016x}"


def _allowing_skips(saved: list[str], present: list[str], plan: Plan) -> list[str]:
    """`saved`, as if the steps that now skip damage always had. Going on past damage should not cost the epoch."""
    lenient = {_shortened(step.stricter_identity() or ""): _shortened(step.identity() or "") for step in plan.walk()}
    return [was if was == now else lenient.get(was, was) for was, now in zip_longest(saved, present[: len(saved)])]


def _check_pipeline(saved: list[str], present: list[str]) -> None:
    for number, (was, now) in enumerate(zip_longest(saved, present, fillvalue="nothing"), 1):
        if was != now:
            raise CheckpointError(
                f"The state is from another pipeline: its step {number} was {was}, and here it is {now}. "
                "Build the pipeline as it was, or start a new pass with iterator(epoch=...)."
            )


def _unseeded(plan: Plan) -> list[Draws]:
    return list({draws: None for draws, _ in _views(plan) if draws.seed is None})


def _views(plan: Plan, view: str = "") -> Iterator[tuple[Draws, str]]:
    view += str(plan.part or "")
    if plan.randomness:
        yield plan.randomness, view
    for source in plan.inputs:
        yield from _views(source, view)


def _claim(plan: Plan, start: Start) -> Start:
    for draws, view in _views(plan):
        draws.next_epochs[view] = start.epoch + 1
        draws.drawn_seed = start.seeds.get(draws, draws.drawn_seed)
    return start
