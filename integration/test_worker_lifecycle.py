"""Whole scripts, none with a `__main__` guard, that use workers and then end in some way."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import aiorecords

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prctl, pidfd or /dev/shm")


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(source):
        script = tmp_path / "train.py"
        script.write_text(
            "import os, sys, time\nimport numpy as np\nimport aiorecords as ar\n" + textwrap.dedent(source)
        )
        process = subprocess.Popen(
            [sys.executable, "-W", "error::ResourceWarning", "-W", "ignore::DeprecationWarning", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(Path(aiorecords.__file__).parent.parent)},
            start_new_session=True,
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


def output_of(process):
    """Workers share the script's stdout, so this returns only once they are all gone too."""
    out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (0, "")
    return out


def test_a_script_shares_its_classes_and_its_initializers_state_with_workers(start):
    script = """
        import collections, dataclasses, enum
        print("top level runs once")
        Pair = collections.namedtuple("Pair", "x kind")
        Kind = enum.Enum("Kind", "EVEN ODD")

        @dataclasses.dataclass
        class Sample:
            pair: Pair
            def scaled(self):
                return self.pair.x * scale

        class Rejected(Exception):
            def __init__(self, sample, why):
                super().__init__(why)
                self.sample = sample

        def load():
            global model
            model = 100

        def convert(pair):
            if pair.x == 3:
                raise Rejected(Sample(pair), "three")
            return Sample(pair._replace(x=pair.x + model))

        scale = 1
        pairs = ar.range(9).map(lambda x: Pair(int(x), Kind.ODD if x % 2 else Kind.EVEN))
        seen = []
        try:
            for sample in pairs.map(convert, workers=2, initializer=load):
                seen.append(sample)
        except Rejected as error:
            print(error, error.sample == Sample(Pair(3, Kind.ODD)))
        scale = 2
        print([(type(s) is Sample, type(s.pair) is Pair, s.pair.kind is Kind.ODD, s.scaled()) for s in seen])
    """
    assert output_of(start(script)).splitlines() == [
        "top level runs once",
        "three True",
        "[(True, True, False, 200), (True, True, True, 202), (True, True, False, 204)]",
    ]


@linux_only
def test_an_array_kept_until_exit_stays_usable_and_leaves_nothing_in_dev_shm(start):
    script = """
        import atexit
        atexit.register(lambda: print(int(last.sum())))
        for last in ar.range(10).map(lambda x: np.full(150_000, x, np.float32), workers=2):
            last += 1
    """
    before = set(os.listdir("/dev/shm"))
    assert output_of(start(script)) == "1500000\n"
    assert set(os.listdir("/dev/shm")) <= before


def test_workers_end_with_a_script_that_never_closes_its_iterator(start):
    script = """
        batches = iter(ar.range(1000).map(lambda x: time.sleep(600) if x > 50 else x, workers=2))
        print(next(batches))
    """
    assert output_of(start(script)) == "0\n"


def test_arrays_arrive_when_no_file_may_grow(start):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        print([int(a.sum()) for a in ar.range(4).map(lambda x: np.full(100_000, x), workers=2)])
    """
    assert output_of(start(script)) == "[0, 100000, 200000, 300000]\n"


STUCK = """
    import ctypes
    def stuck(_):
        os.write(1, b"%d\\n" % os.getpid())
        {call}
    {prelude}
    batches = iter(ar.range(1000).map(stuck, workers=2))
    try:
        next(batches)
    except KeyboardInterrupt:
        print("interrupted")
