"""Ctrl-C may come at any line of a start-up, and leaves no thread or worker behind."""

import functools
import itertools
import linecache
import os
import sys
import traceback

import psutil
import pytest

import aiorecords as ar
from tests.support.leaks import our_threads

PACKAGE = os.path.dirname(ar.__file__)
THREADED = ("/engine/", "/runtime/", "/storage/background", "/storage/files/blocking", "/fs.py")


@functools.cache
def is_ours(filename):
    return filename.startswith(PACKAGE) and any(part in filename for part in THREADED)


def is_point(frame):
    # Python raises no signal's exception just before an `__exit__` or a plain return, where a trace function could.
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
    return not line.startswith(("with ", "return element", "for element in self._elements"))


def interrupted(call, tried):
    """The `KeyboardInterrupt` from the first line of `call` that is not in `tried`, if there is one."""

    def trace(frame, event, _):
        if event == "line" and (point := (frame.f_code, frame.f_lineno)) not in tried and is_point(frame):
            tried.add(point)
            raise KeyboardInterrupt
        return trace if is_ours(frame.f_code.co_filename) else None

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(None)
    return None


def assert_nothing_is_left(threads, children, error):
    for thread in our_threads() - threads:
        if thread.is_alive():
            thread.join(10)
        assert not thread.is_alive(), "".join(traceback.format_exception(error))
    assert set(psutil.Process().children()) <= children


def first_of(dataset):
    for element in dataset:
        sys.settrace(None)
        return element


def opened(path):
    with ar.fs.open(path) as file:
        sys.settrace(None)
        return file.read()


STARTS = {
    "iterator": lambda path: first_of(ar.range(10**9).map(abs)),
    "workers": lambda path: first_of(ar.range(10**9).map(abs, workers=1)),
    "fs call": ar.fs.read_bytes,
    "fs.open": opened,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", STARTS)
def test_ctrl_c_at_any_line_of_a_start_leaves_nothing_though_its_traceback_is_kept(tmp_path, name):
    (tmp_path / "file").write_text("text")
    threads, children, tried = our_threads(), set(psutil.Process().children()), set()
    while error := interrupted(lambda: STARTS[name](tmp_path / "file"), tried):
        assert_nothing_is_left(threads, children, error)
        if name == "workers" and any(code.co_name == "__exit__" for code, _ in tried):
            break  # The worker has answered. Later lines are as without it, and each would cost its start.
    assert len(tried) > 30


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_loop_that_goes_on_after_ctrl_c_at_any_line_gets_each_element_once():
    tried, elements = set(), []
    with ar.range(100_000).map(abs).iterator() as iterator:
        # `extend` keeps what it has taken when the iterator raises.
        while interrupted(lambda: elements.extend(itertools.islice(iterator, 100_000 - len(elements))), tried):
            pass
    assert elements == list(range(100_000))
