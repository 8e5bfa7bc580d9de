"""Commands that rewrite one saved file take turns, so that none overwrites another's update."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from filelock import FileLock, Timeout

from nearkin.log import log_info
from nearkin.storage.atomic import remove_temporary_files, report_os_errors


@contextmanager
def lock_saved_file(path: str) -> Iterator[None]:
    """Wait until no other command updates `path`, and remove what a killed one left. Skip an absent file.

    The operating system releases the lock when its process ends. The lock file itself is empty, and stays.
    """
    if not os.path.isfile(path):
        yield
        return
    target = Path(os.path.realpath(path))
    with report_os_errors(path):
        mode = target.stat().st_mode & 0o666 | 0o600  # Whoever may write the file may lock it.
        # A soft lock would outlive a killed process.
        lock = FileLock(target.with_name(f".{target.name}.lock"), mode=mode, fallback_to_soft=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log_info(f"Waiting for another command to finish its update of {path}.")
            lock.acquire()
    try:
        remove_temporary_files(target)
        yield
    finally:
        lock.release()
