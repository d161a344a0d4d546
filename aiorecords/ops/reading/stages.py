"""The stages that `stats()` shows below a reader, and the advice for each."""

from aiorecords.engine.metrics import StageMetrics


def unpack_metrics(reader: StageMetrics) -> StageMetrics:
    advice = "Store the files as zstd or plain, or raise memory_bytes so that more of them decompress at once."
    return reader.input("", "unpack", advice)


def decode_metrics(reader: StageMetrics) -> StageMetrics:
    """In the place of `unpack_metrics` for an indexed format."""
    advice = "Read fewer columns, or raise cycle_length or memory_bytes so that more blocks are decoded at once."
    return reader.input("", "decode", advice)


def disk_metrics(unpack: StageMetrics) -> StageMetrics:
    return unpack.input("", "disk", "Move the files to a faster disk, or cache() the elements in memory.")


def network_metrics(unpack: StageMetrics) -> StageMetrics:
    advice = "Pass cache_dir= for later epochs, read from a nearer store, or compress the files."
    return unpack.input("", "network", advice)
