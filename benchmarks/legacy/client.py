"""Call a function of `peers` in the worker process."""

import atexit
import pickle
import subprocess
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from benchmarks.environment import UnavailableError, child_processes
from benchmarks.harness import excluded_seconds

ROOT = Path(__file__).parents[2]
LEGACY_PYTHON = ROOT / ".venv-legacy" / "bin" / "python"


def call_in_worker(function: Callable[..., Any], *arguments: object) -> Any:
    worker, start = _start_worker(LEGACY_PYTHON), time.perf_counter()
    pickle.dump((function, arguments), worker.stdin)
    worker.stdin.flush()
    result, error, seconds = pickle.load(worker.stdout)
    if error:
        raise error
    excluded_seconds.append(time.perf_counter() - start - seconds)
    return result


@cache
def _start_worker(python: Path) -> psutil.Popen:
    if not python.exists():
        raise UnavailableError(f"{python} is missing: `make bench` creates it")
    command = [python, "-m", "benchmarks.legacy.worker"]
    worker = psutil.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child_processes.add(worker)
    atexit.register(worker.communicate)  # The worker exits when its input closes.
    return worker
