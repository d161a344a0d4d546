"""What stands for aiorecords' own code in a fingerprint: the same in every release, so that caches outlive upgrades.

Releases up to 0.2.0 counted our functions and classes by their module and its file in 0.1.0, and inner functions by
their bytecode too. The two texts here record that. They describe the past, so never update them.
"""

import functools
import re
import types

from aiorecords.ops.caching.origins import PACKAGE, nested_codes

# Each module, the digest of its file, and those of its names that a pipeline can hold.
_MODULES = """
aiofs d74a34958a2b91e53552feedead846cfef05778c3e92c1a0cd196b08731cff44
    copy exists glob listdir makedirs open read_bytes remove rename stat write_bytes
dataset 4b19f65152a6d1486c4f309d2a60ee7a8550ed6ef74735f06fc8c7ba6c8a42a7
    Dataset _as_datasets
engine.iterator 70bce59b96d402e4fc39ba6c48260def7377519699f8dbcb67edd6abaab8ce64
    DatasetIterator
engine.stats a8df74799db31d73e6aa7ae71045792bb091375753e58a46bbcc52680a413209
    StageStats Stats
errors d60a2844896ca186bab2bac5b96634b2f0f24622b76b82433fe3dcee5300e15c
    AccessError AlreadyExistsError ArgumentError ArgumentTypeError BatchError CheckpointError CorruptRecordError
    DataError EncodeError Error IndexMismatchError MissingExtraError NotFoundError OutOfRangeError ParseError
    QueueClosedError QueueTimeoutError SourceChangedError StorageError WorkerError
formats.arrays.image acedcecfc80d937ea7851a1744f171bb6655b585a2cd2eaad9feed30741af9e3
    decode_image
formats.arrays.tensors 070caf2091e8fe6dde944d5795396955031b52fbb5ff19e386b6de1f7cfd6afa
    decode_raw parse_tensor serialize_tensor
formats.csv.decode 94173da45483f489d9cd75d36a21ad099aa15c6146ac896e496c1e7a70b81938
    decode_csv
formats.example.decode 8634612112eca6bb57e825f50c4c44af042e319cd54f0c241582212b3ec93171
    parse_example parse_sequence_example
formats.example.encode c457fe406ba459c022aaeb4a7908f04597338b10d42e3aca26d8740933274074
    encode_example encode_sequence_example
formats.example.features b1397fa41dfe20f040ba5b1b61a057eda298b8ded84618a4b4835dab20ece6f9
    FixedLenFeature FixedLenSequenceFeature RaggedFeature RawFeature RowLengths RowLimits RowSplits RowStarts
    SparseFeature UniformRowLength ValueRowIds VarLenFeature
formats.example.messages a621b2659368f352c3b48c87f3690e334b8b966e856ad3a3cf430375de2db2cc
    BytesList Example Feature FeatureList FeatureLists Features FloatList Int64List SequenceExample
fs 6c0f3e5cf99eae55cb40089d6baef29976ab53236e9dab2a50be67c95a9155d5
    copy exists glob listdir makedirs open read_bytes remove rename stat write_bytes
inference 74f7a390b87e3228bde04bd5af5658604075d3756f0999d5e443e0a9a11ee172
    infer_features
ops.building a3e12389b4414fa2dabd7129e16ded4ce45a31cdb9aaf6d07287e6e7a96d1d01
    buckets groups random_map take_while
ops.queues.feeding 9db9f0e3ba1d3c9da34f20a3bc4045443eae09e1460e4ce12886dc8e60a32579
    QueueRunner
ops.random_access.catalog ef7042cff36fef24776130c2bf6344b5e91702cd9e648fc5424ea9d01237e24d
    Catalog
ops.reading.files ee2af852c2c15e13fda48e9f6af002e636676ef0c6c09cddd6576e51a478ae31
    Access
ops.scan 854082352f8dd8b928a0dce6fecbce9216597c72f11dc6423b978fb041bf03e1
    Scan
queues b3c94f77b77747ece40f10141ccb2fe7ce65484b1960076e3b5f80a852349c91
    Queue
readers 79ded5736fc3763919155d3d968b4bc95a3de56231291df0e0f6df9973c99e0f
    ReaderOptions list_files read_csv read_files read_fixed read_text read_tfrecord
sources 5c373119702ef65768b28c97f8386f89e9e22a630acd3ae815bd2f163e4ff10c
    from_arrays from_generator from_items mix range zip
storage.async_files 65314979b62a223d38024713d4cbf46ee406ec9821dcd67cdc952da5a587c1d4
    AsyncFile
storage.options f8406aa1c52961c77dc3043c92967ad140457572067038fa43ae1c0e94e30e74
    StorageOptions
storage.source 9bb421135d0f7248480066e1f0113a880c82f3a70a787e957dbdf7fdce764527
    FileInfo
tfrecord_source 9de0fdffe03b9fb9f46fd4012f3d6e65e92635c7cab5e4aae6d96c682fd55b65
    TFRecordSource
values.composite b31bdc19cf959579c3a6b452d30e08f5517464868d53f7a58b847ceb79e732d9
    Ragged Sparse
values.padding dbf0510ee8c0504301c17356dd9ae75d06ddd3c9524190b986b980b174309c69
    Padding
writers 166fe5b915fd6fadc94ff5e7225d45a6cb2043f246818ef6451bfd58847f4804
    TFRecordWriter awrite_tfrecords write_tfrecords
"""

