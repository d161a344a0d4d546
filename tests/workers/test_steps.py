import threading
import time

import pytest

from aiorecords.workers import steps
from aiorecords.workers.limits import MAX_CHECK_SECONDS, Limiter, TaskLimits, TaskMeter, rough_bytes
from aiorecords.workers.steps import Step

ODD = Step(lambda x: x % 2, is_filter=True, label="filter(odd)")


def apply_steps(fused, elements, stop=None):
    return steps.apply_steps(fused, elements, TaskMeter(Limiter(rough_bytes), TaskLimits(), stop))


def test_fused_steps_equal_the_builtins():
    applied = apply_steps([Step(lambda x: x * 3), ODD, Step(str)], list(range(20)))
    assert applied[:3] == ([str(x * 3) for x in range(20) if x * 3 % 2], 20, None)


@pytest.mark.parametrize(("before", "results"), [([], [-4, -6, -12]), ([ODD], [-6])])
def test_a_failure_keeps_earlier_results_and_names_its_step(before, results):
    applied = apply_steps([*before, Step(lambda x: 12 // (x - 3), label="map(divide)")], list(range(9)))
    assert applied[:2] == (results, 3)
    assert type(applied.error) is ZeroDivisionError
    assert applied.error.__notes__ == ["Raised in map(divide)."]


@pytest.mark.parametrize("kind", [StopIteration, StopAsyncIteration])
def test_a_function_cannot_end_the_data_by_accident(kind):
    def fn(x):
        raise kind

    error = apply_steps([Step(fn)], [1]).error
    assert type(error) is RuntimeError
    assert type(error.__cause__) is kind


@pytest.mark.parametrize("after", [[], [Step(abs)]])
def test_stop_ends_a_chunk_after_the_current_slow_element(after):
    stop = threading.Event()

    def fn(x):
        if x == 2:
            stop.set()
            time.sleep(2 * MAX_CHECK_SECONDS)
        return x

    assert apply_steps([Step(fn), *after], list(range(9)), stop)[:3] == ([0, 1, 2], 3, None)
