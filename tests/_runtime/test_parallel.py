import contextvars
import threading
import time
from types import SimpleNamespace

import pytest

from pyramatch import SettingError
from pyramatch._runtime import parallel
from pyramatch._runtime.parallel import (
    TASKS_IN_FLIGHT_PER_THREAD,
    batch_with_timeout,
    get_thread_count,
    map_in_threads,
    run_in_slices,
)
from pyramatch._runtime.system_limits import get_cpu_count


def test_results_are_in_item_order():
    def delay_first_item(item):
        if item == 0:
            time.sleep(0.02)
        return item

    assert list(map_in_threads(delay_first_item, range(50), 3)) == list(range(50))


def test_calls_run_concurrently():
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(2), 2)) == [0, 1]


def test_each_call_gets_a_copy_of_the_callers_context():
    variable = contextvars.ContextVar("variable")

    def replace_value(item):
        value = variable.get()
        variable.set(item)
        return value

    with variable.set("caller"):
        assert list(map_in_threads(replace_value, range(30), 2)) == ["caller"] * 30


def test_exception_cancels_items_beyond_buffer():
    started_items = []

    def compute_reciprocal(item):
        started_items.append(item)
        return 1 / item

    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(compute_reciprocal, range(1000), 2))
    assert max(started_items) <= 2 * TASKS_IN_FLIGHT_PER_THREAD


def test_closing_iterator_cancels_queued_calls():
    started_items = []

    def delay_later_items(item):
        started_items.append(item)
        if item > 0:
            time.sleep(0.3)

    results = map_in_threads(delay_later_items, range(1000), 2)
    next(results)
    results.close()
    assert max(started_items) <= 2


def test_buffer_of_one_prefetches_only_the_next_item():
    events = []

    def record_call(item):
        events.append(("start", item))
        time.sleep(0.02)
        events.append(("stop", item))

    results = map_in_threads(record_call, range(10), 2, buffer_size=1)
    next(results)
    time.sleep(0.5)
    results.close()
    assert events == [("start", 0), ("stop", 0), ("start", 1), ("stop", 1)]


@pytest.mark.parametrize(("count", "expected_slice_count"), [(0, 0), (19, 1), (20, 2), (1001, 3)])
def test_slices_cover_range_and_respect_minimum_length(count, expected_slice_count):
    slices = []
    run_in_slices(slices.append, count, 3, min_slice_length=10)
    assert len(slices) == expected_slice_count
    assert sorted(index for rows in slices for index in range(count)[rows]) == list(range(count))


@pytest.mark.parametrize(
    ("n_jobs", "expected"), [(None, 1), (1, 1), (5, 5), (-1, get_cpu_count()), (-10_000, 1)]
)
def test_thread_count_follows_scikit_learn_convention(n_jobs, expected):
    assert get_thread_count(n_jobs) == expected


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_invalid_n_jobs_raises(n_jobs):
    with pytest.raises(SettingError, match=f"nonzero integer, not {n_jobs!r}"):
        get_thread_count(n_jobs)


def test_batch_timeout_doubles_until_batches_are_full(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(parallel, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def yield_one_item_per_second():
        for item in range(24):
            clock.now += 1
            yield item

    batches = batch_with_timeout(yield_one_item_per_second(), batch_size=6, timeout=1)
    assert [len(batch) for batch in batches] == [1, 2, 4, 6, 6, 5]


def test_batches_are_full_without_timeout():
    assert list(batch_with_timeout(range(5), 3)) == [[0, 1, 2], [3, 4]]
