"""Data beyond memory: a mapped file, and a Dask cluster. Set NEARKIN_BENCH_LARGE=1 for the large files."""

import atexit
import logging
import os
from functools import cache, partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.checks import expect_exact_neighbors
from benchmarks.contenders import use_nearkin
from benchmarks.environment import (
    NEARKIN_COMMAND,
    UnavailableError,
    get_thread_count,
    make_temporary_directory,
    run_command,
)
from benchmarks.harness import Case, WithSetup
from benchmarks.tables_data import make_labeled_table

BLOCK_ROW_COUNT = 100_000
COLUMN_COUNT = 128


def require_large_cases():
    if not os.environ.get("NEARKIN_BENCH_LARGE"):
        raise UnavailableError("set NEARKIN_BENCH_LARGE=1")


def make_mapped_rows(row_count, query_count):
    rng, path = np.random.default_rng(5), make_temporary_directory() / "rows.f32"
    with path.open("wb") as file:
        for _ in range(row_count // BLOCK_ROW_COUNT):
            rng.standard_normal((BLOCK_ROW_COUNT, COLUMN_COUNT), np.float32).tofile(file)
    items = np.memmap(path, np.float32, "r", shape=(row_count, COLUMN_COUNT))
    return items, rng.standard_normal((query_count, COLUMN_COUNT), np.float32)


def make_eight_gigabytes():
    require_large_cases()
    return make_mapped_rows(16_000_000, 1000)


def search_faiss_in_place(items, queries):
    import faiss

    return faiss.knn(queries, items, 10)


def compute_blockwise_distances(queries, items):
    return np.hstack([cdist(queries, block) for block in np.split(items, len(items) // BLOCK_ROW_COUNT)])


def write_ten_million_rows():
    require_large_cases()
    directory, block = make_temporary_directory(), make_labeled_table(BLOCK_ROW_COUNT, 1).write_csv().encode()
    make_labeled_table(10_000, 0).write_csv(directory / "train.csv")
    run_command(
        *NEARKIN_COMMAND, "fit", directory / "train.csv", "--target", "outcome", "-o", directory / "model.nk"
    )
    with (directory / "new.csv").open("wb") as file:
        file.writelines([block, *[block.partition(b"\n")[2]] * 99])
    return directory


def run_predict_command(directory):
    output_path = directory / "out.csv"
    run_command(*NEARKIN_COMMAND, "predict", directory / "model.nk", directory / "new.csv", "-o", output_path)
    return output_path


def check_repeated_blocks(path, _, directory):
    import polars as pl

    probabilities = pl.scan_csv(path).select("p_yes").collect().to_numpy().reshape(100, BLOCK_ROW_COUNT)
    assert (probabilities == probabilities[0]).all() and probabilities.std() > 0.1


@cache
def start_cluster():
    """Start a single-threaded worker process for each thread that the peer has."""
    from distributed import Client

    client = Client(
        n_workers=get_thread_count(),
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )
    atexit.register(client.close)


def set_up_workers(items, queries):
    """The rows are on the workers before the clock starts, as they are in memory for the peer."""
    import dask.array as da
    from distributed import wait

    start_cluster()
    read_block = partial(np.fromfile, items.filename, np.float32, BLOCK_ROW_COUNT * COLUMN_COUNT)
    block_bytes = items[:BLOCK_ROW_COUNT].nbytes
    distributed_items = da.map_blocks(
        lambda block_id: read_block(offset=block_id[0] * block_bytes).reshape(-1, COLUMN_COUNT),
        chunks=((BLOCK_ROW_COUNT,) * (len(items) // BLOCK_ROW_COUNT), (COLUMN_COUNT,)),
        meta=np.empty((0, 0), np.float32),
    ).persist()
    wait(distributed_items)
    return partial(use_nearkin(10), distributed_items, queries)


def set_up_threads(items, queries):
    return partial(use_nearkin(10, copy=False), np.array(items), queries)


CASES = [
    Case(
        "8 GB file, 16M x 128, 1,000 queries",
        make_eight_gigabytes,
        use_nearkin(10),
        {"Faiss": search_faiss_in_place},
        expect_exact_neighbors(compute_blockwise_distances),
        target=2,
        memory_limit=1000,
        rounds=1,
    ),
    Case(
        "predict 10M rows of CSV",
        write_ten_million_rows,
        run_predict_command,
        {},
        check_repeated_blocks,
        memory_limit=1000,
        rounds=0,
    ),
    Case(
        "Dask workers against threads, 1M x 128, 30,000 queries",
        partial(make_mapped_rows, 1_000_000, 30_000),
        WithSetup(set_up_workers),
        {"threads": WithSetup(set_up_threads)},
        lambda actual, reference, *_: np.testing.assert_array_equal(actual, reference),
        target=1 / 1.3,
        rounds=2,
    ),
]
