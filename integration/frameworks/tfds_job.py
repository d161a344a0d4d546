"""TFDS as the writer and the oracle: prepares folders in the given one, and pickles what it reads from them.

It runs once, since importing TFDS is slow. Start it through `run_offline`.
"""

import io
import json
import pickle
import random
import sys
import wave
from pathlib import Path

import numpy as np
from PIL import Image

import aiorecords as ar
from integration.frameworks.offline import import_tfds

tfds = import_tfds()
import tensorflow as tf  # noqa: E402

F = tfds.features
NUMBERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
NUMBERS += ["float16", "float32", "float64"]
NAMES = ["cat", "größer hund", "a/b"]
EXAMPLES = 7
rng = np.random.default_rng(15)


def numbers(dtype, *shape):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.random(shape) < 0.5 if dtype.kind == "b" else rng.normal(size=shape), dtype)


def size():
    return int(rng.integers(1, 20))


def some(make, least=0):
    return lambda: [make() for _ in range(rng.integers(least, 4))]


def text():
    return "é\0"[: rng.integers(3)] * size()


def image_file(mode, format, **options):
    def make():
        Image.fromarray(numbers("uint8", size(), size(), 4)).convert(mode).save(file := io.BytesIO(), format, **options)
        return file.getvalue()

    return make


def made(cases):
    """A feature and a maker of its values, from a dict of such pairs."""
    features = F.FeaturesDict({name: feature for name, (feature, _) in cases.items()})
    return features, lambda: {name: make() for name, (_, make) in cases.items()}


def tensor(dtype, *shape, **options):
    feature = F.Tensor(shape=shape, dtype=np.dtype(dtype).type, **options)
    return feature, lambda: numbers(dtype, *(size() if each is None else each for each in shape))


def image(dtype, *shape, **options):
    return F.Image(shape=shape, dtype=np.dtype(dtype).type, **options), tensor(dtype, *shape)[1]


def optional(case):
    return case[0], lambda: case[1]() if rng.random() < 0.5 else None


def sequence(case, least=0, kind=F.Sequence):
    return kind(case[0]), some(case[1], least)


def label():
    return F.ClassLabel(names=NAMES), lambda: int(rng.integers(-1, 3))


def box():
    return F.BBoxFeature(), lambda: F.BBox(*np.sort(rng.random(4)).tolist())


def dense_cases():
    cases = {f"scalar_{name}": (F.Scalar(np.dtype(name).type), tensor(name)[1]) for name in NUMBERS}
    cases |= {f"matrix_{name}": tensor(name, 2, 3) for name in NUMBERS}
    cases |= {f"bytes_{name}": tensor(name, 3, encoding="bytes") for name in NUMBERS if name != "uint32"}
    cases |= {f"optional_{name}": optional(tensor(name, optional=True)) for name in NUMBERS}
    return cases | {
        "optional_vector": optional(tensor("int32", 2, optional=True)),
        "optional_string": optional((F.Tensor(shape=(), dtype=np.str_, optional=True), text)),
        "strings": (F.Tensor(shape=(2,), dtype=np.str_), lambda: [text(), text()]),
        "text": (F.Text(), text),
        "label": label(),
        "unnamed": (F.ClassLabel(num_classes=4), lambda: 3),
        "outer": made({"in/ner": made({"label": label()}), "box": box(), "empty": made({})}),
        "pair": (F.Translation(["en", "de"]), lambda: {"en": text(), "de": text()}),
        "three": (F.Sequence(F.Tensor(shape=(2,), dtype=np.int16), length=3), lambda: numbers("int16", 3, 2)),
    }


def varying_cases():
    languages = F.TranslationVariableLanguages(["en", "de"])
    return {
        "open_first": tensor("int32", None, 2),
        "open_last": tensor("float32", 3, None),
        "zlib": tensor("float64", 4, 2, encoding="zlib"),
        "open_zlib": tensor("int16", None, 3, encoding="zlib"),
        "stored_shape": tensor("uint8", None, 2, None, encoding="bytes"),
        "stored_shape_zlib": tensor("float32", None, None, encoding="zlib"),
        "audio": (F.Audio(sample_rate=8000), tensor("int64", None)[1]),
        "stereo": (F.Audio(shape=(None, 2), dtype=np.float32), tensor("float32", None, 2)[1]),
        "languages": (languages, lambda: {"en": text(), "de": ["a", "b"]}),
        "objects": sequence(made({"box": box(), "label": label(), "name": (F.Text(), text), "id": tensor("uint64")})),
        "packed": sequence(tensor("float32", 2, encoding="zlib"), 1),
        "ragged": sequence(sequence(tensor("int32", 2))),
        "ragged_text": sequence(made({"words": sequence((F.Text(), text)), "count": tensor("int8")})),
        "deep": sequence(sequence(sequence(tensor("bool")))),
    }


