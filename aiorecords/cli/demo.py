"""Train a small model, with no account or server.

Writes shards, serves them with the latency of cloud storage, and trains on them for three epochs.
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import aiorecords as ar
from aiorecords.values.composite import Array

SHARDS = 32
RECORDS_PER_SHARD = 2_000
TEST_RECORDS = 2_000
BATCH_SIZE = 256
EPOCHS = 3
FIRST_BYTE_SECONDS = 0.1
SIDE = 28
CLASSES = 10

FEATURES: dict[str, Any] = {"image": ar.RawFeature((SIDE, SIDE), "uint8"), "label": ar.FixedLenFeature((), "int64")}


def generate_images(rng: np.random.Generator, count: int) -> dict[str, Array]:
    """Faint stripes in heavy noise. The label is their angle."""
    labels = rng.integers(CLASSES, size=count)
    angles = np.pi * np.arange(CLASSES)[:, None, None] / CLASSES
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE / 2
    stripes = np.cos(0.5 * (x * np.cos(angles) + y * np.sin(angles)))
    pixels = 128 + 8 * stripes[labels] + 40 * rng.standard_normal((count, SIDE, SIDE), np.float32)
    return {"image": pixels.clip(0, 255).astype(np.uint8), "label": labels}


def write_shards(folder: Path) -> None:
    rng = np.random.default_rng(0)
    counts = {f"train-{n:05}-of-{SHARDS:05}": RECORDS_PER_SHARD for n in range(SHARDS)} | {"test": TEST_RECORDS}
    for name, count in counts.items():
        columns = generate_images(rng, count)
        with ar.TFRecordWriter(folder / name) as writer:
            writer.write_batch(columns | {"image": [image.tobytes() for image in columns["image"]]})


def normalise(batch: dict[str, Array]) -> tuple[Array, Array]:
    return (batch["image"].reshape(-1, SIDE * SIDE).astype(np.float32) - 128) / 64, batch["label"]


def augment(batch: dict[str, Array], rng: np.random.Generator) -> tuple[Array, Array]:
    """Dim or brighten each image. This runs in the worker processes."""
    pixels, labels = normalise(batch)
    return pixels * rng.uniform(0.8, 1.2, (len(pixels), 1)).astype(np.float32), labels


class SoftmaxRegression:
    def __init__(self) -> None:
        self.weights = np.zeros((SIDE * SIDE, CLASSES), np.float32)

    def train_step(self, pixels: Array, labels: Array) -> None:
        scores = pixels @ self.weights
        errors = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(labels)), labels] -= 1
        self.weights -= 0.05 * pixels.T @ errors / len(labels)

    def accuracy(self, pixels: Array, labels: Array) -> float:
        return float(np.mean((pixels @ self.weights).argmax(axis=1) == labels))


async def train(url: str, cache_dir: Path) -> None:
    test = ar.read_tfrecord(f"{url}/test").batch(TEST_RECORDS).parse_example(FEATURES).map(normalise)
    (held_out,) = [batch async for batch in test]
    dataset = (
        ar.read_tfrecord(f"{url}/train@{SHARDS}", cycle_length=16, shuffle_files=True, seed=7, cache_dir=cache_dir)
        .shuffle(10_000, seed=7)
        .batch(BATCH_SIZE)
        .parse_example(FEATURES)
        .random_map(augment, seed=7, workers=2)
    )
    model, records = SoftmaxRegression(), SHARDS * RECORDS_PER_SHARD
    print(f"Accuracy before training: {model.accuracy(*held_out):.1%}")
    for epoch in range(1, EPOCHS + 1):
        started = time.perf_counter()
        async with dataset.progress(f"Epoch {epoch}", total=records // BATCH_SIZE).iterator() as batches:
            async for pixels, labels in batches:
                model.train_step(pixels, labels)
        speed, downloaded = records / (time.perf_counter() - started), batches.stats().bytes_downloaded
        print(
            f"Epoch {epoch}: {speed:,.0f} records/s, {downloaded / 1e6:.1f} MB downloaded, "
            f"accuracy {model.accuracy(*held_out):.1%}"
        )


async def serve_and_train(scratch: Path) -> None:
    from aiorecords.cli.demo_store import serve  # The other commands can start without aiohttp.

    shards = scratch / "shards"
    shards.mkdir()
    print(f"Writing {SHARDS * RECORDS_PER_SHARD:,} images to {SHARDS} TFRecord shards")
    await asyncio.to_thread(write_shards, shards)
    async with serve(shards, FIRST_BYTE_SECONDS) as url:
        print(f"Serving them at {url} with {FIRST_BYTE_SECONDS * 1000:.0f} ms to first byte")
        await train(url, scratch / "cache")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    os.environ["no_proxy"] = "127.0.0.1"  # A proxy from the environment could not reach the demo's store.
    with tempfile.TemporaryDirectory(prefix="aiorecords-demo-") as scratch:
        asyncio.run(serve_and_train(Path(scratch)))
    return 0
