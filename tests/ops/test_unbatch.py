import numpy as np
import pytest

import aiorecords as ar
from tests.support.pipelines import check_pipeline


def test_undoes_batch():
    check_pipeline(lambda: ar.range(5).batch(2).unbatch(), np.arange(5))


def test_long_and_short_batches_give_the_same_types():
    check_pipeline(
        lambda: ar.from_items([(np.arange(33),), (np.arange(2),)]).unbatch(),
        [(np.int64(n),) for n in [*range(33), 0, 1]],
    )


def test_unbatch_names_fields_of_unequal_length():
    with pytest.raises(ar.BatchError, match=r"\['a'\] has 2 and field \['b'\] has 3"):
        list(ar.from_items([{"a": np.zeros(2), "b": np.zeros(3)}]).unbatch())
