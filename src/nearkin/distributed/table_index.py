"""A `TableSearcher` of a table that stays on the workers."""

from functools import partial
from operator import attrgetter

import numpy as np
import polars as pl

from nearkin.distributed.examples import Examples, partition_examples
from nearkin.distributed.remote_array import RemoteArray
from nearkin.distributed.sample import fit_on_sample
from nearkin.distributed.worker_log import capture_log
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.results import RowLabels
from nearkin.learn.table_index.searcher import TableSearcher
from nearkin.learn.voting.index import Points
from nearkin.search import Index
from nearkin.search.backends.blocked_rows import offset_row_errors
from nearkin.search.backends.dask.partitions import Partitions
from nearkin.search.backends.dask.tasks import compute_tasks, make_task


def build_table_index(table: object, settings: Settings) -> TableSearcher:
    """Like `TableSearcher.from_table`, where `table` is a Dask array, dataframe or bag."""
    return index_examples(partition_examples(table), settings)


def index_examples(examples: Partitions[Examples], settings: Settings) -> TableSearcher:
    """Fit the encoder on a sample of `examples`, which have no targets, and index all of them."""
    (encoder,) = compute_tasks([fit_on_sample(examples, partial(_fit_encoder, settings), settings.seed)])
    get_ids = partial(_get_ids, settings.id)
    ids = None if get_ids(examples.fetch_head(1)) is None else RemoteArray(examples, get_ids)
    embed_task = make_task(_embed_partition, encoder)
    points = Partitions.from_tasks(map(embed_task, examples.tasks, examples.starts[:-1], strict=True))
    index = Index(points, encoder.metric, **settings.search_options)
    get_cells = RemoteArray(examples, attrgetter("table")).fetch_cells
    labels = RowLabels(ids, get_cells, get_cells(np.empty(0, np.int64)).width)
    return TableSearcher(settings, encoder, index, labels)


def _fit_encoder(settings: Settings, sample: Examples) -> Encoder:
    encoder, _ = fit_unsupervised_encoder(sample.ingest_rows(settings.id), settings)
    return encoder


def _get_ids(id_column: str | None, examples: Examples) -> pl.Series | None:
    return examples.ingest_rows(id_column).ids


def _embed_partition(encoder: Encoder, examples: Examples, start: int) -> Points:
    with offset_row_errors(start), capture_log():
        return encoder.encode_table(examples.ingest_rows(None)).points
