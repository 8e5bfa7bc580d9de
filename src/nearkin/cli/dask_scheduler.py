"""The `--scheduler` option: the workers of a Dask cluster read Parquet files and do the work."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from glob import glob
from pathlib import Path

import polars as pl

from nearkin import files
from nearkin.cli import options
from nearkin.columns import Task
from nearkin.data import find_column, ingest_table
from nearkin.errors import InputError, require_extra
from nearkin.kernels.threads import resolve_thread_count
from nearkin.learn.model import Model
from nearkin.learn.problem import PredictionProblem
from nearkin.learn.query_checks import check_queries
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.searcher import TableSearcher
from nearkin.log import log_warnings
from nearkin.search.backends.blocked_rows import offset_row_errors

with require_extra("dask", "--scheduler"):
    import dask
    from dask.delayed import Delayed
    from dask.utils import natural_sort_key
    from distributed import Client, KilledWorker, LocalCluster

    from nearkin.distributed.examples import Examples, concatenate_rows
    from nearkin.distributed.fit import fit_examples
    from nearkin.distributed.predict import broadcast_model
    from nearkin.distributed.table_index import index_examples
    from nearkin.distributed.worker_log import LogMessage, capture_log
    from nearkin.search.backends.dask.partitions import Partitions
    from nearkin.search.backends.dask.tasks import make_reduce_task, make_task, stream_results

MAX_PARTITION_CELLS = 1 << 21
MIN_PARTITION_ROWS = 4096
PARTITIONS_PER_FILE = 16  # so that one file can occupy several workers
CONNECT_TIMEOUT_SECONDS = 10

type BatchPredictor = Callable[[Model, Iterable[pl.DataFrame]], Iterable[pl.DataFrame]]


class ParquetSource:
    """A file, a directory or a glob pattern, as tasks that each read some rows.

    The workers must see the files at the same paths as the client.
    """

    def __init__(self, source: str, read_flags: options.ReadFlags, output_path: str | None) -> None:
        if flag_names := list(options.collect_keywords(read_flags)):
            raise InputError(
                f"--{flag_names[0]} does not apply to the Parquet files of --scheduler. Omit it."
            )
        paths = _list_files(source)
        files.check_not_input(output_path or "-", paths)
        self.column_names: list[str] = []
        self.tasks: list[Delayed] = []
        self.starts: list[int] = []  # the number of each task's first row
        self._row_count = 0
        for path in paths:
            # Each directory named `key=value` adds a column.
            is_hive_partitioned = os.path.isdir(source) and "=" in os.path.dirname(
                os.path.relpath(path, source)
            )
            self._add_file(path, is_hive_partitioned)

    def make_table_task(self) -> Delayed:
        """Return a task for all rows as one frame."""
        return make_reduce_task(self.tasks, concatenate_rows)

    def _add_file(self, path: str, is_hive_partitioned: bool) -> None:
        scan_file = partial(pl.scan_parquet, path, glob=False, hive_partitioning=is_hive_partitioned)
        try:
            names = scan_file().collect_schema().names()
            row_count = scan_file().select(pl.len()).collect().item()
        except pl.exceptions.PolarsError, OSError:
            raise InputError(
                f"{path} is not a Parquet file, which --scheduler needs. Create one with `nearkin convert`."
            ) from None
        self.column_names = self.column_names or names
        if different_names := sorted(set(names) ^ set(self.column_names)):
            raise InputError(
                f"{path} and the files before it differ in the columns {different_names}. "
                "Pass the files of one table."
            )
        max_rows = MAX_PARTITION_CELLS // max(1, len(names))
        size = max(1, min(max_rows, max(MIN_PARTITION_ROWS, row_count // PARTITIONS_PER_FILE)))
        # An empty first file still gets a task, so that there is always a frame with the columns.
        for start in range(0, row_count if self.tasks else max(row_count, 1), size):
            self.tasks.append(make_task(_read_rows, scan_file, self.column_names, start, size)())
            self.starts.append(self._row_count + start)
        self._row_count += row_count


@contextmanager
def connect_to_scheduler(scheduler: str, n_jobs: int | None) -> Iterator[None]:
    """Make the cluster at the address `scheduler` the default one. "local" starts `n_jobs` workers here."""
    with ExitStack() as stack:
        address = stack.enter_context(_start_local_cluster(n_jobs)) if scheduler == "local" else scheduler
        try:
            stack.enter_context(Client(address, timeout=CONNECT_TIMEOUT_SECONDS))
        except OSError, ValueError:
            raise InputError(
                f"Cannot connect to a Dask scheduler at {scheduler}. Pass an address like tcp://host:8786, "
                "or start a cluster on this machine with --scheduler local."
            ) from None
        try:
            yield
        except KilledWorker:
            raise InputError(
                "Several workers died on one task, probably out of memory. Raise each worker's memory limit."
            ) from None


def fit_from_parquet(
    source: ParquetSource,
    target: list[str],
    settings: Settings,
    task: Task | None,
    row_weight: str | None,
    group: str | None,
) -> Model:
    """Like `PredictionProblem.fit`, on the connected cluster."""
    settings = replace(settings, n_jobs=1)  # --jobs counts the workers
    target_names = list(dict.fromkeys(find_column(source.column_names, name) for name in target))
    row_weight, group = (name and find_column(source.column_names, name) for name in (row_weight, group))
    build_problem = partial(
        PredictionProblem.from_table,
        target=target_names,
        settings=settings,
        task=task,
        row_weight=row_weight,
        group=group,
    )
    examples = Partitions.from_tasks(
        map(make_task(_split_frame, target_names, row_weight, group), source.tasks)
    )
    return fit_examples(examples, partial(_fit_sample, build_problem, source.column_names), settings.seed)


def build_table_index(source: ParquetSource, settings: Settings) -> TableSearcher:
    """Like `TableSearcher.from_table`, on the connected cluster."""
    examples = Partitions.from_tasks(map(make_task(Examples), source.tasks))
    return index_examples(examples, replace(settings, n_jobs=1))  # --jobs counts the workers


def stream_predictions(
    scheduler: str,
    model: Model,
    source: ParquetSource,
    predict_batches: BatchPredictor,
    row_column: str | None,
) -> Iterator[pl.DataFrame]:
    """Yield the result of `predict_batches` for each partition of `source`, in order.

    `row_column` names a result column of row numbers, which are made to count from the start of `source`.
    """
    with connect_to_scheduler(scheduler, model.settings.n_jobs):
        predict = partial(make_task(_predict_frame, predict_batches, row_column), broadcast_model(model))
        for frame, messages in stream_results(list(map(predict, source.tasks, source.starts, strict=True))):
            log_warnings(message.text for message in messages)
            yield frame


@contextmanager
def _start_local_cluster(n_jobs: int | None) -> Iterator[LocalCluster]:
    """Anyone who can connect to a cluster can run code on it, so this one uses TLS and has no HTTP routes."""
    no_routes: dict[str, list[str]] = {
        f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")
    }
    with (
        require_extra("dask", "--scheduler local"),
        dask.config.set(no_routes),
        LocalCluster(
            n_workers=resolve_thread_count(n_jobs),
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            env={"POLARS_MAX_THREADS": "1"},
        ) as cluster,
    ):
        yield cluster


def _list_files(source: str) -> list[str]:
    root = Path(source).expanduser()
    if root.is_dir():  # Writers leave metadata beside the data, such as _SUCCESS and .crc files.
        candidates = [
            path
            for path in root.rglob("*")
            if not any(name.startswith((".", "_")) for name in path.relative_to(root).parts)
        ]
    else:
        candidates = [root] if root.exists() else list(map(Path, glob(str(root))))
    if not (paths := [str(path.absolute()) for path in candidates if path.is_file()]):
        raise InputError(
            f"There are no files at {source}. Pass a Parquet file, a directory of them, or a glob pattern."
        )
    return sorted(paths, key=natural_sort_key)


def _select_columns(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Select by literal name. `frame.select` would read "*" and "^...$" as patterns."""
    return pl.DataFrame([frame.get_column(name) for name in names])


