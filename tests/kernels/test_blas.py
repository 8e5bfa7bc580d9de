"""The BLAS thread limit under overlapping fits."""

from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401  # It loads BLAS.
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nearkin.kernels.blas import _get_controller, limit_blas_threads


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_limit_in_overlapping_threads_holds_until_the_last_exits(exit_order):
    _get_controller.cache_clear()  # Other tests may have loaded more libraries.
    original_counts, limits = get_thread_counts(), [limit_blas_threads(), limit_blas_threads()]
    if original_counts <= {1}:
        pytest.skip("BLAS has only one thread")
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        threads, (early, late) = [first_thread, second_thread], exit_order
        for thread, limit in zip(threads, limits, strict=True):
            thread.submit(limit.__enter__).result()
        threads[early].submit(limits[early].__exit__, None, None, None).result()
        assert threads[late].submit(get_thread_counts).result() == {1}
        threads[late].submit(limits[late].__exit__, None, None, None).result()
        assert [thread.submit(get_thread_counts).result() for thread in threads] == [original_counts] * 2
        with threadpool_limits(1, "blas"):  # The limit can still be set from another thread.
            assert get_thread_counts() == {1}
    assert get_thread_counts() == original_counts
