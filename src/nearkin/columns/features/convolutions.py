"""Features of time series: how often, and where, dilated convolutions exceed thresholds.

The kernels are those of MiniRocket (Dempster, Schmidt and Webb, 2021): nine taps, of which three are 2 and
the others -1. As in MultiRocket (Tan and others, 2022), they also slide over the differences between steps.

A group of kernels shares a dilation and a signal: a signed sum of a few channels, or its differences.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns.features.base import MAX_GRAM_SIZE, MAX_SCALED_VALUE, FeatureSource, FittedFeatures
from nearkin.data.parsing.lists import flatten_lists
from nearkin.distances.token_hashing import apply_splitmix64
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.threads import map_slices

TAP_COUNT, CENTER_TAP = 9, 4
KERNELS_PER_GROUP, THRESHOLDS_PER_KERNEL, STATISTIC_COUNT = 12, 4, 2
FEATURES_PER_GROUP = KERNELS_PER_GROUP * THRESHOLDS_PER_KERNEL * STATISTIC_COUNT
MAX_MIXED_CHANNELS = 8
GROUP_COUNT = 208  # for about 10,000 thresholds
MAX_ROWS, SAMPLE_SIZE = 20_000, 500
# In standard deviations. A threshold is a training series' own output, and rounding must not decide that tie.
THRESHOLD_OFFSET = 3e-5
MIN_FEATURE_STD = 1e-3
STEPS_PER_TASK = 20_000
INT32_BLOCK_STEPS = 1 << 15  # The sum of this many positions fits int32.


class KernelGroups(NamedTuple):
    """Arrays with a first axis over the groups."""

    channels: np.ndarray  # the channels to sum, padded with any that have the sign 0
    signs: np.ndarray
    uses_differences: np.ndarray
    dilations: np.ndarray
    is_padded: np.ndarray  # whether the outputs that overlap an end of the series count
    reference_lengths: np.ndarray  # what the counts are divided by, or 0 for the series' own length
    taps: np.ndarray  # for each kernel, the three taps whose weight is 2
    thresholds: np.ndarray


@dataclass(frozen=True, eq=False)
class ConvolutionExtractor:
    """The fraction of the outputs above each threshold, and then their first moments around the middle."""

    channel_means: np.ndarray
    channel_stds: np.ndarray
    groups: KernelGroups
    feature_stds: np.ndarray

    def extract_features(self, source: FeatureSource, values: pl.Series, thread_count: int) -> np.ndarray:
        steps, offsets = _flatten_series(values)
        scaled = ((steps - self.channel_means) / self.channel_stds).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
        channels, max_length = np.array(scaled.T, np.float32, order="C"), int(np.diff(offsets).max())
        features = np.empty((len(values), len(self.groups.dilations) * FEATURES_PER_GROUP), np.float32)
        padding = CENTER_TAP * int(self.groups.dilations.max())

        def pool_block(rows: slice) -> None:
            signal, tap_sums = np.zeros((2, max_length + 2 * padding), np.float32)
            block_offsets = offsets[rows.start : rows.stop + 1]
            _pool_convolutions(
                channels, block_offsets, self.groups, padding, signal, tap_sums, features[rows]
            )

        map_slices(pool_block, len(values), 1 + STEPS_PER_TASK // max_length, thread_count)
        return np.divide(features, self.feature_stds, out=features)


def fit_convolution_features(source: FeatureSource, values: pl.Series, thread_count: int) -> FittedFeatures:
    """Draw the kernels, and their thresholds from the shuffled `values`."""
    steps, offsets = _flatten_series(values.head(SAMPLE_SIZE))
    largest = np.abs(steps).max(axis=0) + np.finfo(float).tiny  # Unscaled squares might overflow.
    means, stds = largest * (steps / largest).mean(axis=0), largest * (steps / largest).std(axis=0)
    stds, has_few_rows = np.where(stds > 0, stds, 1), len(values) <= MAX_GRAM_SIZE
    group_count = GROUP_COUNT if has_few_rows else MAX_GRAM_SIZE // FEATURES_PER_GROUP
    groups = _draw_groups((steps - means) / stds, offsets, group_count)
    unscaled = ConvolutionExtractor(means, stds, groups, np.ones(1, np.float32))
    features = unscaled.extract_features(source, values.head(MAX_ROWS), thread_count)
    feature_stds = np.maximum(features[:SAMPLE_SIZE].std(axis=0), np.float32(MIN_FEATURE_STD))
    features /= feature_stds
    # The moments help in aligned series. In others they are noise, which few rows cannot average out.
    fraction_count = groups.thresholds.size if has_few_rows else None
    return FittedFeatures(ConvolutionExtractor(means, stds, groups, feature_stds), features, fraction_count)


def _flatten_series(values: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return all steps as one matrix, and the offset of each series in it."""
    lengths = values.alias("").list.len().to_numpy()
    return flatten_lists(values).to_numpy(), np.append(0, np.cumsum(lengths, dtype=np.int64))


