"""Stopping a kernel in the middle of one pair of long items, which no batch size can shorten."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nearkin.kernels.compiler import Kernel
from nearkin.kernels.threads import wait_for_result


def run_interruptibly(
    kernel: Kernel, arguments: tuple[object, ...], stop_flag: np.ndarray, is_long: bool
) -> None:
    """Call `kernel`, which must return soon after `stop_flag[0]` is set. Its results are then discarded.

    Python handles a signal only between bytecodes, so if `is_long` the kernel runs on another thread.
    """
    if not is_long:
        return kernel(*arguments)
    call_kernel = kernel.bind_arguments(*arguments)  # Compiles now, while a signal can stop it.
    with ThreadPoolExecutor(1) as pool:
        try:
            return wait_for_result(pool.submit(call_kernel))
        finally:
            stop_flag[0] = True
