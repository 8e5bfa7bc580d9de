"""Time series, of one or several channels."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import cast

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence, compute_mean
from nearkin.columns.features.base import FeatureBudget, FittedFeatures
from nearkin.columns.kinds.base import FittedColumn, KindOptions
from nearkin.columns.kinds.structured import (
    MetricCandidate,
    StructuredKind,
    expand_to_all_rows,
    set_null_rows,
)
from nearkin.columns.list_evidence import ListType, detect_list_type
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.conversion import convert_to_series
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.data.parsing.lists import (
    detect_separator,
    flatten_lists,
    get_leaf_dtype,
    group_into_lists,
    parse_lists,
    parse_number_lists,
)
from nearkin.formatting import format_count
from nearkin.log import log_warning
lazy from nearkin.columns.features.convolutions import fit_convolution_features
lazy from nearkin.distances import ItemFamily, Metric
lazy from nearkin.distances.dtw import DTW
lazy from nearkin.distances.minkowski import Euclidean

# DTW windows, as fractions of the mean length.
_WINDOW_FRACTIONS = (0.02, 0.05, 0.1, 0.2)
_DEFAULT_WINDOW_FRACTION = 0.1
# DTW takes quadratic time, so it compares longer series by their means over runs of steps. With a target, the
# convolution features see the detail.
_MAX_WARPED_LENGTH, _MAX_SUPERVISED_WARPED_LENGTH = 1000, 128


class SeriesKind(StructuredKind):
    """A normalized value is a list of steps, each an array with one number per channel.

    Numeric columns that are given this kind have no options, and together form the steps of one series.
    """

    name = "series"
    parse_dtype = None
    expected_cells = "lists of numbers, or of steps that each have a number for every channel"
    is_time_series = True
    has_unit = True
    cell_view = "curve"
    primary_metric = "dtw"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        return detect_list_type(column, ListType.SERIES)

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        if column.dtype in NUMERIC_DTYPES:
            return {}
        separator = detect_separator(column.distinct_sample)
        lists = parse_lists(parse_number_lists(column.distinct_sample, separator), separator)
        channels_first = column.notation.channels_first
        if get_leaf_dtype(lists.dtype)[1] == 2 and (
            _has_channels_first(lists) if channels_first is None else channels_first
        ):
            return {"separator": separator, "channels": len(lists[0]), "channels_first": True}
        return {"separator": separator, "channels": self._concatenate_steps(lists).shape[1]}

    def group_columns[C: FittedColumn](self, columns: Sequence[C]) -> list[list[C]]:
        step_columns = [column for column in columns if not column.options]
        return [[column] for column in columns if column.options] + ([step_columns] if step_columns else [])

    def combine_columns(self, columns: Sequence[FittedColumn], values: list[pl.Series]) -> pl.Series:
        if columns[0].options:
            return super().combine_columns(columns, values)
        steps = np.column_stack([step.alias("").cast(pl.Float64).to_numpy() for step in values])
        return self.normalize_values(pl.Series(f"{values[0].name} to {values[-1].name}", steps))

    def normalize_values(
        self,
        values: pl.Series,
        separator: str = ",",
        channels: int = 1,
        channels_first: bool = False,
        **_: object,
    ) -> pl.Series:
        lists = parse_lists(parse_number_lists(values, separator), separator)
        if (
            channels_first
            and get_leaf_dtype(lists.dtype)[1] == 2
            and (lists.alias("").list.len() == channels).all()
        ):
            try:
                cells = [cell and np.array(cell, np.float64).T for cell in lists.to_list()]
            except ValueError:
                raise self.build_mismatch_error(values, "its channels differ in length") from None
            lists = parse_lists(convert_to_series(cells), separator).alias(values.name)
        steps = self._concatenate_steps(lists)
        if len(steps) and steps.shape[1] != channels:
            cause = f"its steps have {format_count(steps.shape[1], 'channel')}, not {channels:,}"
            raise self.build_mismatch_error(values, cause)
        lengths = lists.alias("").list.len().fill_null(0).to_numpy().astype(np.int64)
        if not np.isfinite(steps).all():
            filled = [_fill_missing_steps(series) for series in np.split(steps, np.cumsum(lengths)[:-1])]
            steps, lengths = np.concatenate(filled), np.array([len(series) for series in filled])
        if not len(steps):
            return pl.Series(values.name, [None] * len(values))
        nonempty_series = group_into_lists(pl.Series(steps), lengths)
        return set_null_rows(expand_to_all_rows(nonempty_series, lengths > 0), lengths == 0).alias(
            values.name
        )

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        lengths, deviations = values.alias("").list.len(), flatten_lists(values).to_numpy().std(axis=0)
        mean_length = compute_mean(lengths)
        scaling: KindOptions = (
            {"units": np.where(deviations > 0, deviations, 1)} if len(deviations) > 1 else {}
        )
        run_length = ceil(
            mean_length / (_MAX_WARPED_LENGTH if target is None else _MAX_SUPERVISED_WARPED_LENGTH)
        )
        run_count = mean_length / run_length

        def propose_dtw(window: int | None, options: KindOptions, detail: str = "") -> MetricCandidate:
            description = _describe_window(window and window * run_length) + detail
            if run_length == 1:
                return MetricCandidate(description, DTW(window=window), options)
            description += f", in means of {run_length:,} steps"
            return MetricCandidate(description, DTW(window=window), options | {"run_length": run_length})

        default_window = ceil(_DEFAULT_WINDOW_FRACTION * run_count)
        if target is None:
            yield propose_dtw(default_window, scaling)
            return
        if lengths.n_unique() == 1:
            yield MetricCandidate("Euclidean", Euclidean(), scaling | {"length": lengths[0]})
        windows = [*sorted({ceil(fraction * run_count) for fraction in _WINDOW_FRACTIONS}), None]
        for window in windows:
            yield propose_dtw(window, scaling)
        for window in windows if scaling else ():
            yield propose_dtw(window, {}, ", in the channels' own units")
        for view in _VIEWS:
            yield propose_dtw(default_window, scaling | {"view": view}, f", on {view}")

    def fit_features(self, values: pl.Series, budget: FeatureBudget) -> Iterator[FittedFeatures]:
        yield fit_convolution_features(self, values, budget.thread_count)

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        if metric.item_family != ItemFamily.DENSE:
            return MetricCandidate(metric.name, metric) if metric.name == self.primary_metric else None
        if (lengths := values.alias("").list.len()).n_unique() > 1:
            raise self.build_mismatch_error(
                values, f"its lengths differ, which dtw can measure but {metric.name} cannot"
            )
        return MetricCandidate(metric.name, metric, {"length": lengths[0]})

    def extract_items(
        self,
        values: pl.Series,
        units: np.ndarray | float = 1.0,
        length: int = 0,
        view: str = "",
        run_length: int = 1,
        **_: object,
    ) -> np.ndarray | list[np.ndarray]:
        """Return an array for each series or, given a `length`, a matrix with a row for each."""
        lengths, steps = values.alias("").list.len().to_numpy(), flatten_lists(values).to_numpy() / units

        def transform(series: np.ndarray) -> np.ndarray:
            return _VIEWS.get(view, np.asarray)(_average_runs(series, run_length))

        if (lengths == (length or lengths[0])).all():
            stack = transform(steps.reshape(len(values), lengths[0], -1))
            return stack.reshape(len(values), -1) if length else stack
        arrays = [transform(series) for series in np.split(steps, np.cumsum(lengths)[:-1])]
        if not length:
            return arrays
        log_warning(
            f"Column {values.name!r} has {np.count_nonzero(lengths != length):,} series of another length "
            f"than the {length:,} steps of the fit. They are stretched to that length."
        )
        return np.stack(
            [_interpolate_steps(series, np.linspace(0, len(series) - 1, length)).ravel() for series in arrays]
        )

    def get_cell_shape(self, column: FittedColumn, values: pl.Series) -> tuple[int, ...]:
        return cast(int, values.list.len().mode().max()), column.options["channels"]

    def get_max_trial_rows(self, values: pl.Series) -> int:
        channel_count = flatten_lists(values.head(1)).to_numpy().shape[1]
        length = min(compute_mean(values.alias("").list.len()), _MAX_SUPERVISED_WARPED_LENGTH)
        return int(min(2000, max(100, 3e4 / (length * channel_count**0.5))))

    def _concatenate_steps(self, lists: pl.Series) -> np.ndarray:
        """Return the steps of all series as one matrix, with a column for each channel or grid cell."""
        leaf_dtype, depth = get_leaf_dtype(lists.dtype)
        if not depth or not (leaf_dtype.is_numeric() or leaf_dtype in (pl.Boolean, pl.Null)):
            raise self.build_mismatch_error(lists)
        elements, channel_count = flatten_lists(lists), 1
        for _ in range(depth - 1):
            sizes = parse_lists(elements, " ").list.len()
            if sizes.n_unique() > 1 or sizes.has_nulls() or (sizes == 0).any():
                raise self.build_mismatch_error(lists, "its steps differ in their number of channels")
            elements, channel_count = flatten_lists(elements), channel_count * (sizes[0] if len(sizes) else 1)
        return elements.cast(pl.Float64).to_numpy().reshape(-1, channel_count)


def _has_channels_first(lists: pl.Series) -> bool:
    """Return whether each cell is one long list, or a few that are smoother along than across."""
    counts, inner_lists = lists.alias("").list.len(), parse_lists(flatten_lists(lists), " ")
    lengths = inner_lists.list.len()
    if (
        counts.n_unique() > 1
        or not len(lengths)
        or lengths.has_nulls()
        or (lengths <= max(4, 2 * counts[0])).any()
    ):
        return False
    if counts[0] == 1 or lengths.n_unique() > 1:  # Steps could not differ in length.
        return True
    values = (
        flatten_lists(inner_lists)
        .cast(pl.Float64, strict=False)
        .to_numpy()
        .reshape(len(lists), counts[0], -1)
    )
    return bool(np.nanmean(np.abs(np.diff(values, axis=2))) < np.nanmean(np.abs(np.diff(values, axis=1))) / 2)


def _describe_window(window: int | None) -> str:
    return "DTW with no window" if window is None else f"DTW within {format_count(window, 'step')}"


def _average_runs(steps: np.ndarray, run_length: int) -> np.ndarray:
    """Replace each `run_length` consecutive steps with their mean. The last run may be shorter."""
    if run_length == 1:
        return steps
    starts = np.arange(0, steps.shape[-2], run_length)
    return np.add.reduceat(steps, starts, axis=-2) / np.diff(starts, append=steps.shape[-2])[:, None]


def _differentiate_steps(steps: np.ndarray) -> np.ndarray:
    return np.gradient(steps, axis=-2) if steps.shape[-2] > 1 else np.zeros_like(steps)


def _standardize_steps(steps: np.ndarray) -> np.ndarray:
    deviations = steps.std(axis=-2, keepdims=True)
    return (steps - steps.mean(axis=-2, keepdims=True)) / np.where(deviations > 0, deviations, 1)


# The keys appear in `settings_`, and are saved in model files.
_VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "slopes": _differentiate_steps,
    "standardised series": _standardize_steps,
}


def _fill_missing_steps(steps: np.ndarray) -> np.ndarray:
    """Trim the missing steps at both ends, and interpolate the others linearly."""
    finite_mask = np.isfinite(steps)
    if not finite_mask.any(axis=0).all():
        return steps[:0]
    first, last = np.flatnonzero(finite_mask.any(axis=1))[[0, -1]]
    return _interpolate_steps(steps, np.arange(first, last + 1))


def _interpolate_steps(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    channels = ((np.flatnonzero(np.isfinite(channel)), channel) for channel in steps.T)
    return np.column_stack(
        [np.interp(times, known_times, channel[known_times]) for known_times, channel in channels]
    )
