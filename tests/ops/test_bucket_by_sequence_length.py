import numpy as np

from tests.support.elements import sequences
from tests.support.pipelines import check_pipeline


def test_batches_by_bucket():
    check_pipeline(
        lambda: sequences().bucket_by_sequence_length(len, [3], [2, 3]).map(np.shape), [(2, 2), (3, 5), (1, 1), (1, 6)]
    )
