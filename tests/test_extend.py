"""A user's format gets the promises of our own readers, whatever its code does."""

import contextlib
import dataclasses
import gzip
import json
import struct
import threading
from pathlib import Path

import cloudpickle
import pytest

import aiorecords as ar
from aiorecords.extend import Block, BlockFormat, StreamFormat, read_format
from tests.support.pipelines import check_pipeline, run_with_states, until_error

STATES = Path(__file__).parent / "fixtures/states/extend-1.json"
MIN_REMEMBERED_BYTES = "aiorecords.ops.reading.file_sizes.MIN_REMEMBERED_BYTES"


@dataclasses.dataclass
class Bytes(BlockFormat):
    """A row for each byte. 255 is corruption."""

    rows: int = 3

    def blocks(self, file):
        return (Block(at, at + self.rows, self.rows) for at in range(0, file.size, self.rows))

    def decode(self, file, block):
        if 255 in (data := file.read(block.start, block.stop)):
            raise ar.ParseError("255 is not allowed.")
        return list(data)


class Listed(Bytes):
    """The rows are at the offsets in the sidecar."""

    sidecars = (".idx",)

    def blocks(self, file):
        index = file.sidecar(".idx")
        return [Block(at, at + 1, 1) for at in index.read(0, index.size)]


@dataclasses.dataclass(slots=True)
class Words(StreamFormat):
    prefix_bytes = 2
    header_bytes: int = 0

    def measure(self, prefix):
        if prefix[0] == 255:
            raise ar.CorruptRecordError("bad length.")
        return 1 + prefix[0] if prefix[0] < 128 else 2 + prefix[1]

    def decode(self, record):
        if b"!" in record:
            raise ar.ParseError("too loud.")
        return record[1 + (record[0] >= 128) :].decode()


WORDS, ENCODED = ["to", "", "you", "all", ""], b"\x02to\x00\x80\x03you\x03all\x00"


def changed(base, **members):
    """An instance of `base` after an edit to its code."""
    return type(base.__name__, (base,), members)()


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(bytes(data))
        return tmp_path / name

    return write


def test_blocks_of_several_files_take_turns_and_resume(write):
    paths = [write("a", range(6)), write("b", []), write("c", range(6, 9))]
    check_pipeline(lambda: read_format(paths, Bytes(), cycle_length=2, block_length=2), [0, 1, 2, 3, 6, 7, 4, 5, 8])


def test_blocks_may_be_empty_overlap_and_lie_in_any_order(write):
    blocks = [Block(4, 6, 2), Block(0, 2, 0), Block(3, 3, 1), Block(0, 5, 2), Block(6, 6, 1)]
    form = changed(Bytes, blocks=lambda *_: blocks, decode=lambda _, file, b: [file.read(b.start, b.stop)] * b.rows)
    path = write("a", b"abcdef")
    check_pipeline(lambda: read_format(path, form), [b"ef", b"ef", b"", b"abcde", b"abcde", b""])


def test_len_skip_and_partition_decode_only_their_blocks(write):
    starts = []
    form = changed(Bytes, decode=lambda self, file, b: starts.append(b.start) or Bytes.decode(self, file, b))
    dataset = read_format(write("a", range(12)), form)
    assert len(dataset) == 12 and not starts
    assert list(dataset.skip(10)) == [10, 11] and starts == [9]
    assert list(dataset.partition(1, 4, even=True)) == [3, 4, 5] and starts == [9, 3]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_stream_is_the_same_however_its_bytes_arrive(write, pack, monkeypatch):
    path = write("a", pack(b"HEAD" + ENCODED))
    assert list(read_format(path, Words(4))) == WORDS
    monkeypatch.setattr("aiorecords.ops.reading.file_reader.PIECE_BYTES", 1)
    check_pipeline(lambda: read_format(path, Words(4)), WORDS)


def test_skip_before_partition_is_exact_in_a_file_of_very_many_rows(tmp_path):
    class Long(BlockFormat):
        def blocks(self, file):
            return [Block(0, 0, 2**33), Block(0, 0, 5)]

        def decode(self, file, block):
            assert block.rows == 5
            return range(5)

    (tmp_path / "f").write_bytes(b"x")
    assert list(read_format(tmp_path / "f", Long()).skip(2**33 + 1).partition(0, 1)) == [1, 2, 3, 4]


