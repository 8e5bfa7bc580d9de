"""Sample rows of a table, of a stream of tables, or of a file that is larger than memory.

Each row gets a random key, and the rows with the smallest keys form the sample. The key is
`log(Exponential(1)) - log(weight)`, which is equivalent to drawing rows one at a time in proportion to their
weights (Efraimidis and Spirakis). A row whose key is too large can be discarded immediately.
"""

import os
from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.checks import check_integer
from nearkin.columns import Column, Schema
from nearkin.columns.categories import format_labels
from nearkin.data import Table, TableLike, find_column, ingest_table
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.log import log_warning
from nearkin.progress import track_progress
lazy from nearkin import files
lazy from nearkin.files.stored_cells import parse_like

MAX_STRATA = 10_000


def sample(
    data: TableLike | Iterator[TableLike] | str | os.PathLike[str],
    size: float,
    *,
    by: str | None = None,
    balanced: bool = False,
    weight: str | None = None,
    half_life: float | None = None,
    time: str | None = None,
    random_state: int | None = 0,
) -> pl.DataFrame:
    """Sample rows without replacement.

    Parameters
    ----------
    data : table, iterator of tables, or path
        An iterator or a file is read in one pass. Memory is then one batch, and about twice the sample for
        each value of `by`.
    size : int or float
        The number of rows or, if below 1, the fraction of an in-memory table.
    by : str, optional
        A column of up to 10,000 values to stratify by. Each value keeps its fraction of the rows.
    balanced : bool, default=False
        Whether the values of `by` get equal row counts instead.
    weight : str, optional
        A column of non-negative numbers. At each draw, a row's probability is proportional to it.
    half_life : float, optional
        Favor recent rows: a row that is this much older has half the weight. Without `time`, it counts rows.
    time : str, optional
        A column of dates or numbers that gives the rows' times. `half_life` is then in days, or in its unit.
    random_state : int or None, default=0
        The seed. None gives a different sample on each call.

    Returns
    -------
    polars.DataFrame
        The sampled rows, in their original order.

    Examples
    --------
    >>> table = {"tree": ["oak"] * 80 + ["elm"] * 20}
    >>> sample(table, 5, by="tree")["tree"].to_list()
    ['oak', 'oak', 'oak', 'oak', 'elm']
    """
    if balanced and by is None:
        raise InputError("A balanced sample needs groups. Name their column with --by (in Python, by=).")
    if (time is not None or half_life is not None) and not (isinstance(half_life, Real) and half_life > 0):
        raise InputError(
            f"Sampling by recency needs a --half-life above 0 (in Python, half_life=); got {half_life!r}."
        )
    rng = np.random.default_rng(
        None if random_state is None else check_integer(random_state, 0, "random_state")
    )
    batches: Iterator[Table]
    if isinstance(data, str | os.PathLike | Iterator):
        row_count = _resolve_sample_size(size, None)
        batches = map(ingest_table, data) if isinstance(data, Iterator) else files.batches(data)
    else:
        table = ingest_table(data)
        row_count = _resolve_sample_size(size, len(table))
        if by is None and weight is None and half_life is None and row_count <= len(table):
            return table.cells.sample(row_count, shuffle=False, seed=int(rng.integers(2**63)))
        batches = iter([table])
    reservoir = Reservoir(row_count, rng, by, weight, half_life, time)
    first_batch = None
    with track_progress("Sampling") as advance:
        for batch in batches:
            first_batch = batch if first_batch is None else first_batch
            reservoir.add_batch(batch)
            advance(len(batch))
    cells = reservoir.draw_sample(balanced)
    is_file = isinstance(data, str | os.PathLike)
    return parse_like(cells, first_batch).frame if is_file and first_batch is not None else cells


class _Candidates(NamedTuple):
    """Rows that may still be sampled."""

    cells: pl.DataFrame
    keys: np.ndarray
    strata: np.ndarray

    def select_rows(self, indices: np.ndarray) -> _Candidates:
        """Strings are copied, since a view would keep the whole batch in memory."""
        columns = [cells + "" if cells.dtype == pl.String else cells for cells in self.cells[indices]]
        return _Candidates(pl.DataFrame(columns), self.keys[indices], self.strata[indices])


