"""Ctrl-C stops a kernel in the middle of one pair. Uninterrupted, each of these calls would take minutes."""

import itertools
import signal
import threading

import numpy as np
import pytest

import nearkin as nk
from nearkin.kernels import threads
from nearkin.search.core import compilation

pytestmark = pytest.mark.usefixtures("enable_keyboard_interrupt")


def make_items(metric, length, count):
    values = np.random.default_rng(0).integers(97, 123, (count, length), dtype=np.uint8)
    return list(values.astype(float)) if metric == "dtw" else [row.tobytes().decode() for row in values]


@pytest.mark.parametrize(("metric", "length"), [("levenshtein", 2_000_000), ("dtw", 200_000)])
@pytest.mark.parametrize("call", ["distance", "one query", "several queries"])
def test_long_pair_interrupted_stops_every_thread(monkeypatch, metric, length, call):
    monkeypatch.setattr(compilation, "MAX_CUMULATIVE_TERMS", 0)
    poll_numbers, wait = itertools.count(1), threads.wait

    def interrupt_on_third_poll(futures, timeout):
        if next(poll_numbers) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return wait(futures, timeout)

    monkeypatch.setattr(threads, "wait", interrupt_on_third_poll)
    first, second, third = make_items(metric, length, 3)
    earlier_threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        if call == "distance":
            nk.distance(first, second, metric=metric)
        else:
            nk.Index([first], metric).search([second] if call == "one query" else [second, third], 1)
    assert set(threading.enumerate()) <= earlier_threads
