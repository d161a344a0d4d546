"""The version of all the data that feeds a plan: its arrays and items, and the names and versions of its files."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from aiorecords.engine.chunk import START
from aiorecords.engine.plan import Plan
from aiorecords.engine.scope import Scope
from aiorecords.errors import ArgumentError, Error
from aiorecords.ops.caching.fingerprint import Fingerprint
from aiorecords.ops.from_generator import FromGenerator
from aiorecords.ops.interleave import Interleave
from aiorecords.ops.queues.from_queue import FromQueue
from aiorecords.ops.reading.read_files import ListFiles, ReadFiles, file_at
from aiorecords.storage.tasks import map_ordered

MAX_PROBES = 10_000
"""Files that only a dataset's elements name are looked up for this many elements. There may be no last one."""

READERS = frozenset({"read_tfrecord", "read_text", "read_csv", "read_fixed", "read_files", "list_files"})


async def data_version(scope: Scope, plan: Plan, changes: dict[str, Any], *, is_strict: bool) -> str:
    """`changes` are the settings under which `plan` will run."""
    return await _Survey(scope, changes, is_strict, {}).digest(plan)


class _Survey:
    def __init__(self, scope: Scope, changes: dict[str, Any], is_strict: bool, visited: dict[Plan, int]) -> None:
        self._scope = scope
        self._changes = changes
        self._is_strict = is_strict
        self._visited = visited

    async def digest(self, plan: Plan) -> str:
        data: list[object] = []
        for operator in plan.walk():
            if operator in self._visited:
                data.append(self._visited[operator])  # Which one comes again matters: (a, b, a) is not (a, b, b).
                continue
            self._visited[operator] = len(self._visited)
            data += [[await operator.data(self._scope)], await self._hidden_in(operator)]
        walk = Fingerprint(is_strict=self._is_strict)
        digest = await self._scope.work(walk.of_data, data)
        # Items may be datasets, and a fingerprint covers only their operators.
        inner = await map_ordered(partial(self._apart, is_strict=self._is_strict), walk.plans)
        return hashlib.sha256(digest + "".join(inner).encode()).hexdigest()

    async def _hidden_in(self, operator: Plan) -> Sequence[object]:
        """The data that the operator comes upon only while it runs."""
        if isinstance(operator, ReadFiles) and not isinstance(operator.source, ListFiles):
            paths = await self._first_elements(operator.source)
            files = [file_at(path) for path in paths if isinstance(path, str | bytes) or hasattr(path, "__fspath__")]
            return sorted(await operator.access.versions(self._scope, files))
        if isinstance(operator, Interleave):
            # Any function before it may have made the inner datasets.
            functions = [fn for plan in operator.walk() for fn in plan.functions()]
        elif self._is_strict or isinstance(operator, FromGenerator):
            functions = list(operator.functions())
        else:
            return []
        walk = Fingerprint(is_strict=False, sees_data=False)
        if functions:
            await self._scope.work(walk.of, functions)
        data = [await self.digest(plan) for plan in walk.plans]
        if isinstance(operator, Interleave) and walk.names & READERS:
            # Sorted, because the input's order may depend on timing or on a drawn seed.
            data += sorted(await map_ordered(self._apart, await self._first_elements(operator.source)))
        return data

    async def _apart(self, plan: Plan, *, is_strict: bool = False) -> str:
        """In a survey of its own, so that it does not matter which of several ends first."""
        try:
            return await _Survey(self._scope, self._changes, is_strict, dict(self._visited)).digest(plan)
        except Error as error:
            if is_strict and isinstance(error, ArgumentError):
                raise
            return "unreadable"  # The pass itself reports it, after the elements before it.

    async def _first_elements(self, plan: Plan) -> list[Any]:
        if any(isinstance(operator, FromGenerator | FromQueue) for operator in plan.walk()):
            return []  # It may not be able to run twice.
        quiet = {"on_skip": lambda _: None} if self._scope.setting.on_skip else {}
        cursor = plan.open(self._scope, START, "versions", **self._changes, **quiet)
        count = min(MAX_PROBES, await cursor.fill(MAX_PROBES))
        elements = cursor.take(count).tolist() if count else []
        await cursor.aclose()
        return elements
