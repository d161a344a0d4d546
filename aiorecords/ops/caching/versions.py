"""The version of all the data that feeds a plan: its arrays and items, and the names and versions of its files."""

from collections.abc import Sequence
from typing import Any

from aiorecords.engine.chunk import START
from aiorecords.engine.plan import Plan
from aiorecords.engine.scope import Scope
from aiorecords.errors import Error
from aiorecords.ops.caching.fingerprint import Fingerprint
from aiorecords.ops.generators import FromGenerator
from aiorecords.ops.interleave import Interleave
from aiorecords.ops.queues.draining import FromQueue
from aiorecords.ops.reading.whole_files import ListFiles, ReadFiles, file_at
from aiorecords.storage.tasks import map_ordered

MAX_PROBES = 10_000
"""Files that only a dataset's elements name are looked up for this many elements. There may be no last one."""

READERS = frozenset({"read_tfrecord", "read_text", "read_csv", "read_fixed", "read_files", "list_files"})


async def data_version(scope: Scope, plan: Plan, changes: dict[str, Any], *, is_strict: bool) -> str:
    """`changes` are the settings under which `plan` will run."""
    data = await _Survey(scope, changes).data_of(plan)
    return (await scope.work(Fingerprint(is_strict=is_strict).of_data, data)).hex()


class _Survey:
    def __init__(self, scope: Scope, changes: dict[str, Any]) -> None:
        self._scope = scope
        self._changes = changes
        self._visited: set[Plan] = set()

    async def data_of(self, plan: Plan) -> list[object]:
        data: list[object] = []
        for operator in plan.walk():
            if operator not in self._visited:
                self._visited.add(operator)
                data += [part for part in [await operator.data(self._scope)] if part is not None]
                data += await self._hidden_in(operator)
        return data

    async def _hidden_in(self, operator: Plan) -> Sequence[object]:
        """The data that the operator comes upon only while it runs."""
        if isinstance(operator, ReadFiles) and not isinstance(operator.source, ListFiles):
            paths = await self._first_elements(operator.source)
            files = [file_at(path) for path in paths if isinstance(path, str | bytes) or hasattr(path, "__fspath__")]
            return sorted(await operator.access.versions(self._scope, files))
        if not isinstance(operator, Interleave | FromGenerator):
            return []
        walk = Fingerprint(is_strict=False, sees_data=False)
        maker = operator.source if isinstance(operator, Interleave) else operator
        await self._scope.work(walk.of, maker.functions())
        data: list[object] = [await self.data_of(plan) for plan in walk.plans]
        if isinstance(operator, Interleave) and walk.names & READERS:
            # Sorted, because the input's order may depend on timing or on a drawn seed.
            data += sorted(await map_ordered(self._files_of, await self._first_elements(operator.source)))
        return data

    async def _files_of(self, plan: Plan) -> str:
        try:
            data = await self.data_of(plan)
        except Error:
            return "unreadable"  # The pass itself reports it, after the elements before it.
        return (await self._scope.work(Fingerprint(is_strict=False).of_data, data)).hex()

    async def _first_elements(self, plan: Plan) -> list[Any]:
        if any(isinstance(operator, FromGenerator | FromQueue) for operator in plan.walk()):
            return []  # It may not be able to run twice.
        quiet = {"on_skip": lambda _: None} if self._scope.setting.on_skip else {}
        cursor = plan.open(self._scope, START, "versions", **self._changes, **quiet)
        count = min(MAX_PROBES, await cursor.fill(MAX_PROBES))
        elements = cursor.take(count).tolist() if count else []
        await cursor.aclose()
        return elements
