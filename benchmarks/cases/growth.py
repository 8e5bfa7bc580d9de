"""Each command on an input ten times as large in one dimension, which may cost 20 times the time.

The peer is the same command on the smaller input, so the ratio must be at least 1/20. The note gives the
growth of CPU time and of peak memory, from whole processes. Set NEARKIN_BENCH_LARGE=1 for the slow cases.
"""

import os
import subprocess
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.cases.scaling import require_large_cases
from benchmarks.environment import NEARKIN_COMMAND, make_temporary_directory
from benchmarks.harness import Case
from benchmarks.strings_data import load_glosses

SIZE_FACTOR, MAX_TIME_FACTOR = 10, 20


class Usage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


def make_rows(row_count):
    """Return eight independent numeric columns, which no index prunes well, and two categorical ones."""
    rng = np.random.default_rng(row_count)
    x, shops = rng.normal(size=(8, row_count)), rng.integers(6, size=row_count)
    logits = x[0] + x[1] * x[2] + 0.3 * x[3:].sum(axis=0) + np.cos(shops)
    return {f"amount{j}": values.round(4) for j, values in enumerate(x)} | {
        "shop": np.char.add("shop ", shops.astype(str)),
        "region": np.char.add("region ", rng.integers(10, size=row_count).astype(str)),
        "y": np.where(logits > rng.logistic(0, 0.5, row_count), "yes", "no"),
    }


def make_texts(row_count):
    glosses = load_glosses()
    return {"summary": glosses[:row_count], "body": glosses[-row_count:]}


def make_columns(column_count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(column_count, 20)) @ rng.normal(size=(20, 1000))
    values = np.where(rng.random(values.shape) < 0.05, np.nan, values + rng.normal(size=values.shape))
    return {f"sensor{j}": column.round(3) for j, column in enumerate(values)}


def make_classes(class_count):
    rng, codes = np.random.default_rng(0), np.arange(4 * class_count) % class_count
    values = rng.normal(0, 2, (8, class_count))[:, codes] + rng.normal(size=(8, len(codes)))
    columns = {f"amount{j}": column.round(3) for j, column in enumerate(values)}
    return columns | {"y": np.char.add("class ", codes.astype(str))}


def make_series(length):
    rng, codes = np.random.default_rng(0), np.arange(200) % 2
    phases = (3 + codes[:, None]) * np.linspace(0, 1, length) + rng.random((200, 1))
    series = np.sin(2 * np.pi * phases) + rng.normal(0, 0.5, phases.shape)
    return {"signal": series.round(3).tolist(), "y": np.where(codes, "fast", "slow")}


def measure_command(arguments, directory):
    """Run `nearkin` in `directory`, and return what its process used."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has bytecode.
    with (directory / "log.txt").open("w") as log:
        process = subprocess.Popen(
            [*NEARKIN_COMMAND, *arguments.split()], cwd=directory, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, (directory / "log.txt").read_text()
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def write_inputs(make_table, size, arguments, setup_arguments, is_slow):
    """Return a directory with the small input and one with the large, once the kernel cache is filled."""
    import polars as pl

    if is_slow:
        require_large_cases()
    directories = make_temporary_directory(), make_temporary_directory()
    for directory, factor in zip(directories, (1, SIZE_FACTOR), strict=True):
        pl.DataFrame(make_table(factor * size), nan_to_null=True).write_parquet(directory / "in.parquet")
        if setup_arguments:
            measure_command(setup_arguments, directory)
    measure_command(arguments, directories[0])
    return directories


def describe_growth(large, small, *_):
    return (
        f"CPU time {small.cpu_seconds:.1f} to {large.cpu_seconds:.1f} s "
        f"({large.cpu_seconds / small.cpu_seconds:.1f}x), peak memory {small.peak_megabytes:,.0f} to "
        f"{large.peak_megabytes:,.0f} MB ({large.peak_megabytes / small.peak_megabytes:.1f}x)"
    )


def make_case(command, options, make_table, size, unit, *, setup_arguments=None, is_slow=False):
    arguments = f"{command} {options}"
    return Case(
        f"{command}, {size:,} to {SIZE_FACTOR * size:,} {unit}",
        partial(write_inputs, make_table, size, arguments, setup_arguments, is_slow),
        lambda _, large_directory: measure_command(arguments, large_directory),
        {"a tenth": lambda small_directory, _: measure_command(arguments, small_directory)},
        describe_growth,
        target=1 / MAX_TIME_FACTOR,
        rounds=0,
    )


UNLABELED, LABELED = "in.parquet -o out.parquet", "in.parquet -t y -o out.parquet"
FIT = "in.parquet -t y -o model.nk"

CASES = [
    make_case("outliers", f"{UNLABELED} --drop y", make_rows, 50_000, "rows"),
    make_case("duplicates", f"{UNLABELED} --drop y", make_rows, 50_000, "rows"),
    make_case(
        "predict",
        f"model.nk {UNLABELED}",
        make_rows,
        50_000,
        "rows",
        setup_arguments=f"fit {FIT}",
        is_slow=True,
    ),
    make_case("neighbors", UNLABELED, make_texts, 5000, "rows of two texts"),
    make_case("impute", UNLABELED, make_columns, 300, "columns"),
    make_case("fit", FIT, make_classes, 500, "classes"),
    make_case("fit", FIT, make_series, 1000, "steps"),
    make_case("evaluate", LABELED, make_rows, 5000, "rows", is_slow=True),
    make_case("report", "in.parquet -t y -o out.html", make_rows, 5000, "rows", is_slow=True),
    make_case("suspects", LABELED, make_rows, 20_000, "rows", is_slow=True),
    make_case("condense", LABELED, make_rows, 20_000, "rows", is_slow=True),
    make_case("profile", "in.parquet -t y", make_rows, 50_000, "rows", is_slow=True),
    make_case("profile", "in.parquet", make_columns, 300, "columns", is_slow=True),
]