class Reservoir:
    """The `size` rows with the smallest keys so far, in each stratum. See `sample` for the parameters."""

    def __init__(
        self,
        size: int,
        rng: np.random.Generator,
        by: str | None,
        weight: str | None,
        half_life: float | None,
        time: str | None,
    ) -> None:
        self._size, self._rng = size, rng
        self._by, self._weight, self._half_life, self._time = by, weight, half_life, time
        self._numeric_columns: dict[str, Column] = {}
        self._strata_by_label: dict[str | None, int] = {}
        self._eligible_counts = np.zeros(MAX_STRATA, np.int64)
        self._max_keys = np.full(MAX_STRATA, np.inf)  # A row must have a smaller key to be a candidate.
        self._candidates: list[_Candidates] = []
        self._seen_row_count = self._skipped_row_count = self._row_count_after_pruning = 0

    def add_batch(self, batch: Table) -> None:
        keys, strata = self._draw_keys(batch), self._assign_strata(batch)
        self._seen_row_count += len(batch)
        self._eligible_counts += np.bincount(strata[np.isfinite(keys)], minlength=MAX_STRATA)
        quotas = np.full(MAX_STRATA, self._size)
        (rows,) = np.nonzero(keys < self._max_keys[strata])
        rows = rows[_select_smallest_keys(keys[rows], strata[rows], quotas)]
        self._candidates.append(_Candidates(batch.cells, keys, strata).select_rows(rows))
        if sum(len(candidates.keys) for candidates in self._candidates) > 2 * self._row_count_after_pruning:
            self._prune_candidates(quotas)

    def draw_sample(self, balanced: bool) -> pl.DataFrame:
        """Return the raw cells of the final sample."""
        if not self._candidates:
            raise InputError("The iterator data yielded no tables. Pass at least one.")
        eligible_count = int(self._eligible_counts.sum())
        if self._skipped_row_count:
            log_warning(
                f"Skipped {format_count(self._skipped_row_count, 'row')} with a missing weight or time."
            )
        if eligible_count < self._size:
            log_warning(
                f"Requested {format_count(self._size, 'row')}, but only {eligible_count:,} can be drawn."
            )
        size = min(self._size, eligible_count)
        self._prune_candidates(_allocate_quotas(self._eligible_counts, size, balanced, self._rng))
        return self._candidates[0].cells

    def _prune_candidates(self, quotas: np.ndarray) -> None:
        frames, keys, strata = zip(*self._candidates, strict=True)
        merged = _Candidates(
            pl.concat(frames, how="diagonal_relaxed"), np.concatenate(keys), np.concatenate(strata)
        )
        retained = merged.select_rows(_select_smallest_keys(merged.keys, merged.strata, quotas))
        self._candidates, self._row_count_after_pruning = [retained], len(retained.keys)
        max_keys = np.full(MAX_STRATA, -np.inf)
        np.maximum.at(max_keys, retained.strata, retained.keys)
        is_full = np.bincount(retained.strata, minlength=MAX_STRATA) >= self._size
        self._max_keys = np.where(is_full, max_keys, np.inf)

    def _draw_keys(self, batch: Table) -> np.ndarray:
        """The key is infinite for a row that can never be sampled."""
        keys = self._rng.standard_exponential(len(batch))
        if self._weight is None and self._half_life is None:
            return keys
        keys = np.log(keys)
        if self._weight is not None:
            weights = self._encode_numbers(batch, self._weight)
            if len(negative_rows := np.flatnonzero(weights < 0)):
                raise InputError(
                    f"Row {self._seen_row_count + negative_rows[0]} has a weight of "
                    f"{weights[negative_rows[0]]:g}. The values of weight={self._weight!r} must be >= 0."
                )
            with np.errstate(divide="ignore"):
                keys -= np.log(weights)
        if self._half_life is not None:
            row_numbers = self._seen_row_count + np.arange(len(batch))
            times = row_numbers if self._time is None else self._encode_numbers(batch, self._time)
            keys -= times * (np.log(2) / self._half_life)
        self._skipped_row_count += int(np.isnan(keys).sum())
        return np.where(np.isfinite(keys), keys, np.inf)

    def _encode_numbers(self, batch: Table, requested_name: str) -> np.ndarray:
        """Every batch is parsed with the notation of the first batch that had values."""
        name = find_column(batch.cells.columns, requested_name)
        if requested_name not in self._numeric_columns:
            if not batch.get_column(name).values.count():
                return np.full(len(batch), np.nan)
            schema = Schema.describe_table(batch.select_columns([name]), {name: "interval"})
            self._numeric_columns[requested_name] = schema.columns[0]
        return self._numeric_columns[requested_name].encode_cells(batch.cells.get_column(name))

    def _assign_strata(self, batch: Table) -> np.ndarray:
        """Labels that differ only in case or surrounding whitespace are one stratum."""
        if self._by is None or not len(batch):
            return np.zeros(len(batch), np.int16)
        cells = batch.cells.get_column(find_column(batch.cells.columns, self._by))
        distinct_cells = cells.unique(maintain_order=True)
        labels = format_labels(distinct_cells.alias("")).str.strip_chars().str.to_lowercase()
        strata = [
            self._strata_by_label.setdefault(label or None, len(self._strata_by_label)) for label in labels
        ]
        if len(self._strata_by_label) > MAX_STRATA:
            raise InputError(
                f"by={cells.name!r} has more than {MAX_STRATA:,} distinct values. Choose a column of "
                "categories, or discretize its numbers with Bins first."
            )
        return cells.replace_strict(distinct_cells, strata, return_dtype=pl.Int16).to_numpy()


def _resolve_sample_size(size: float, table_row_count: int | None) -> int:
    """Return `size` as a row count. `table_row_count` is None for a stream."""
    if isinstance(size, Real) and 0 < size < 1:
        if table_row_count is None:
            raise InputError(
                f"size={size} is a fraction, but a stream's length is not known in advance. Pass a row count."
            )
        return max(1, round(size * table_row_count))
    return check_integer(size, 1, "The size of a sample, unless it is a fraction below 1,")


def _select_smallest_keys(keys: np.ndarray, strata: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Return the ascending indices of the `quotas[s]` smallest keys in each stratum s."""
    indices_by_stratum = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
    selected = [
        indices if len(indices) <= quota else indices[np.argpartition(keys[indices], quota)[:quota]]
        for indices, quota in zip(indices_by_stratum, quotas, strict=False)
    ]
    return np.sort(np.concatenate(selected))


def _allocate_quotas(counts: np.ndarray, size: int, balanced: bool, rng: np.random.Generator) -> np.ndarray:
    """Return integers that sum to `size`. Each is within 1 of its exact quota, and unbiased."""
    exact_quotas = counts * (size / max(1, counts.sum()))
    if balanced and size:  # The quota that a small stratum cannot fill goes to the larger strata.
        ascending = np.sort(counts)
        max_quota = ((size - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)).max()
        exact_quotas = np.minimum(counts, max_quota)
    cumulative_quotas = np.floor(np.cumsum(exact_quotas).round(9) + rng.random()).astype(np.int64)
    return np.diff(cumulative_quotas, prepend=0)
