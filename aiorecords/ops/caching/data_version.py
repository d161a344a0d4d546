"""The version of all the data that feeds a plan: its arrays and items, and the names and versions of its files."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from aiorecords.engine import Plan, Scope
from aiorecords.engine.checkpoint.state import START
from aiorecords.errors import ArgumentError, Error
from aiorecords.ops.caching.fingerprint import Fingerprint
from aiorecords.storage.tasks import map_ordered
from aiorecords.versioning import declared_names

MAX_PROBES = 10_000
"""Where elements name files, only this many elements are checked, since the input may be endless."""
RELEASED_READERS = {"list_files", "read_csv", "read_files", "read_fixed", "read_text", "read_tfrecord"}
"""Stored keys take any mention of these for ours. The same rule for later readers would change keys that 0.2.0 made."""


class FindsData(ABC):
    """Mixed into an operator that reads data which `Plan.data` cannot name, because it is found only at run time."""

    @abstractmethod
    async def found_data(self, probe: "DataProbe") -> Sequence[object]:
        """The versions of that data, as far as `probe` can find them."""


@dataclass(frozen=True)
class DataProbe:
    scope: Scope
    settings: dict[str, Any]
    """The settings that the plan will run with."""
    is_strict: bool
    """Whether data without a fingerprint is an error, and the datasets that any function captures count."""
    operators: set[Plan] = field(default_factory=set)
    """Every operator that was met, including those of inner and captured datasets."""
    names: set[str] = field(default_factory=set)
    """The names of the library functions and classes among the data."""
    _numbers: dict[Plan, int] = field(default_factory=dict)

    async def digest(self, plan: Plan) -> str:
        data: list[object] = []
        for operator in plan.walk():
            if operator in self._numbers:
                data.append(self._numbers[operator])  # Which one comes again matters: (a, b, a) is not (a, b, b).
                continue
            self._numbers[operator] = len(self._numbers)
            self.operators.add(operator)
            data.append([await operator.data(self.scope)])
            if isinstance(operator, FindsData):
                data.append(await operator.found_data(self))
            else:
                data.append((await self.captured_by(operator.traits.functions if self.is_strict else ()))[0])
        fingerprint = Fingerprint(is_strict=self.is_strict)
        digest = await self.scope.work(fingerprint.of_data, data)
        self.names.update(fingerprint.names)
        # Items may be datasets, and a fingerprint covers only their operators.
        inner = await map_ordered(partial(self._digest_alone, is_strict=self.is_strict), fingerprint.plans)
        return hashlib.sha256(digest + "".join(inner).encode()).hexdigest()

    async def captured_by(self, functions: Sequence[Callable[..., Any]]) -> tuple[list[str], bool]:
        """The digests of the datasets that `functions` refer to, and whether they also mention a reader."""
        fingerprint = Fingerprint(is_strict=False, sees_data=False)
        if functions:
            await self.scope.work(fingerprint.of, functions)
        readers = {name for name in declared_names() if name.startswith("read_")}
        may_read = fingerprint.names & RELEASED_READERS or fingerprint.our_names & readers
        return [await self.digest(plan) for plan in fingerprint.plans], bool(may_read)

    async def inner_datasets(self, plans: Plan) -> list[str]:
        """The digests of the first elements of `plans`. Sorted, since the order may depend on timing or a seed."""
        return sorted(await map_ordered(self._digest_alone, await self.first_elements(plans)))

    async def first_elements(self, plan: Plan) -> list[Any]:
        if plan.find(lambda traits: not traits.rereadable):
            return []
        quiet = {"on_skip": lambda _: None} if self.scope.settings.on_skip else {}
        cursor = plan.open(self.scope, START, "versions", **self.settings, **quiet)
        count = min(MAX_PROBES, await cursor.fill(MAX_PROBES))
        elements = cursor.take(count).tolist() if count else []
        await cursor.aclose()
        return elements

    async def _digest_alone(self, plan: Plan, *, is_strict: bool = False) -> str:
        """With a probe of its own, so that it does not matter which of several ends first."""
        try:
            return await replace(self, is_strict=is_strict, _numbers=dict(self._numbers)).digest(plan)
        except Error as error:
            if is_strict and isinstance(error, ArgumentError):
                raise
            return "unreadable"  # The iteration itself reports it, after the elements before it.
