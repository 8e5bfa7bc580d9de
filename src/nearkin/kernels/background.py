"""Fill the kernel cache from another process, by repeating a job there. The caller need not wait for it."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from nearkin.kernels.cache import create_cache_directory

DISABLING_VARIABLE = "NEARKIN_NO_BACKGROUND_COMPILE"
# The process has the lowest priority, and is terminated after five minutes. It reads the job from stdin.
WORKER_SCRIPT = """
import os, pickle, signal, sys
os.nice(19)
signal.alarm(300)
sys.path[:] = sys.argv[1:]
pickle.load(sys.stdin.buffer)()
"""

started_workers: list[subprocess.Popen[bytes] | None] = []  # None stands for one that could not start


def can_start_worker() -> bool:
    """Return whether this process may start its one worker, which needs a Python executable."""
    is_interpreter = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    is_enabled = os.name == "posix" and not os.environ.get(DISABLING_VARIABLE)
    return is_interpreter and is_enabled and not started_workers


def start_worker(job: Callable[[], object]) -> None:
    """Run the picklable `job` in a detached process, unless the cache directory is read-only or full."""
    worker = None
    with suppress(OSError), TemporaryFile(dir=create_cache_directory()) as job_file:  # has no name on disk
        pickle.dump(job, job_file, pickle.HIGHEST_PROTOCOL)
        job_file.seek(0)
        worker = subprocess.Popen(
            [sys.executable, "-P", "-c", WORKER_SCRIPT, *map(str, sys.path)],
            stdin=job_file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {DISABLING_VARIABLE: "1"},
            start_new_session=True,
        )
    started_workers.append(worker)
