"""What cases need from the machine: threads, data files, temporary directories and commands."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

NEARKIN_COMMAND = [sys.executable, "-m", "nearkin"]

child_processes: set[psutil.Process] = set()  # Their memory counts toward the running contender's.


class UnavailableError(Exception):
    """Raised by a case's data or by a contender that cannot run here. The message says why."""


def get_thread_count() -> int:
    """Return the number of threads that every contender gets."""
    return int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)


def get_shared_path(name: str) -> Path:
    """Return the path of a development file. Those are stored beside the checkout."""
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        raise UnavailableError(f"{name} is not beside this checkout")
    return path


def get_system_path(path: str, debian_package: str) -> Path:
    if not Path(path).exists():
        raise UnavailableError(f"{path} is missing: apt-get install {debian_package}")
    return Path(path)


def make_temporary_directory() -> Path:
    """Return a new directory that is removed at exit."""
    directory = tempfile.mkdtemp(prefix="nearkin-bench-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def run_command(*argv: object, env: dict[str, str] | None = None) -> str:
    """Run a command to completion, and return its standard output."""
    arguments = [str(argument) for argument in argv]
    with psutil.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env) as child:
        child_processes.add(child)
        try:
            stdout, stderr = child.communicate()
        finally:
            child_processes.remove(child)
    if child.returncode:
        raise RuntimeError(f"{argv} exited with status {child.returncode}: {stderr}")
    return stdout
