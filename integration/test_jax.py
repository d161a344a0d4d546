"""JAX takes the batches as they are. It runs in its own process, since its threads do not survive others' forks."""

import pytest

from integration.frameworks.support import report_of, upload_fashion


@pytest.mark.timeout(600)
def test_a_resumed_loop_learns_the_very_same_weights_from_minio(new_store, fashion_mnist):
    store = new_store("s3")
    upload_fashion(fashion_mnist, store)
    report = report_of("jax_job", store.base, store.storage_options, JAX_PLATFORMS="cpu")
    assert report["difference"] == 0
    assert report["accuracy"] > 0.75
