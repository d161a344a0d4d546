"""`read_jsonl` in pipelines."""

import gzip
import json
import sys
import tracemalloc
from pathlib import Path

import pytest

import aiorecords as ar
from tests.support.jsonl import VALID_LINES
from tests.support.pipelines import check_pipeline, until_error

ROWS = [{"id": n, "text": "é" * n} | ({"tags": [n]} if n % 2 else {}) for n in range(7)]
STATE = Path(__file__).parents[2] / "fixtures/states/jsonl-1.json"


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jsonl").write_bytes(lines_of(ROWS[:2]) + b"\noops\n" + lines_of(ROWS[2:4]))
    Path("b.jsonl.gz").write_bytes(gzip.compress(lines_of(ROWS[4:])))
    return ["a.jsonl", "b.jsonl.gz"]


def test_the_shared_pipeline_check(paths):
    expected = [ROWS[n] for n in (0, 4, 1, 5, 2, 6, 3)]
    check_pipeline(lambda: ar.read_jsonl(paths, cycle_length=2, on_error="skip"), expected)


def test_shuffled_files_divide_among_ranks_and_resume(paths):
    def build(rank):
        files = ar.read_jsonl(paths, shuffle_files=True, seed=1, on_error="skip")
        return files.partition(rank, 2).shuffle(3, seed=1)

    shards = [list(build(rank)) for rank in range(2)]
    assert all(shards) and sorted(shards[0] + shards[1], key=lambda row: row["id"]) == ROWS
    check_pipeline(lambda: build(1), shards[1])


def test_a_state_is_exact_anywhere_in_a_large_chunk(paths):
    rows = [{"id": n, "text": "x" * 100_000} for n in range(14)]
    Path("c").write_bytes(lines_of(rows))
    with ar.read_jsonl("c").iterator() as iterator:
        states = [(iterator.state_dict(), row) for row in iterator]
    assert [row for _, row in states] == rows
    for count, (state, _) in enumerate(states, 1):
        assert list(ar.read_jsonl("c").iterator(state)) == rows[count:]


def test_a_signal_handler_may_close_the_iterator_while_values_are_made(paths):
    Path("c").write_bytes(lines_of(ROWS))
    iterator, states = ar.read_jsonl("c").iterator(), []

    def handler(frame, *_):
        if frame.f_code.co_name == "tolist" and not states:
            states.append(iterator.state_dict())
            iterator.close()

    sys.settrace(handler)
    try:
        rows = list(iterator)
    finally:
        sys.settrace(None)
    assert rows == [] and states == [iterator.state_dict()]
    assert list(ar.read_jsonl("c").iterator(states[0])) == ROWS


def test_numbers_never_run_into_each_other(paths):
    Path("c").write_bytes(b"1\n2")
    assert list(ar.read_jsonl(["c"] * 3, cycle_length=2).cache()) == [1, 1, 2, 2, 1, 2]


def test_even_shards_count_rows_and_not_blank_lines(paths):
    Path("c").write_bytes(b"\n" * 9 + lines_of(ROWS[:6]))
    shards = [list(ar.read_jsonl("c").partition(rank, 2, even=True)) for rank in range(2)]
    assert shards == [ROWS[:3], ROWS[3:6]]


@pytest.mark.parametrize("folder", [(), ("cache",)], ids=["memory", "disk"])
def test_a_cache_keeps_every_value_whatever_the_consumer_does_to_it(paths, folder):
    Path("c").write_bytes(b"\n".join(VALID_LINES))
    dataset = ar.read_jsonl("c").cache(*folder)
    for _ in range(3):
        rows = list(dataset)
        assert repr(rows) == repr([json.loads(line) for line in VALID_LINES])
        for row in rows:
            if isinstance(row, list | dict):
                row.clear()


def test_an_error_follows_the_rows_before_it_and_a_skip_is_counted(paths):
    rows, error = until_error(ar.read_jsonl(paths), ar.ParseError)
    assert rows == ROWS[:2] and "a.jsonl: line 4 at byte 64: " in str(error)
    with ar.read_jsonl(paths, on_error="skip").iterator() as rows:
        assert (list(rows), rows.stats().skips) == (ROWS, 1)


def test_columns_make_rows_that_can_be_batched(paths):
    Path("c").write_bytes(lines_of([{"id": 1, "title": "a", "x": 0}, {"id": 2}]))
    (batch,) = ar.read_jsonl("c", ["title", "id"]).batch(2)
    assert [(name, array.tolist()) for name, array in batch.items()] == [("title", ["a", None]), ("id", [1, 2])]


def test_nulls_missing_keys_and_lists_of_different_lengths_batch_as_they_are(paths):
    rows = [{"n": 2**60 + 1, "ids": [1, 2], "meta": {"a": 1}}, {"n": None, "ids": [3], "meta": None, "new": "x"}]
    Path("c").write_bytes(lines_of(rows))
    (batch,) = ar.read_jsonl("c").batch(2)
    expected = {key: [row.get(key) for row in rows] for key in rows[1]}
    assert {name: array.tolist() for name, array in batch.items()} == expected


def test_readers_with_different_columns_can_be_mixed(paths):
    parts = [ar.read_jsonl(paths[1], [name]) for name in ("id", "text")]
    expected = [{name: row[name]} for name in ("id", "text") for row in ROWS[4:]]
    assert sorted(ar.mix(parts, seed=1).shuffle(9, seed=1), key=repr) == expected


def test_a_stored_state_still_resumes(paths):
    dataset = ar.read_jsonl(paths, ["id"], on_error="skip")
    with dataset.iterator(json.loads(STATE.read_text()), check_files=False) as rows:
        assert [row["id"] for row in rows] == [3, 4, 5, 6]
    with pytest.raises(ar.CheckpointError):
        ar.read_jsonl(paths, ["text"], on_error="skip").iterator(json.loads(STATE.read_text()))


@pytest.mark.parametrize(
    "row",
    [
        {"text": "a" * 2000},
        {"text": "a" * 2000 + "😀"},
        {"text": "語" * 700},
        [*range(1000, 1300)],
        [{"a": 0.5}, {}] * 30,
    ],
    ids=["ASCII", "emoji", "Chinese", "tokens", "objects"],
)
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_stats_count_what_the_values_take(tmp_path, row, ensure_ascii):
    line = json.dumps(row, ensure_ascii=ensure_ascii).encode()
    (tmp_path / "f").write_bytes((line + b"\n") * 20)
    with ar.read_jsonl(tmp_path / "f").iterator() as rows:
        assert len(list(rows)) == 20
    tracemalloc.start()
    values = [json.loads(line) for _ in range(20)]
    taken = max(tracemalloc.get_traced_memory()[0], len(line) * len(values))
    tracemalloc.stop()
    (stage,) = (stage for stage in rows.stats().stages if stage.name == "read_jsonl")
    assert 0.7 < stage.bytes / taken < 1.5


@pytest.mark.parametrize(
    "options",
    [
        *({"columns": columns} for columns in ("text", [], ["a", "a"], [1], {"a": int}, 5)),
        {"encoding": "utf-9"},
        {"max_line_bytes": 0},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ar.Error, match=next(iter(options))):
        ar.read_jsonl("f", **options)
