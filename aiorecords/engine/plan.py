"""A plan: an immutable description of one operator and of all that feeds it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, dataclass_transform

from aiorecords import hashing
from aiorecords.engine.checkpoint.seeds import Draws
from aiorecords.engine.checkpoint.validation import check_skip
from aiorecords.engine.chunk import Mark, Position, Stage
from aiorecords.engine.cursor import Cursor, skipping
from aiorecords.engine.run import Resized
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentError

T = TypeVar("T")

Length = int | float | None
"""A number of elements, `math.inf`, or None where it is not known."""


class Part(NamedTuple):
    """One rank's part of a dataset."""

    rank: int
    world_size: int
    even: bool | Literal["pad"] = False
    regroups: bool = False
    """Each rank may form batches of its own, as workers that share one pipeline do."""

    def length_of(self, total: int) -> int:
        """Its size when `total` elements are dealt out in turn."""
        if self.even is True:
            return total // self.world_size
        return (total + self.world_size - 1 - (0 if self.even else self.rank)) // self.world_size

    def __str__(self) -> str:
        return f"partition({self.rank}, {self.world_size}" + (f", even={self.even!r})" if self.even else ")")


@dataclass_transform(frozen_default=True, eq_default=False)
def operator(cls: type[T]) -> type[T]:
    """Declares a plan: immutable, equal only to itself, and without a repr that could show a secret."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@operator
class Plan(ABC):
    """A stage's output must depend only on its plan, its input, its seed and the epoch: never on chunk sizes."""

    name: ClassVar[str]
    advice: ClassVar[str] = ""
    """What to change if this operator is the bottleneck."""

    @property
    def inputs(self) -> tuple["Plan", ...]:
        return ()

    @property
    def randomness(self) -> Draws | None:
        """Set on operators whose output can depend on the epoch."""
        return None

    @property
    def reshuffles(self) -> bool:
        """Whether it puts its elements in another order in each epoch."""
        return False

    @property
    def part(self) -> Part | None:
        """Set on operators that keep one rank's part of their input."""
        return None

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def can_leave_gaps(self) -> bool:
        """Whether it makes one element of each, and can pass a `GAP` on."""
        return False

    @property
    def label(self) -> str:
        """Its name in `stats()`."""
        return self.name

    def identity(self) -> str | None:
        """The operator with the arguments that decide its elements, or None if it leaves them as they are.

        Checkpoints hold this text, so it never changes for the same arguments, and holds no secrets.
        """
        return f"{self.name}()"

    def stricter_identity(self) -> str | None:
        """Its identity if it raised where it skips, where a state taken that way is also one of its own."""
        return None

    def describe(self) -> str:
        """The operator as `repr` shows it."""
        return self.identity() or f"{self.name}()"

    def functions(self) -> tuple[Callable[..., Any], ...]:
        """The user's functions that decide its elements."""
        return ()

    async def data(self, scope: Scope) -> object:
        """What else decides its elements, for a cache's key: values in memory, or the versions of files.

        Every source must say, since a cache after it would otherwise go stale.
        """
        if not self.inputs:
            raise ArgumentError(f"cache() cannot follow {self.name}(): nothing tells when its elements change.")
        return None

    def length(self, may_read: bool) -> Length:
        """With `may_read`, it may block to read index files."""
        return None

    def split(self, part: Part) -> "Plan | None":
        """For a source: a plan for `part` of its elements that does not read the others, if there is one."""
        return None

    def take_over(
        self, pipeline: "Plan", saved: str, epoch: int, position: Position, resized: Resized | None
    ) -> tuple[Position, Resized | None] | None:
        """For the source of `pipeline`: how to go on from a state whose source was `saved`, if that is another rank."""
        return None

    def commutes_with(self, part: Part) -> bool:
        """Whether splitting its inputs keeps the promises of splitting its output. Then it needs `with_inputs`."""
        return False

    def with_inputs(self, inputs: tuple["Plan", ...]) -> "Plan":
        raise NotImplementedError

    @abstractmethod
    def stage(self, scope: Scope, position: Position) -> Stage:
        """The elements from `position` on."""

    def open(self, parent: Scope, position: Position, label: str = "", **changes: Any) -> Cursor:
        """Start this plan as an input of `parent`. `changes` are fields of `Setting`.

        A stage that opens several inputs, or one several times, gives each a `label`. Those with the same text
        before a dot share a meter.
        """
        check_skip(self.name, position[1])
        meter = parent.meter.input(label.partition(".")[0], self.label, self.advice)
        if changes.get("leaves_gaps", parent.setting.leaves_gaps) and not self.can_leave_gaps:
            changes |= {"on_skip": None, "leaves_gaps": False}  # Its errors are raised, rather than shift its elements.
        if "fixed_seed" in changes:
            changes["fixed_draws"] = tuple(filter(None, (plan.randomness for plan in self.walk())))
        scope = parent.child(meter, label, **changes)
        return Cursor(scope, self.stage(scope, position), position)

    def walk(self) -> Iterator["Plan"]:
        """Every operator, inputs first."""
        for source in self.inputs:
            yield from source.walk()
        yield self

    def random_key(self, scope: Scope, draws: Draws, epoch: int) -> int:
        """The key of this operator's draws. One seed gives other keys to two of a kind in a chain, and to ranks."""
        upstream = [plan for source in self.inputs for plan in source.walk()]
        ranks = [plan.part[:2] for plan in upstream if plan.part]
        return hashing.digest(
            scope.seed(draws), self.name, sum(plan.name == self.name for plan in upstream), epoch, ranks
        )


@operator
class Marked(Plan):
    """An operator that can open only at its own marks, and reaches a position by dropping elements from there."""

    @abstractmethod
    def chunks(self, scope: Scope, mark: Mark) -> Stage:
        """The elements from `mark` on."""

    def stage(self, scope: Scope, position: Position) -> Stage:
        mark, skip = position
        stage = self.chunks(scope, mark)
        if not skip:
            return stage
        scope.on_close(stage.aclose)
        return skipping(stage, skip)


@operator
class Unary(Plan):
    """An operator with one input."""

    source: Plan
    keeps_length: ClassVar[bool] = False

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return (self.source,)

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Plan:
        return replace(self, source=inputs[0])

    def length(self, may_read: bool) -> Length:
        return self.source.length(may_read) if self.keeps_length else None


@operator
class Nary(Plan):
    """An operator with several inputs."""

    sources: tuple[Plan, ...]

    @property
    def inputs(self) -> tuple[Plan, ...]:
        return self.sources

    def with_inputs(self, inputs: tuple[Plan, ...]) -> Plan:
        return replace(self, sources=inputs)


def call(name: str, *arguments: object, **options: object) -> str:
    """The text of a call, for `identity` and `describe`."""
    return f"{name}({', '.join([*map(repr, arguments), *keywords(**options)])})"


def keywords(**options: object) -> list[str]:
    """The text of each option that is neither None nor False."""
    return [f"{key}={value!r}" for key, value in options.items() if value is not None and value is not False]
