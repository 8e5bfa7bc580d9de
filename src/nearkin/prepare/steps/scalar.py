"""Steps for scalar columns: scaling, binning and one-hot encoding."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import polars as pl

from nearkin.columns import Column
from nearkin.data import TableColumn
from nearkin.data.parsing.cells import TEMPORAL_DTYPES
from nearkin.errors import InputError
from nearkin.log import log_warning
from nearkin.prepare.scaling import SCALE_METHODS, ScaleMethod, Scaler
from nearkin.prepare.steps.base import NUMERIC_KINDS
from nearkin.prepare.steps.per_column import ColumnStep

type BinningMethod = Literal["width", "log", "depth"]

MAX_LINEAR_SEARCH_EDGES = 24  # Up to this count, comparing with each edge is faster than a binary search.


class ScalarStep[ColumnState](ColumnStep[np.ndarray, ColumnState]):
    """A step on a column's numbers or category codes, with NaN for missing values."""

    def _extract_values(self, column: Column, cells: TableColumn, state: ColumnState | None) -> np.ndarray:
        return column.encode_cells(cells)


@dataclass(eq=False, repr=False)
class Scale(ScalarStep[Scaler | None]):
    """Put numbers and dates on a common scale.

    Missing values stay missing. A column that was constant in the fit becomes 0, whatever it holds later.

    Parameters
    ----------
    method : {"minmax", "zscore", "robust", "rank"}, default="zscore"
        "minmax" maps the fitted range to [0, 1]. "zscore" gives mean 0 and standard deviation 1, and "robust"
        median 0 and interquartile range 1. "rank" gives the fraction of the fitted values that are smaller.
    on, columns
        See `Step`.

    Examples
    --------
    >>> Scale("minmax").fit_transform({"kg": [5, 3, 1], "tree": ["oak", "elm", "oak"]}).rows()
    [(1.0, 'oak'), (0.5, 'elm'), (0.0, 'oak')]
    """

    default_kinds = NUMERIC_KINDS
    explicit_kinds = (*NUMERIC_KINDS, "ordinal")
    keep_numeric = True

    method: ScaleMethod = "zscore"

    def _fit_column(self, column: Column, values: np.ndarray) -> Scaler | None:
        """Return None for a constant column."""
        self._check_choice("method", SCALE_METHODS)
        return Scaler.fit(values[:, None], self.method) if has_variation(values) else None

    def _transform_column(self, column: Column, values: np.ndarray, scaler: Scaler | None) -> list[pl.Series]:
        scaled = scaler.transform(values[:, None])[:, 0] if scaler else np.where(np.isnan(values), np.nan, 0)
        return [pl.Series(column.name, scaled, nan_to_null=True)]


