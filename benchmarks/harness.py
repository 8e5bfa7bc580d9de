"""What a benchmark case is, and how it is timed."""

import ctypes
import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from benchmarks.environment import UnavailableError, child_processes

NEARKIN = "nearkin"

SLOW_PEER_FACTOR = 1.5  # A peer this many times slower than another cannot decide the ratio, so it runs once.
MAX_IMPORT_SECONDS = 2  # Below this, a first run may be mostly imports.
MIN_WARM_SECONDS = 8  # Above this, a first run is as good as a warm one.
COOLDOWN_SECONDS = 0.25  # OpenMP workers spin for 0.2 s after their work, and would slow the next contender.
MEMORY_SAMPLE_SECONDS = 0.005

type Job = Callable[[], Any]

excluded_seconds: list[float] = []  # A job appends time that is not the contender's work, such as IPC.


@dataclass(frozen=True)
class WithSetup:
    """A contender with untimed set-up: `setup(*data)` returns the job to time."""

    setup: Callable[..., Job]


type Contender = Callable[..., Any] | WithSetup


@dataclass(frozen=True)
class Case:
    """One workload, run by nearkin and by each peer on what `make_data()` returns.

    `check(actual, reference, *data)` asserts that nearkin's result is correct, given a peer's, and may return
    a note. `target` is the minimum ratio of the fastest peer's time to nearkin's, and `memory_limit` the
    maximum extra memory, in MB.
    """

    name: str
    make_data: Callable[[], Any]
    nearkin: Contender
    peers: dict[str, Contender]
    check: Callable[..., str | None]
    target: float | None = None
    memory_limit: float | None = None
    rounds: int = 3


@dataclass
class Timing:
    """One contender's best time and peak extra memory."""

    seconds: float
    megabytes: float
    is_warm: bool = False


@dataclass
class Result:
    case: Case
    timings: dict[str, Timing] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_incorrect: bool = False

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.timings if name != NEARKIN]
        return min(peers, key=lambda name: self.timings[name].seconds, default=None)

    @property
    def speed_ratio(self) -> float | None:
        peer = self.fastest_peer
        return None if peer is None else self.timings[peer].seconds / self.timings[NEARKIN].seconds


def measure_case(case: Case, rounds: int | None = None) -> Result:
    """Warm up each contender and check its result, then time them in turn and keep each one's best."""
    result = Result(case)
    try:
        data = case.make_data()
        jobs = _warm_up(result, data if isinstance(data, tuple) else (data,))
    except (UnavailableError, ImportError) as error:
        return Result(case, notes=[f"skipped: {error}"])
    jobs = {name: job for name, job in jobs.items() if not _is_slow_peer(name, result)}
    for _ in range(case.rounds if rounds is None else rounds):
        for name, job in jobs.items():
            best = result.timings[name]
            if best.is_warm:  # Sampling memory takes a little time, so only the first timed round does it.
                best.seconds = min(best.seconds, _time_job(job)[1])
            else:
                result.timings[name] = _profile_job(job)[1]
                result.timings[name].is_warm = True
    return result


def _warm_up(result: Result, data: tuple) -> dict[str, Job]:
    """Run every contender once, and return the jobs of those that could run."""
    jobs = {NEARKIN: _create_job(result.case.nearkin, data)}
    actual, result.timings[NEARKIN] = _profile_job(jobs[NEARKIN])
    for name, peer in result.case.peers.items():
        try:
            job = _create_job(peer, data)
            reference, result.timings[name] = _profile_job(job)
        except (UnavailableError, ImportError) as error:
            result.notes.append(f"{name} skipped: {error}")
        else:
            jobs[name] = job
            _record_check(result, name, actual, reference, data)
    if not result.case.peers:
        _record_check(result, NEARKIN, actual, None, data)
    return jobs


def _create_job(contender: Contender, data: tuple) -> Job:
    return contender.setup(*data) if isinstance(contender, WithSetup) else lambda: contender(*data)


def _record_check(result: Result, name: str, actual: object, reference: object, data: tuple) -> None:
    try:
        note = result.case.check(actual, reference, *data)
    except AssertionError as error:
        result.is_incorrect = True
        note = f"WRONG ANSWER {' '.join(str(error).split())[:200]}"
    if note:
        result.notes.append(f"{name}: {note}")


def _is_slow_peer(name: str, result: Result) -> bool:
    if name == NEARKIN:
        return False
    competitor = NEARKIN if name == result.fastest_peer else result.fastest_peer
    min_seconds = MIN_WARM_SECONDS if competitor == NEARKIN else MAX_IMPORT_SECONDS
    threshold = max(min_seconds, SLOW_PEER_FACTOR * result.timings[competitor].seconds)
    return result.timings[name].seconds > threshold


def _time_job(job: Job) -> tuple[object, float]:
    gc.collect()
    time.sleep(COOLDOWN_SECONDS)
    excluded_seconds.clear()
    start = time.perf_counter()
    output = job()
    return output, time.perf_counter() - start - sum(excluded_seconds)


def _profile_job(job: Job) -> tuple[object, Timing]:
    gc.collect()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or the job would reuse freed pages, and seem to need none.
    with _sample_memory() as samples:
        output, seconds = _time_job(job)
    return output, Timing(seconds, (max(samples) - samples[0]) / 1e6)


@contextmanager
def _sample_memory() -> Iterator[list[int]]:
    """Sample the heap of this process and of its child processes: resident bytes, less mapped files."""
    process, is_done, samples = psutil.Process(), threading.Event(), []

    def take_sample() -> None:
        with suppress(psutil.Error):  # A child process may exit at any moment.
            sizes = [each.memory_info() for each in [process, *child_processes]]
            samples.append(sum(size.rss - getattr(size, "shared", 0) for size in sizes))

    def sample_until_done() -> None:
        while not is_done.wait(MEMORY_SAMPLE_SECONDS):
            take_sample()

    take_sample()
    sampler = threading.Thread(target=sample_until_done)
    sampler.start()
    try:
        yield samples
    finally:
        is_done.set()
        sampler.join()
        take_sample()
