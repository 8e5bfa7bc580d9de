"""Ctrl-C during a compilation."""

import os
import signal
import sys
import time

import numpy as np
import pytest
from numba.core import event

from nearkin.kernels.compiler import Kernel
from nearkin.kernels.threads import is_cancelled

TIMEOUT_SECONDS = 60


class InterruptingListener(event.Listener):
    """Sends SIGINT in Numba's first pass, from a finalizer, which discards any exception as llvmlite's do."""

    pass_count = 0

    class Finalized:
        def __del__(self):
            os.kill(os.getpid(), signal.SIGINT)
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_cancelled() and time.monotonic() < deadline:
                time.sleep(0.001)

    def on_start(self, pass_event):
        pass

    def on_end(self, pass_event):
        self.pass_count += 1
        if self.pass_count == 1:
            self.Finalized()


def double_first(values):
    values[0] *= 2


@pytest.mark.usefixtures("enable_keyboard_interrupt")
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_kernel_interrupted_while_compiling_stops_and_compiles_later(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    kernel, values, listener = Kernel(double_first), np.ones(1), InterruptingListener()
    with event.install_listener("numba:run_pass", listener), pytest.raises(KeyboardInterrupt):
        kernel(values)
    assert listener.pass_count <= 2
    kernel(values)
    assert values[0] == 2