@dataclass(eq=False, repr=False)
class Bins(ScalarStep[np.ndarray]):
    """Discretize numbers and dates into ordered bins.

    A bin includes its lower edge. The first and last bins are unbounded, so they accept any new value. Equal
    values always share a bin, which may leave fewer than `count` bins.

    Parameters
    ----------
    count : int, default=5
        The number of bins, at least 2.
    method : {"width", "log", "depth"}, default="width"
        Whether the bins have equal widths, equal widths on a logarithmic scale, or equal row counts.
    on, columns
        See `Step`.

    Examples
    --------
    >>> Bins(3, "log").fit_transform({"pay": [1, 20, 400, 1000]})["pay"].to_list()
    ['below 10', '10 to 100', '100 and up', '100 and up']
    """

    default_kinds = NUMERIC_KINDS
    output_kind = "ordinal"

    count: int = 5
    method: BinningMethod = "width"

    def _fit_column(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Return the inner bin edges."""
        bin_count = self._check_integer("count", 2)
        self._check_choice("method", get_args(BinningMethod.__value__))
        finite = values if np.isfinite(values).all() else values[np.isfinite(values)]
        if not has_variation(finite):
            return np.empty(0)
        minimum, maximum = finite.min(), finite.max()
        if self.method == "log" and minimum <= 0:
            raise InputError(
                f"method='log' needs values above 0, but the minimum of column {column.name!r} is "
                f"{minimum:g}. Use method='width' or 'depth' for it."
            )
        if self.method == "depth":
            edges = np.quantile(np.sort(finite), np.arange(1, bin_count) / bin_count, overwrite_input=True)
        else:
            space_evenly = np.geomspace if self.method == "log" else np.linspace
            edges = space_evenly(minimum, maximum, bin_count + 1)[1:-1]
        # An edge of 0.30000000000000004 would put 0.3 on the wrong side of the edge that its label shows.
        rounded_edges = [float(f"{edge:.15g}") for edge in edges]
        return np.unique([edge for edge in rounded_edges if edge > minimum] or [maximum])

    def _transform_column(self, column: Column, values: np.ndarray, edges: np.ndarray) -> list[pl.Series]:
        if len(edges) <= MAX_LINEAR_SEARCH_EDGES:
            codes: np.ndarray = np.zeros(len(values), np.uint8)
            for edge in edges:
                codes += values >= edge
        else:
            codes = np.searchsorted(edges, values, "right")
        bounds = _format_edges(column, edges)
        inner_labels = [f"{lower} to {upper}" for lower, upper in pairwise(bounds)]
        labels = [f"below {bounds[0]}", *inner_labels, f"{bounds[-1]} and up"] if bounds else ["any"]
        bins = pl.Series(column.name, labels, pl.Enum(labels)).gather(codes.astype(np.uint32))
        return [bins.scatter(np.flatnonzero(np.isnan(values)), None)]


@dataclass(eq=False, repr=False)
class OneHot(ScalarStep[np.ndarray]):
    """Encode each category as an indicator column named `column=category`.

    A missing value, or a category that has no column, is 0 in all of them.

    Parameters
    ----------
    most : int, default=1000
        The maximum number of indicators for each input column. The most frequent categories get them.
    on, columns
        See `Step`.

    Examples
    --------
    >>> OneHot().fit({"tree": ["oak", "elm"]}).transform({"tree": ["OAK", "ash"]}).to_dicts()
    [{'tree=elm': 0, 'tree=oak': 1}, {'tree=elm': 0, 'tree=oak': 0}]
    """

    default_kinds = ("nominal", "ordinal")
    explicit_kinds = ("nominal", "presence")
    output_kind = "ratio"

    most: int = 1000

    def _fit_column(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Return the codes that get an indicator."""
        return select_frequent_levels(column, values, self._check_integer("most"))

    def _transform_column(
        self, column: Column, values: np.ndarray, indicator_codes: np.ndarray
    ) -> list[pl.Series]:
        codes = np.where(values >= 0, values, -1).astype(np.min_scalar_type(-len(column.levels) - 1))
        return [
            pl.Series(f"{column.name}={column.levels[code]}", (codes == code).view(np.int8))
            for code in indicator_codes.tolist()
        ]


def has_variation(values: np.ndarray) -> bool:
    """Return whether any two non-missing `values` differ, by however little."""
    head = values[:64][~np.isnan(values[:64])]  # This usually decides without a full pass.
    return bool((head != head[:1]).any() or (len(values) and np.fmin.reduce(values) < np.fmax.reduce(values)))


def select_frequent_levels(column: Column, codes: np.ndarray, max_count: int) -> np.ndarray:
    """Return the codes of the `max_count` most frequent levels, in ascending order."""
    if len(column.levels) <= max_count:
        return np.arange(len(column.levels))
    log_warning(
        f"Column {column.name!r} has {len(column.levels):,} categories. Only the {max_count:,} most frequent "
        "get a column."
    )
    counts = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(column.levels))
    return np.sort(np.argsort(-counts, kind="stable")[:max_count])


def _format_edges(column: Column, edges: np.ndarray) -> list[str]:
    """Format `edges` with all their integer digits, and otherwise the fewest that distinguish them."""
    if column.dtype in TEMPORAL_DTYPES:
        labels = list(map(str, column.decode_values(np.ceil(edges) if column.dtype == "date" else edges)))
        if len(set(labels)) == len(edges):
            return labels
    integer_digit_count = len(f"{np.abs(edges).max(initial=0):.0f}")
    for precision in range(max(4, integer_digit_count + 1), 18):
        labels = [f"{edge:.{precision}g}" for edge in edges]
        if len(set(labels)) == len(edges):
            return labels
    return [repr(edge) for edge in edges.tolist()]