def _draw_uniform(stream: int, *shape: int) -> np.ndarray:
    """Return numbers in [0, 1) that, unlike those of NumPy's generators, no library version changes."""
    counters = np.arange(np.prod(shape)).reshape(shape) + (stream << 32)
    return (apply_splitmix64(counters) >> np.uint64(11)) / 2.0**53


def _draw_groups(steps: np.ndarray, offsets: np.ndarray, group_count: int) -> KernelGroups:
    indices, lengths, channel_count = np.arange(group_count), np.diff(offsets), steps.shape[1]
    max_dilation = max(1, (np.quantile(lengths, 0.9) - 1) / (TAP_COUNT - 1))
    max_mixed_count = min(channel_count, MAX_MIXED_CHANNELS)
    mixed_counts = ((max_mixed_count + 1) ** _draw_uniform(0, group_count, 1)).astype(np.int64)
    signs = np.where(_draw_uniform(1, group_count, max_mixed_count) < 0.5, -1, 1)
    all_taps = np.array(list(combinations(range(TAP_COUNT), 3)), np.int64)
    groups = KernelGroups(
        channels=_draw_uniform(2, group_count, channel_count).argsort(axis=1)[:, :max_mixed_count].copy(),
        signs=(signs * (np.arange(max_mixed_count) < mixed_counts)).astype(np.float32),
        uses_differences=indices % 2 == 1,
        dilations=(max_dilation ** ((indices + 1) / group_count)).astype(np.int64),
        is_padded=indices // 2 % 2 == 0,
        # Under a common divisor the features also reflect a series' length, which may be informative.
        reference_lengths=np.where(indices // 4 % 2, lengths.mean(), 0),
        taps=all_taps[_draw_uniform(3, group_count, len(all_taps)).argsort(axis=1)[:, :KERNELS_PER_GROUP]],
        thresholds=np.empty(0),
    )
    return groups._replace(thresholds=_draw_thresholds(steps, offsets, groups))


def _draw_thresholds(steps: np.ndarray, offsets: np.ndarray, groups: KernelGroups) -> np.ndarray:
    """Take each kernel's output at random steps of random series, which gives random quantiles."""
    shape = (len(groups.dilations), KERNELS_PER_GROUP, THRESHOLDS_PER_KERNEL, 1)
    dilations, is_padded, uses_differences = (
        array[:, None, None, None] for array in (groups.dilations, groups.is_padded, groups.uses_differences)
    )
    series = (_draw_uniform(4, *shape) * (len(offsets) - 1)).astype(np.int64)
    lengths = np.diff(offsets)[series] - uses_differences
    margins = np.where(is_padded | (lengths <= 2 * CENTER_TAP * dilations), 0, CENTER_TAP * dilations)
    centers = margins + (_draw_uniform(5, *shape) * (lengths - 2 * margins)).astype(np.int64)
    positions = centers + dilations * (np.arange(TAP_COUNT) - CENTER_TAP)

    def sample_signals(shift: int) -> np.ndarray:
        rows = (offsets[series] + positions + shift).clip(0, len(steps) - 1)
        mixed = steps[rows[..., None], groups.channels[:, None, None, None]]
        return (mixed * groups.signs[:, None, None, None]).sum(axis=-1)

    signals = np.where(uses_differences, sample_signals(1) - sample_signals(0), sample_signals(0))
    signals *= (positions >= 0) & (positions < lengths)
    outputs = 3 * np.take_along_axis(signals, groups.taps[:, :, None], 3).sum(axis=3) - signals.sum(axis=3)
    return (outputs + THRESHOLD_OFFSET).astype(np.float32)


@Kernel
def _pool_convolutions(
    channels: np.ndarray,
    offsets: np.ndarray,
    groups: KernelGroups,
    padding: int,
    signal: np.ndarray,
    tap_sums: np.ndarray,
    features: np.ndarray,
) -> None:
    """Write each series' features. `signal` holds zeros, and has room for `padding` more at each end."""
    for row in range(len(offsets) - 1):
        for group in range(len(groups.dilations)):
            length = _fill_signal(channels, offsets[row], offsets[row + 1], groups, group, signal[padding:])
            dilation = groups.dilations[group]
            margin = CENTER_TAP * dilation
            if groups.is_padded[group] or length <= 2 * margin:
                margin = 0
            output_count, first_tap = length - 2 * margin, padding + margin - CENTER_TAP * dilation
            _sum_taps(signal[first_tap:], dilation, tap_sums[:output_count])
            reference_length = groups.reference_lengths[group]
            divisor = max(
                1.0, output_count * (reference_length / max(1, length) if reference_length else 1.0)
            )
            for kernel in range(KERNELS_PER_GROUP):
                taps = groups.taps[group, kernel]
                column = (group * KERNELS_PER_GROUP + kernel) * THRESHOLDS_PER_KERNEL
                _pool_outputs(
                    signal[first_tap + taps[0] * dilation :],
                    signal[first_tap + taps[1] * dilation :],
                    signal[first_tap + taps[2] * dilation :],
                    tap_sums[:output_count],
                    groups.thresholds[group, kernel],
                    divisor,
                    features[row, column:],
                    features[row, groups.thresholds.size + column :],
                )
            _clear_values(signal[padding : padding + length + 1])


@jit_inline
def _clear_values(values: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] = 0


@jit_inline
def _fill_signal(
    channels: np.ndarray, start: int, stop: int, groups: KernelGroups, group: int, signal: np.ndarray
) -> int:
    """Add the group's signal to the zeros in `signal`, and return its length."""
    for member in range(groups.channels.shape[1]):
        sign, values = groups.signs[group, member], channels[groups.channels[group, member], start:stop]
        if sign:
            for step in range(len(values)):
                signal[step] += sign * values[step]
    if not groups.uses_differences[group]:
        return stop - start
    for step in range(stop - start - 1):
        signal[step] = signal[step + 1] - signal[step]
    signal[stop - start - 1] = 0
    return stop - start - 1


@jit_inline
def _sum_taps(signal: np.ndarray, dilation: int, sums: np.ndarray) -> None:
    _clear_values(sums)
    for tap in range(TAP_COUNT):
        shifted = signal[tap * dilation :]
        for step in range(len(sums)):
            sums[step] += shifted[step]


@jit_inline
def _pool_outputs(
    first: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    tap_sums: np.ndarray,
    thresholds: np.ndarray,
    divisor: float,
    fractions: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Pool one kernel's outputs. Integer sums are exact in any order, so the loop can be vectorized."""
    output_count = len(tap_sums)
    for index in range(THRESHOLDS_PER_KERNEL):
        threshold, count, position_sum = thresholds[index], np.int64(0), np.int64(0)
        for start in range(0, output_count, INT32_BLOCK_STEPS):
            a, b, c = first[start:], second[start:], third[start:]
            sums = tap_sums[start : start + INT32_BLOCK_STEPS]
            block_count, block_sum = np.int32(0), np.int32(0)
            for step in range(len(sums)):
                is_above = np.float32(3) * (a[step] + b[step] + c[step]) - sums[step] > threshold
                block_count = np.int32(block_count + is_above)
                block_sum = np.int32(block_sum + (np.int32(step) if is_above else np.int32(0)))
            count, position_sum = count + block_count, position_sum + block_sum + start * block_count
        fractions[index] = count / divisor
        moment = position_sum - count * (output_count - 1) / 2
        moments[index] = moment / (divisor * max(1, output_count))