def image_cases():
    def files(channels, *arguments, **options):
        return F.Image(shape=(None, None, channels)), image_file(*arguments, **options)

    video = F.Video(shape=(None, 4, 5, 3)), some(tensor("uint8", 4, 5, 3)[1], 1)
    cases = {f"{dtype}_{n}": image(dtype, None, None, n) for dtype in ("uint8", "uint16") for n in (1, 3, 4)}
    return cases | {
        "fixed": image("uint8", 5, 4, 3),
        "float": image("float32", None, 6, 1),
        "jpeg": image("uint8", None, None, 3, encoding_format="jpeg"),
        "grey_jpeg": image("uint8", None, None, 1, encoding_format="jpeg"),
        "any_channels": (F.Image(shape=(None, None, None)), image_file("RGBA", "PNG")),
        "jpeg_file": files(3, "RGB", "JPEG", progressive=True),
        "grey_jpeg_as_rgb": files(3, "L", "JPEG"),
        "jpeg_as_grey": files(1, "RGB", "JPEG"),
        "cmyk_jpeg": files(3, "CMYK", "JPEG"),
        "grey_as_rgb": files(3, "L", "PNG"),
        "rgba_as_rgb": files(3, "RGBA", "PNG"),
        "rgb_as_rgba": files(4, "RGB", "PNG"),
        "rgb_as_grey": files(1, "RGB", "PNG"),
        "palette_as_rgb": files(3, "P", "PNG"),
        "palette_as_grey": files(1, "P", "PNG"),
        "one_bit": files(1, "1", "PNG"),
        "bmp": files(3, "RGB", "BMP"),
        "shallow_as_deep": (F.Image(shape=(None, None, 3), dtype=np.uint16), image_file("RGB", "PNG")),
        "mask": (F.LabeledImage(labels=NAMES), tensor("uint8", None, None, 1)[1]),
        "video": video,
        "images": sequence(image("uint8", 3, 3, 1)),
        "videos": sequence(video, 1),
    }


def episode_cases():
    observation = {"image_0": image("uint8", 16, 16, 3, encoding_format="jpeg"), "state": tensor("float64", 7)}
    observation |= {"depth": image("float32", 4, 4, 1), "cloud": tensor("float32", None, None, encoding="zlib")}
    step = {"observation": made(observation), "is_last": tensor("bool"), "instruction": (F.Text(), text)}
    step |= {"tokens": sequence(tensor("int32"))}
    return {"steps": sequence(made(step), 1, F.Dataset), "episode_metadata": made({"path": (F.Text(), text)})}


def prepare(root, name, features, splits, shards, file_format="tfrecord"):
    return tfds.dataset_builders.store_as_tfds_dataset(
        name,
        "1.0.0",
        features,
        {split: list(enumerate(examples)) for split, examples in splits.items()},
        data_dir=root,
        file_format=file_format,
        download_config=tfds.download.DownloadConfig(num_shards=shards, try_download_gcs=False),
    )


def as_ours(value):
    """What `tfds.as_numpy` leaves as TensorFlow's ragged tensors and datasets, in the forms that we promise."""
    if isinstance(value, dict):
        return {key: as_ours(part) for key, part in value.items()}
    if isinstance(value, tf.RaggedTensor):
        return ar.Ragged(as_ours(value.values), value.row_splits.numpy())
    if isinstance(value, tf.Tensor):
        return value.numpy()
    return value if isinstance(value, np.ndarray | np.generic | bytes) else stacked(list(value))


def stacked(steps, name=""):
    if isinstance(steps[0], dict):
        return {key: stacked([step[key] for step in steps], key) for key in steps[0]}
    if name == "tokens":
        return ar.Ragged(np.concatenate(steps), np.cumsum([0, *map(len, steps)]))
    is_even = not isinstance(steps[0], bytes) and len({step.shape for step in steps}) == 1
    return np.stack(steps) if is_even else np.fromiter(steps, object)