"""
HOLD_THE_GIL = "ctypes.PyDLL(None).sleep(600)"


@contextlib.contextmanager
def worker_ends(process):
    """Waits for a worker to be inside its call, and afterwards for it to be gone."""
    handle = os.pidfd_open(int(process.stdout.readline()))
    try:
        yield
        assert select.select([handle], [], [], 30)[0]
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)


@linux_only
def test_ctrl_c_interrupts_the_script_alone_and_leaves_no_worker(start):
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = start(STUCK.format(call=HOLD_THE_GIL, prelude=prelude))
    with worker_ends(process):
        os.killpg(process.pid, signal.SIGINT)
    assert "interrupted" in output_of(process)  # The second worker may print its pid before or after.


def test_workers_ignore_sigint(start):
    script = """
        import signal
        print(*ar.range(3).map(lambda x: signal.raise_signal(signal.SIGINT) or x, workers=1))
    """
    assert output_of(start(script)) == "0 1 2\n"


@linux_only
@pytest.mark.parametrize("has_prctl", [True, False])
def test_workers_in_mid_call_die_with_a_killed_script(start, tmp_path, has_prctl):
    if has_prctl:
        script = STUCK.format(call=HOLD_THE_GIL, prelude="")
    else:
        (tmp_path / "hidden").mkdir()
        (tmp_path / "hidden" / "ctypes.py").write_text("raise ImportError")
        script = STUCK.format(call="time.sleep(600)", prelude=f"os.environ['PYTHONPATH'] = '{tmp_path}/hidden'")
    process = start(script)
    with worker_ends(process):
        process.kill()
    assert process.communicate(timeout=60)[1] == ""


@linux_only
def test_a_fork_does_not_keep_the_workers_of_a_killed_script_alive(start):
    script = """
        pids = iter(ar.range(10**9).map(lambda _: os.getpid(), workers=1))
        pid = next(pids)
        if os.fork():
            print(pid, flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    process = start(script)
    with worker_ends(process):
        process.kill()


def test_a_fork_has_workers_of_its_own_and_leaves_its_parents_alone(start):
    script = """
        ds = ar.range(400).map(lambda x: (np.full(9000, x), os.getpid()), workers=1)
        running = iter(ds)
        first, pid = next(running)
        if not os.fork():
            first[:] = -1
            mine = list(ds)
            print([a[-1] for a, _ in mine] == list(range(400)), pid not in {p for _, p in mine})
            running.close()
            sys.exit()
        assert os.wait()[1] == 0
        rest = list(running)
        print([first[0], *(a[-1] for a, _ in rest)] == list(range(400)), {p for _, p in rest} == {pid})
    """
    assert output_of(start(script)) == "True True\nTrue True\n"


def test_workers_start_in_a_daemonic_process(start):
    script = """
        import multiprocessing
        def load():
            print(*ar.range(5).map(lambda x: x * x, workers=2))
        process = multiprocessing.get_context("fork").Process(target=load, daemon=True)
        process.start()
        process.join()
    """
    assert output_of(start(script)) == "0 1 4 9 16\n"


@pytest.mark.parametrize("fn", ["double", "lambda x: double(x)", "Doubler()", "lambda x: prepare.double(x)"])
def test_a_module_that_needs_itself_in_workers_as_it_is_imported_is_an_error(start, tmp_path, fn):
    module = f"""
        import aiorecords as ar, os, prepare
        assert not os.environ.get("WAS_IMPORTED")
        os.environ["WAS_IMPORTED"] = "1"
        def double(x):
            return 2 * x
        class Doubler:
            def __call__(self, x):
                return 2 * x
        print(*ar.range(3).map(lambda x: -x, workers=1))
        try:
            list(ar.range(3).map({fn}, workers=1))
        except ar.WorkerError as error:
            print(error)
    """
    (tmp_path / "prepare.py").write_text(textwrap.dedent(module))
    unaffected, error = output_of(start("import prepare")).splitlines()
    assert unaffected == "0 -1 -2"
    assert "import prepare, which runs this loop as it is imported" in error


def test_an_import_that_was_in_progress_as_the_workers_started_is_no_error_once_it_has_ended(start, tmp_path):
    module = """
        import __main__
        if hasattr(__main__, "is_importing"):  # not in the worker
            __main__.is_importing.set()
            __main__.has_result.wait()
        class Thing:
            pass
    """
    script = """
        import threading
        is_importing, has_result = threading.Event(), threading.Event()
        def things():
            yield 0
            import lazy
            yield lazy.Thing()
        def once_importing(x):
            is_importing.wait()
            return x
        for name in ar.from_generator(things).map(once_importing).map(lambda x: type(x).__name__, workers=1):
            has_result.set()
            print(name)
    """
    (tmp_path / "lazy.py").write_text(textwrap.dedent(module))
    assert output_of(start(script)) == "int\nThing\n"


def test_processes_that_a_function_starts_end_with_its_worker(start):
    script = """
        def start_helper():
            os.posix_spawnp("sleep", ["sleep", "100"], os.environ)
        print(*ar.range(2).map(int, workers=1, initializer=start_helper))
    """
    assert output_of(start(script)) == "0 1\n"


def test_persistent_workers_survive_ctrl_c_and_a_fork_and_run_their_exit_handlers(start):
    script = """
        import atexit, signal
        def at_exit():
            atexit.register(print, "a worker ends")
        ds = ar.range(400).map(lambda _: os.getpid(), workers=1, persistent_workers=True, initializer=at_exit)
        try:
            for pid in ds:
                os.killpg(0, signal.SIGINT)
                time.sleep(600)
        except KeyboardInterrupt:
            pass
        if not os.fork():
            print(len({*ds, *ds} - {pid}), flush=True)
            sys.exit()
        assert os.wait()[1] == 0
        print(set(ds) == {pid}, flush=True)
    """
    assert output_of(start(script)) == "1\na worker ends\nTrue\na worker ends\n"


@linux_only
def test_idle_persistent_workers_die_with_a_killed_script(start):
    script = """
        ds = ar.range(3).map(lambda _: os.getpid(), workers=1, persistent_workers=True)
        print(list(ds)[0], flush=True)
        sys.stdin.read()
    """
    process = start(script)
    with worker_ends(process):
        process.kill()
