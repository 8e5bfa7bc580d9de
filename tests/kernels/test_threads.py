"""Slices run in order of their results, and stop early when they are no longer needed."""

import os
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from threading import Event

import pytest

from nearkin.kernels import threads
from nearkin.kernels.threads import map_slices, raise_if_cancelled, resolve_thread_count


def test_resolve_thread_count_with_python_cpu_count_returns_that_count():
    script = "from nearkin.kernels.threads import resolve_thread_count; print(resolve_thread_count(None))"
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHON_CPU_COUNT": "1"}
    )
    assert int(output) == 1


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "9900000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_resolve_thread_count_in_a_container_respects_its_quota(files, expected_count, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(threads, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(threads, "_read_cpu_quota", threads._read_cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert [resolve_thread_count(n_jobs) for n_jobs in (None, -1, 7)] == [expected_count, expected_count, 7]


def test_map_slices_returns_results_in_slice_order():
    def get_limits(rows):
        raise_if_cancelled()
        return rows.start, rows.stop

    assert map_slices(get_limits, 5, 2, 3) == [(0, 2), (2, 4), (4, 5)]
    raise_if_cancelled()  # the finished call leaves no cancellation behind


def test_map_slices_after_an_error_cancels_running_nested_slices():
    started, cancelled = Event(), Event()

    def wait_for_cancellation(rows):
        started.set()
        deadline = time.monotonic() + 30
        try:
            while time.monotonic() < deadline:
                raise_if_cancelled()
                time.sleep(0.001)
        except CancelledError:
            cancelled.set()
            raise

    def fail_or_wait(rows):
        if rows.start == 0:
            started.wait(30)
            raise ValueError("the first slice failed")
        map_slices(wait_for_cancellation, 2, 1, 1)

    with pytest.raises(ValueError, match="first slice"):
        map_slices(fail_or_wait, 2, 1, 2)
    assert cancelled.is_set()