# The functions that operators wrap around the user's. It is source because bytecode differs between Pythons. It is
# compiled and never run. A comment gives the name that each is known as.
_WRAPPERS = """
class Dataset:
    def _interleave(name, fn):
        lambda element: _inner_plan(name, fn(element))  # inner_plan
    def group_by_window(size, reduce_func):
        lambda _: size  # window_size
        lambda group: reduce_func(group[0], Dataset(FromItems(group[1])))  # reduce_func
def _as_datasets():  # window
    pass
class Scan:
    def functions(state):
        lambda: state  # initial_state
def from_generator(generator, arguments):
    lambda: generator(*arguments)  # generator_args
def random_map(fn):
    def with_generator(entry):  # random_map
        key, ordinal, element = entry
        return fn(element, np.random.Generator(np.random.PCG64([key, ordinal])))
def take_while(predicate):
    lambda element: (bool(predicate(element)), element)  # take_while
def groups(key_func, size_func):
    def keyed(element):  # key_func
        key = key_func(element)
        key = key.item() if isinstance(key, np.generic | np.ndarray) else key
        hash(key)
        return key, check_int("window_size", size_func(key), 1), element
def buckets(length_func, boundaries, sizes, padding, pads_to_boundary):
    def bucket(element):  # bucket
        length = length_func(element)
        if pads_to_boundary and (not boundaries or length >= boundaries[-1]):
            raise BatchError(f"An element has length {length}, and pad_to_bucket_boundary needs a boundary above that.")
        return bisect_right(boundaries, length)
    def batch(group):  # bucket_batch
        index, elements = group
        if padding is None:
            return collate(elements)
        return replace(padding, open_size=boundaries[index] - 1 if pads_to_boundary else None).collate(elements)
    lambda group: len(group[1]) == sizes[group[0]]  # bucket_is_full
"""


@functools.cache
def released_origin(module: str, qualname: str) -> tuple[str, bytes]:
    """The module and the file that a name counts by, wherever it is now. A later name counts by itself alone."""
    homes = {
        f"{PACKAGE}.{home}": bytes.fromhex(digest)
        for home, digest, *names in map(str.split, re.split(r"\n(?! )", _MODULES.strip()))
        if qualname.partition(".")[0] in names
    }
    home = module if module in homes else next(iter(homes), PACKAGE)  # fs and aiofs have the same names.
    return f"{home} ", homes.get(home, b"")


@functools.cache
def released_wrappers() -> dict[str, types.CodeType]:
    """The code of each wrapper, by the name that `known_as` gives it."""
    names = [line.partition("  # ")[2] for line in _WRAPPERS.split("\n")]
    return {names[code.co_firstlineno - 1]: code for code in nested_codes(compile(_WRAPPERS, "", "exec"))}