def test_a_stream_resumes_in_a_later_block_and_divides_evenly(write):
    words = [f"{number:0250}" for number in range(40_000)]
    path = write("a", b"HEAD" + b"".join(b"\x80\xfa" + word.encode() for word in words))
    with (dataset := read_format(path, Words(4))).iterator(memory_bytes=1 << 20) as elements:
        assert [next(elements) for _ in range(39_000)] == words[:39_000]
    assert list(dataset.iterator(elements.state_dict())) == words[39_000:]
    small = read_format(write("b", ENCODED), Words())
    assert [list(small.partition(rank, 2, even=True)) for rank in (0, 1)] == [WORDS[:2], WORDS[2:4]]


@pytest.mark.parametrize(
    ("form", "data", "before", "kept", "position", "problem"),
    [
        (Bytes(2), [0, 1, 255, 3, 4, 5], [0, 1], [0, 1, 4, 5], (2, 2), "records 2 to 3 at byte 2: 255 is not"),
        (Bytes(2), [0, 1, 2], [0, 1], [0, 1], (2, 2), "records 2 to 3 at byte 2: bytes 2 to 4 are needed"),
        (changed(Bytes, blocks=lambda _, file: file.read(-9, 1)), [0], [], [], (None, None), "bytes -9 to 1"),
        (changed(Bytes, blocks=lambda *_: [Block(0, 1, -1)]), [0], [], [], (None, None), "its index gives -1 rows"),
        (changed(Bytes, blocks=lambda *_: [Block(0, 1, 1 << 64)]), [0], [], [], (None, None), "its index gives 18"),
        (Words(), b"\x01a\x01!\x01c", ["a"], ["a", "c"], (1, 2), "record 1 at byte 2: too loud"),
        (Words(), b"\x01a\xff\x01c", ["a"], ["a"], (1, 2), "record 1 at byte 2: bad length"),
        (Words(), b"\x01a\x05b", ["a"], ["a"], (1, 2), "record 1 at byte 2: only 2 of the 6 bytes of the record"),
        (Words(), b"\x01a\x80", ["a"], ["a"], (1, 2), "record 1 at byte 2: only 1 of the 2 bytes"),
        (Words(4), b"", [], [], (0, 0), "record 0 at byte 0: only 0 of the 4 bytes of the file's header"),
        (changed(Words, measure=lambda *_: 0), b"ab", [], [], (0, 0), "record 0 at byte 0: its length is 0"),
        (changed(Words, measure=lambda *_: 1 << 31), b"ab", [], [], (0, 0), "record 0 at byte 0: its length is 2"),
    ],
)
def test_bad_data_says_where_and_can_be_skipped(write, form, data, before, kept, position, problem):
    found, error = until_error(read_format(path := write("a", data), form), ar.DataError)
    assert found == before and str(error).startswith(f"{path}: {problem}")
    assert (error.url, error.record, error.offset) == (str(path), *position)
    with read_format([path, path], form, on_error="skip").iterator() as elements:
        assert list(elements) == kept * 2 and elements.stats().skips == 2
    assert len(until_error(read_format(path, form, on_error="skip", max_skips=0), type(error))[0]) == len(before)


def test_a_resume_passes_what_was_skipped(write):
    blocks = write("b", [0, 1, 255, 3, 4, 5, 6])
    check_pipeline(lambda: read_format(blocks, Bytes(2), on_error="skip"), [0, 1, 4, 5])
    path = write("a", b"\x01a\x01!\x01c\xff\x01d")
    check_pipeline(lambda: read_format([path, path], Words(), on_error="skip"), ["a", "c"] * 2)


@pytest.mark.parametrize("kind", [KeyError, TypeError, SystemExit])
@pytest.mark.parametrize(
    ("base", "method", "where"),
    [
        (Bytes, "blocks", ""),
        (Bytes, "decode", ": records 0 to 2 at byte 0"),
        (Words, "measure", ": record 0 at byte 0"),
    ],
)
def test_a_users_exception_keeps_its_type_and_is_never_skipped(write, kind, base, method, where):
    def fail(*_):
        raise kind("oops")

    path = write("a", ENCODED)
    with pytest.raises(kind, match="oops") as caught:
        list(read_format(path, changed(base, **{method: fail}), on_error="skip").ignore_errors())
    assert caught.value.__notes__ == [f"Raised by {base.__name__} for {path}{where}"]
    assert caught.traceback[-1].name == "fail"


