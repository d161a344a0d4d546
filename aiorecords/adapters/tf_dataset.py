"""A plan as a tf.data.Dataset, which needs the types and shapes of its elements before it runs."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import tensorflow as tf

from aiorecords.adapters.iteration import next_epoch, open_iterator
from aiorecords.engine import Plan
from aiorecords.engine.checkpoint.epochs import auto_seeds
from aiorecords.engine.checkpoint.start import Start
from aiorecords.errors import ArgumentError, ArgumentTypeError, BatchError
from aiorecords.ops.batch import batching_of
from aiorecords.ops.repeat import is_endless
from aiorecords.values import nested
from aiorecords.values.collate import as_array, collate, describe_field
from aiorecords.values.composite import Ragged, Sparse

SAMPLE_ELEMENTS = 8


def to_tf(plan: Plan, element_spec: Any, new_iterator: Callable[[], Iterator[Any]] | None = None) -> tf.data.Dataset:
    new_iterator = new_iterator or functools.partial(next_epoch, plan)
    begun: list[Iterator[Any]] = []
    if element_spec is not None:
        spec = element_spec
    elif plan.find(lambda traits: traits.rereadable is False):
        # Elements taken from a queue are gone, so the iteration that is sampled goes on as the first.
        rest = new_iterator()
        sample = list(islice(rest, SAMPLE_ELEMENTS))
        spec = _inferred_spec(plan, sample)
        begun.append(chain(sample, rest))
    else:
        # Not through begin_epoch(): looking must not use up an epoch.
        with open_iterator(plan, Start(0, auto_seeds(plan))) as elements:
            spec = _inferred_spec(plan, islice(elements, SAMPLE_ELEMENTS))
    if not all(isinstance(leaf, tf.TypeSpec) for leaf in tf.nest.flatten(spec)):
        raise ArgumentTypeError("element_spec must be shaped like an element, with a tf.TensorSpec for each array.")

    def generate() -> Iterator[Any]:
        for element in map(_converted, begun.pop() if begun else new_iterator()):
            if element_spec is None:
                _check_shapes(element, spec)
            yield element

    dataset = tf.data.Dataset.from_generator(generate, output_signature=spec)
    length = math.inf if is_endless(plan) else plan.length(may_read=True)
    if length is not None:
        count = tf.data.INFINITE_CARDINALITY if length == math.inf else length
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return dataset


def _inferred_spec(plan: Plan, elements: Iterable[Any]) -> Any:
    sample = [nested.map_leaves(_spec_of, _converted(element)) for element in elements]
    if not sample:
        raise ArgumentError("The dataset is empty, so its types cannot be seen. Pass element_spec= to to_tf().")
    batches = batching_of(plan)
    free_dimensions = 0 if batches is None else 2 if batches.is_padded else 1
    full_size = batches.size if batches and batches.drop_remainder else None

    def common_spec(specs: Sequence[Any], keys: tuple[Any, ...]) -> Any:
        spec = specs[0].most_specific_common_supertype(specs[1:])
        if spec is None or spec.shape.rank is None:
            raise BatchError(
                f"The type or rank of {describe_field(keys)} changes from element to element, which tf.data does not "
                "allow. Make it the same in a map."
            )
        shape = [None if axis < free_dimensions else size for axis, size in enumerate(spec.shape)]
        if shape and full_size and spec.shape[0] == full_size:
            shape[0] = full_size
        if isinstance(spec, tf.SparseTensorSpec):
            return tf.SparseTensorSpec([None] * len(shape), spec.dtype)
        if isinstance(spec, tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec([None, *shape[1:]], spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
        return tf.TensorSpec(shape, spec.dtype)

    return collate(sample, common_spec)


def _spec_of(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return tf.TensorSpec(leaf.shape, tf.as_dtype(leaf.dtype))
    return tf.type_spec_from_value(leaf)


def _converted(value: Any, path: str = "") -> Any:
    """`value` in containers that tf.nest knows, with arrays and TensorFlow's composite tensors as leaves."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if (parts := nested.children(value)) is not None:
        converted = {key: _converted(part, f"{path}[{key!r}]") for key, part in parts.items()}
        return nested.builder(value)(list(converted.values())) if isinstance(value, tuple | Mapping) else converted
    if isinstance(value, Sparse):
        return tf.SparseTensor(value.indices, _tensor(_converted(value.values, path)), value.dense_shape)
    if isinstance(value, Ragged):
        values = _converted(value.values, path)
        return tf.RaggedTensor.from_row_splits(_tensor(values), value.row_splits, validate=False)
    if isinstance(value, tf.SparseTensor | tf.RaggedTensor):
        return value
    array = as_array(value)
    is_text = array.dtype == object and (not array.size or isinstance(array.flat[0], bytes | str))
    if not is_text and array.dtype.kind in "OMm":
        kind = type(array.flat[0] if array.size else value).__name__
        raise ArgumentTypeError(f"TensorFlow has no type for the {kind} in {nested.field_name(path)}. Map it first.")
    return array


def _tensor(values: Any) -> Any:
    return tf.convert_to_tensor(values, tf.as_dtype(values.dtype)) if isinstance(values, np.ndarray) else values


def _check_shapes(element: Any, spec: Any) -> None:
    """TensorFlow would cast another type in silence, and would not say how to allow another shape."""
    expected = dict(nested.named_leaves(spec))
    for path, leaf in nested.named_leaves(element):
        if not isinstance(leaf, np.ndarray) or not isinstance(wanted := expected.get(path), tf.TensorSpec):
            continue
        if tf.as_dtype(leaf.dtype) != wanted.dtype or not wanted.shape.is_compatible_with(leaf.shape):
            raise BatchError(
                f"The first elements had {wanted.dtype.name} of shape {wanted.shape} in {nested.field_name(path)}, "
                f"and this one has {leaf.dtype} of shape {leaf.shape}. Pass element_spec= to to_tf(), with None for "
                "each size that varies."
            )
