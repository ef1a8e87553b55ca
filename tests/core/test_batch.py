import math
import multiprocessing
import os
import time

import pytest

from imrd_device.core.batch import run_batch
from imrd_device.core.errors import ImrdError, InputError


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failing_item_does_not_stop_the_rest(workers):
    fractions = []
    results = dict(run_batch(math.sqrt, [4, -1, 9], workers=workers, progress=lambda _, done: fractions.append(done)))
    assert (results[4], type(results[-1]), results[9]) == (2, ValueError, 3)
    assert fractions == [0, 1 / 3, 2 / 3, 1]


def test_a_dead_worker_is_an_error_and_not_a_hang():
    results = [result for _, result in run_batch(os._exit, [1, 1], workers=2)]
    assert [type(result) for result in results] == [ImrdError, ImrdError]


def test_closing_ends_jobs_that_are_running():
    before = set(multiprocessing.active_children())
    batch = run_batch(time.sleep, [0, 3600, 3600], workers=2)
    assert next(batch) == (0, None)
    batch.close()
    assert set(multiprocessing.active_children()) <= before


def test_bad_options_are_refused():
    with pytest.raises(InputError, match="at least 1"):
        list(run_batch(abs, [1], workers=0))
    with pytest.raises(InputError, match="no Dask scheduler"):
        list(run_batch(abs, [1], scheduler="nonsense://127.0.0.1"))