@pytest.mark.parametrize(
    ("second", "message"),
    [([3, 4], "gave 2 for a block with rows=3"), (iter(int, 1), "gave more rows"), (dict.fromkeys("abc"), "a dict")],
)
def test_no_row_is_given_of_a_block_that_decodes_to_another_number(write, second, message):
    form = changed(Bytes, decode=lambda _, file, block: second if block.start else [0, 1, 2])
    found, error = until_error(read_format(write("a", range(6)), form, on_error="skip"), ar.Error)
    assert found == [0, 1, 2] and message in str(error) and "records 3 to 5" in error.__notes__[0]


def test_a_count_that_is_too_low_loses_no_rows_in_silence(write):
    dataset = read_format(write("a", range(6)), changed(Bytes, count=lambda *_: 4))
    assert len(dataset) == 4
    with pytest.raises(ar.ArgumentError, match="count gave 4, but the file's blocks have 6 rows"):
        list(dataset.partition(1, 2, even=True))


@pytest.mark.parametrize("blames_the_data", [False, True])
def test_a_failure_of_the_store_is_raised_even_if_the_format_catches_it(write, blames_the_data):
    def blocks(self, file):
        with contextlib.suppress(OSError):
            return Listed.blocks(self, file)
        if blames_the_data:
            raise ar.CorruptRecordError("no index")
        return []

    paths = [write("a.bin", [7]), write("a.idx", [0]), write("b.bin", [8])]
    found, error = until_error(read_format(paths, changed(Listed, blocks=blocks), on_error="skip"), ar.NotFoundError)
    assert found == [7] and "b.idx" in str(error)


def test_a_format_runs_neither_on_the_loop_nor_in_the_way_of_its_own_reads(write):
    def thread(*_):
        return threading.current_thread().name.split("-")[1]

    assert list(read_format(write("a", [0]), changed(Bytes, decode=lambda *_: [thread()] * 3))) == ["wait"] * 3
    assert list(read_format(write("a", b"\x01a"), changed(Words, decode=thread))) == ["cpu"]


def test_a_changed_sidecar_reaches_counts_caches_and_checkpoints(write, tmp_path, monkeypatch):
    monkeypatch.setattr(MIN_REMEMBERED_BYTES, 0)
    for name, data in {"a.bin": [5, 6], "a.idx": [0, 1], "b.bin": [7, 8], "b.idx": [1]}.items():
        write(name, data)

    def build():
        return read_format(tmp_path / "?.*", Listed(), cache_dir=tmp_path / "cache")

    assert len(build()) == 3 and list(build().cache(tmp_path / "cache")) == [5, 6, 8]
    assert list((tmp_path / "cache/counts").iterdir())
    state = run_with_states(build().iterator())[1][1]
    write("b.idx", [0, 1])
    assert len(build()) == 4 and list(build().cache(tmp_path / "cache")) == [5, 6, 7, 8]
    with pytest.raises(ar.SourceChangedError, match=r"b\.idx has changed"):
        list(build().iterator(state))
    assert list(build().iterator(state, check_files=False)) == [6, 7, 8]


def test_a_sidecar_is_one_version_for_a_whole_iteration(write):
    def decode(self, file, block):
        write("a.idx", [1, 0, 1])
        return list(file.sidecar(".idx").read(0, 1))

    write("a.idx", [0])
    with pytest.raises(ar.SourceChangedError, match=r"a\.idx"):
        list(read_format(write("a.bin", [5, 6]), changed(Listed, decode=decode)))


def test_changed_options_and_code_reach_counts_and_caches(write, tmp_path, monkeypatch):
    monkeypatch.setattr(MIN_REMEMBERED_BYTES, 0)
    path = write("a", b"\x01a\x01b\x01c")

    def run(form):
        dataset = read_format(path, form, cache_dir=tmp_path / "cache").partition(0, 1, even=True)
        with dataset.cache(tmp_path / "cache").iterator() as elements:
            return len(list(elements)), not elements.stats().cache_miss_bytes

    def first(rows):
        return changed(Bytes, blocks=lambda *_: [Block(0, rows, rows)])

    assert [run(first(2)), run(first(2)), run(first(4))] == [(2, False), (2, True), (4, False)]
    assert [run(Words(4)), run(Words(4)), run(Words(2))] == [(1, False), (1, True), (2, False)]
    assert [run(changed(Words, measure=lambda *_, n=n: n)) for n in (3, 2)] == [(2, False), (3, False)]