def _read_rows(
    scan_file: Callable[[], pl.LazyFrame], names: list[str], start: int, size: int
) -> pl.DataFrame:
    try:
        frame = scan_file().slice(start, size).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(
            f"A worker cannot read the data ({error}). Put the files at a path that every worker can read."
        ) from None
    return _select_columns(frame, names)


def _split_frame(
    target_names: list[str], row_weight: str | None, group: str | None, frame: pl.DataFrame
) -> Examples:
    table = _select_columns(frame, (name for name in frame.columns if name not in target_names))
    weights, groups = (frame.get_column(name) if name else None for name in (row_weight, group))
    return Examples(table, _select_columns(frame, target_names), weights, groups)


def _fit_sample(
    build_problem: Callable[[pl.DataFrame], PredictionProblem], column_names: list[str], sample: Examples
) -> Model:
    assert isinstance(sample.table, pl.DataFrame) and isinstance(sample.y, pl.DataFrame)
    return build_problem(_select_columns(sample.table.hstack(sample.y), column_names)).fit()


def _predict_frame(
    predict_batches: BatchPredictor, row_column: str | None, model: Model, frame: pl.DataFrame, start: int
) -> tuple[pl.DataFrame, list[LogMessage]]:
    with capture_log() as messages, offset_row_errors(start):
        check_queries(model, ingest_table(frame, is_query=True))
        result = pl.concat(
            predict_batches(model, [frame]),
            how="vertical_relaxed",
        )
    return result.with_columns(pl.col(row_column) + start) if row_column else result, messages
