"""Usage: kill_updates.py MODEL COUNT. Kill `nearkin remove MODEL 0` COUNT times, and print each outcome.

Each update is a forked process, which sends itself SIGKILL at a random function call or return. Unlike a
timer, that falls inside the write on a machine of any speed. This process never starts Polars' threads, so it
may fork.
"""

import gc
import importlib
import json
import os
import random
import signal
import sys
from pathlib import Path

from nearkin.cli import run_command


def run_update(path, kill_event=None):
    """Fork one update. If it ends, return its event count, the write's first event, and its modules."""
    read_end, write_end = os.pipe()
    if not (process_id := os.fork()):
        event_count = write_event = 0

        def count_event(*_):
            nonlocal event_count
            event_count += 1
            if event_count == kill_event:
                os.kill(os.getpid(), signal.SIGKILL)

        def record_write(name, arguments):
            nonlocal write_event
            if name == "open" and str(arguments[0]).endswith(".part"):
                write_event = event_count

        sys.addaudithook(record_write)
        sys.setprofile(count_event)
        try:
            if run_command(["remove", str(path), "0"]) == 0:
                sys.setprofile(None)
                os.write(write_end, json.dumps([event_count, write_event, list(sys.modules)]).encode())
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        report = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    assert report or status == -signal.SIGKILL, "the update failed"
    return json.loads(report) if report else None


def kill_updates(path, kill_count):
    old_content, generator = path.read_bytes(), random.Random(0)
    for name in run_update(path)[2]:  # The later processes inherit these modules.
        if name not in sys.modules:
            importlib.import_module(name)
    gc.disable()  # A collection would copy every inherited page.
    new_content = path.read_bytes()
    path.write_bytes(old_content)
    event_count, write_event, _ = run_update(path)
    for index in range(kill_count):
        path.write_bytes(old_content)
        earlier_copies = set(path.parent.glob(".*.part"))
        run_update(path, generator.randint(write_event if index % 2 else 1, event_count))
        copies = set(path.parent.glob(".*.part"))
        assert len(copies) <= 1, "an earlier update's copy has outlived the next write"
        outcome = {old_content: "old", new_content: "new"}.get(path.read_bytes(), "damaged")
        print(outcome + "-with-partial-copy" * bool(copies - earlier_copies), flush=True)
    path.write_bytes(old_content)
    run_update(path)


if __name__ == "__main__":
    kill_updates(Path(sys.argv[1]), int(sys.argv[2]))