def test_a_cache_sees_class_attributes_and_helpers(write, tmp_path):
    path = write("a", b"\x01a\x01b")

    def run(header, helper):
        class Edited(StreamFormat):
            prefix_bytes, header_bytes, measure, convert = 1, header, Words.measure, staticmethod(helper)

            def decode(self, record):
                return self.convert(record[1:])

        return list(read_format(path, Edited()).cache(tmp_path / "cache"))

    assert [run(0, bytes), run(2, bytes), run(2, len)] == [[b"a", b"b"], [b"b"], [1]]
    assert [run(2, struct.Struct(code).unpack) for code in "cB"] == [[(b"b",)], [(98,)]]


def test_a_cache_sees_the_files_of_a_format_that_is_read_in_a_function(write, tmp_path):
    paths = ar.from_items([str(write("a.bin", [5, 6]))])
    for offsets, expected in [([0], [5]), ([1, 0], [6, 5])]:
        write("a.idx", offsets)
        assert list(paths.flat_map(lambda path: read_format(path, Listed())).cache(tmp_path / "cache")) == expected


def test_a_checkpoint_knows_the_class_and_its_options_but_does_not_show_them(write):
    path, form = write("a", range(6)), Bytes()
    form.password = "secret"
    dataset = read_format(path, form)
    form.rows = 2
    state = run_with_states(dataset.iterator())[1][1]
    assert "secret" not in json.dumps(state) + repr(dataset) and "Bytes" in repr(dataset)
    assert list(cloudpickle.loads(cloudpickle.dumps(dataset)).iterator(state)) == [1, 2, 3, 4, 5]
    with pytest.raises(ar.CheckpointError, match="another pipeline"):
        read_format(path, form).iterator(state)


def test_a_format_cannot_pass_for_one_of_ours(write):
    path = write("a", b"\x01a\n")
    state = run_with_states(ar.read_text(path).iterator())[1][0]
    with pytest.raises(ar.CheckpointError, match=r"was read_text\(.*read_format\('read_text'"):
        read_format(path, type("read_text", (Words,), {"name": "read_text"})()).iterator(state)


def test_stored_checkpoints_still_load(write):
    stored = json.loads(STATES.read_text())
    write("a.idx", [3, 2, 1, 0])
    blocks, stream = read_format(write("a.bin", b"abcd"), Listed()), read_format(write("b", b"#" + ENCODED), Words(1))
    assert bytes(blocks.iterator(stored["blocks"], check_files=False)) == b"ba"
    assert list(stream.iterator(stored["stream"], check_files=False)) == WORDS[2:]


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        (Bytes, {}, "not the class Bytes"),
        (Bytes({"nested": [{1}]}), {}, "Bytes.rows must be None, a bool"),
        (Words(len), {}, "Words.header_bytes must be None, a bool"),
        (Words(-1), {}, "header_bytes must be at least 0"),
        (changed(Words, prefix_bytes=None), {}, "prefix_bytes must be an integer"),
        (changed(Bytes, count=3), {}, "Bytes.count needs a function"),
        (changed(Bytes, sidecars=".idx"), {}, "must be a tuple"),
        (changed(Bytes, sidecars=["/../x"]), {}, "suffix may have letters"),
        (Bytes(), {"compression": "gzip"}, "takes no compression"),
        (Bytes(), {"cycle": 2}, "no option 'cycle'"),
    ],
)
def test_arguments_are_checked_when_the_pipeline_is_built(form, options, message):
    with pytest.raises((ar.ArgumentError, ar.ArgumentTypeError), match=message):
        read_format("absent", form, **options)


def test_sidecars_must_be_declared_and_are_not_data(write):
    with pytest.raises(ar.ArgumentError, match=r"Add '\.idx' to the format's sidecars"):
        list(read_format(write("a.bin", [0]), changed(Listed, sidecars=())))
    with pytest.raises(ar.ArgumentError, match="only sidecars"):
        list(read_format(write("a.idx", [0]), Listed()))
