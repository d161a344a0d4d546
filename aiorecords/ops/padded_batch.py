"""`padded_batch`: a batch whose arrays are padded before they are stacked."""

from collections.abc import Sequence
from typing import Any

from aiorecords.engine import Call, operator
from aiorecords.ops.batch import Batch
from aiorecords.values.padding import Padding


@operator
class PaddedBatch(Batch):
    name = "padded_batch"
    is_padded = True
    padding: Padding

    def identity(self) -> Call:
        return super().identity().with_options(padded_shapes=self.padding.shapes, padding_values=self.padding.values)

    def stack(self, elements: Sequence[Any]) -> Any:
        return self.padding.collate(elements)