def read(folder, split="train", cycle_length=1, **options):
    config = tfds.ReadConfig(interleave_cycle_length=cycle_length, try_autocache=False)
    dataset = tfds.builder_from_directory(folder).as_dataset(split=split, read_config=config, **options)
    return list(map(as_ours, tfds.as_numpy(dataset)))


def expressions(count):
    chance = random.Random(15)

    def bound(unit):
        if unit == "%":
            return f"{chance.choice([chance.randint(-101, 101), chance.randint(-1000, 1000) / 10, 50, -50, 12.5])}"
        return str(chance.randint(-9, 9) if unit else chance.randint(-320, 320) // chance.choice([1, 8]))

    def term():
        name, unit = (
            chance.choice(["train"] * 6 + ["test", "val-2"] * 3 + ["all", "none"]),
            chance.choice(["%", "%", "", "shard"]),
        )
        start, stop = bound(unit), bound(unit)
        forms = ["", f"[{start}{unit}]", f"[{start}{unit}:]", f"[:{stop}{unit}]", f"[{start}:{stop}{unit}]"]
        return name + chance.choice([*forms, f"[{start}{unit}:{stop}]", f"[{start}{unit}:{stop}{unit}]"])

    return [
        chance.choice(["+", " + "]).join(term() for _ in range(chance.choice([1, 1, 1, 2, 3]))) for _ in range(count)
    ]


def slices_of(builder, expression):
    """The name, first record and count of each shard that TFDS would read, or None if it refuses."""
    try:
        terms = tfds.core.splits.AbstractSplit.from_spec(expression).to_absolute(builder.info.splits)
        # Where a stop lies before its start in one shard, TFDS reads the rest of that shard. We read nothing.
        terms = [term for term in terms if term.to is None or (term.from_ or 0) < term.to]
        instructions = [each for term in terms for each in builder.info.splits[term].file_instructions]
    except Exception:
        return None
    return [(Path(each.filename).name, each.skip, each.take) for each in instructions]


def main(root):
    expected = {}
    groups = {"dense": dense_cases(), "varying": varying_cases(), "images": image_cases(), "episodes": episode_cases()}
    for name, cases in groups.items():
        features, make = made(cases)
        examples = [make() for _ in range(EXAMPLES)]
        folder = prepare(root, name, features, {"train": examples}, 2).data_dir
        expected[name] = read(folder)
        (root / f"{name}-old-features.json").write_text(json.dumps(features.to_json()))
        for file_format in ("array_record", "parquet") if name == "varying" else ():
            prepare(root / file_format, name, features, {"train": examples}, 2, file_format)
    expected["dense batches"] = read(root / "dense/1.0.0", batch_size=3)
    skipping = dict.fromkeys(groups["images"].keys() - {"videos"}, tfds.decode.SkipDecoding())
    expected["encoded images"] = read(root / "images/1.0.0", decoders=skipping)
    features = tfds.builder_from_directory(root / "dense/1.0.0").info.features
    labels = {"label": features["label"], "unnamed": features["unnamed"]}
    labels["outer/in/ner/label"] = features["outer"]["in/ner"]["label"]
    expected["names"] = {key: feature.names for key, feature in labels.items()}

    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(range(16)))
    lazy = F.FeaturesDict({"audio": F.Audio(file_format="wav", lazy_decode=True)})
    prepare(root, "lazy", lazy, {"train": [{"audio": io.BytesIO(sound.getvalue())}]}, 1)
    expected["sound"] = sound.getvalue()

    sizes = {"train": range(301), "test": range(1000, 1050), "val-2": range(2000, 2025)}
    splits = {name: [{"id": number} for number in ids] for name, ids in sizes.items()}
    for file_format in ("array_record", "tfrecord"):
        builder = prepare(root / file_format, "ids", F.FeaturesDict({"id": np.int64}), splits, 7, file_format)
    expected["slices"] = {expression: slices_of(builder, expression) for expression in expressions(500)}
    orders = ("train", "test[10%:]+train[-77:]", "all")
    expected["default order"] = {split: read(builder.data_dir, split, cycle_length=16) for split in orders}
    (root / "expected.pickle").write_bytes(pickle.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
