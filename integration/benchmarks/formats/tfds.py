"""Both sides of the TFDS row. Reading the metadata is on the clock for both."""

import os

from ..trial import over_batches

BATCH = 1024


def ours(*, source):
    import aiorecords as ar

    from ..ours import import_for

    import_for(source["store"])
    return over_batches(lambda: ar.read_tfds(os.path.dirname(source["files"][0])).batch(BATCH))


def with_tfds(*, source, parallel):
    """Without the cache, the check of the length and the fixed order that TFDS has by default."""
    from integration.frameworks.offline import import_tfds

    tfds = import_tfds()
    import tensorflow as tf

    options = tf.data.Options()
    options.deterministic = False
    calls = tf.data.AUTOTUNE if parallel else None
    config = tfds.ReadConfig(
        options=options,
        try_autocache=False,
        assert_cardinality=False,
        skip_prefetch=True,
        override_buffer_size=1 << 20,
        num_parallel_calls_for_decode=calls,
        num_parallel_calls_for_interleave_files=calls,
    )

    def build(split="train"):
        builder = tfds.builder_from_directory(os.path.dirname(source["files"][0]))
        return tfds.as_numpy(builder.as_dataset(split, read_config=config).batch(BATCH).prefetch(tf.data.AUTOTUNE))

    list(build("train[:1]"))  # TensorFlow loads much of itself on first use.
    return over_batches(build)
