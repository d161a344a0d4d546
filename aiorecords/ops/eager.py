"""Small datasets in memory, whose elements can be made in one call, with no stage."""

from abc import abstractmethod

from aiorecords.engine import Plan, operator
from aiorecords.engine.metrics import StageMetrics
from aiorecords.values.items import Items

MAX_EAGER_ELEMENTS = 1024
MAX_EAGER_BYTES = 256 << 10


@operator
class Eager(Plan):
    """An operator that runs no function of the user's, draws no random number and reads no file."""

    @abstractmethod
    def evaluate(self, metrics: StageMetrics) -> Items | None:
        """All the elements, or None if they are too many or an input is not eager. It blocks."""


def evaluated(plan: Plan, parent: StageMetrics, label: str = "") -> Items | None:
    """The elements of `plan`, if it is eager. `label` is the one that `Plan.open` would get."""
    if Eager not in type(plan).__mro__:  # isinstance is slow for an abstract class.
        return None
    metrics = parent.inputs.get((label, plan.name)) or parent.input(label, plan.name, plan.traits.advice)
    items: Items | None = plan.evaluate(metrics)  # type: ignore[attr-defined]
    if items is not None:
        metrics.elements += len(items)
        metrics.nbytes += items.nbytes
    return items
