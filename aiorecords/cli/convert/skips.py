"""What --skip-corrupt leaves out."""

import logging
from typing import Any

from aiorecords.dataset import Dataset
from aiorecords.engine import Plan, Position, Scope, Stage, Unary, operator
from aiorecords.engine.scope import SkipHandler

_log = logging.getLogger("aiorecords.convert")


class Skips:
    """Reports and counts each corruption once, though the input is read several times. Any thread may call it."""

    def __init__(self) -> None:
        self.messages: set[str] = set()

    def __call__(self, error: BaseException) -> None:
        self.messages.add(str(error))
        _log.warning("Skipped: %s", error)


def skipping(plan: Plan, on_skip: SkipHandler | None) -> Dataset[Any]:
    """As `ignore_errors`, but it tells `on_skip`, which may raise instead."""
    return Dataset(_Skipping(plan, on_skip) if on_skip else plan)


@operator
class _Skipping(Unary):
    name = "ignore_errors"
    on_skip: SkipHandler

    def stage(self, scope: Scope, position: Position) -> Stage:
        return self.source.open(scope, position, on_skip=self.on_skip).rest()
