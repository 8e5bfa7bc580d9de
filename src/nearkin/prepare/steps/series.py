"""Steps that summarize time series, vectors and images: SAX, Fourier and wavelet coefficients."""

import string
import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar

import numpy as np
import polars as pl
lazy import pywt

from nearkin.columns import Column
from nearkin.data import TableColumn
from nearkin.errors import InputError
from nearkin.prepare.steps.per_column import ColumnStep, split_matrix_columns

MAX_MATRIX_TRANSFORM_LENGTH = 512  # time steps

type CellShape = tuple[int, ...]  # with the channels last
type SignalValues = np.ndarray | pl.Series  # a matrix of single-channel rows, or normalized cells


class SignalStep(ColumnStep[SignalValues, CellShape]):
    """A step on each channel of a signal. Series are resampled to the fit's most frequent length."""

    default_kinds: ClassVar[tuple[str, ...]] = ("series", "vector")
    inference_row_count = 1000

    @abstractmethod
    def _transform_channel(self, name: str, signals: np.ndarray, is_present: np.ndarray) -> list[pl.Series]:
        """Compute one channel's outputs. `signals` has a series or image for each row in `is_present`."""

    def _extract_values(self, column: Column, cells: TableColumn, shape: CellShape | None) -> SignalValues:
        matrix = None if column.traits.is_image else _view_as_matrix(cells.values)
        if matrix is not None and shape in (None, (matrix.shape[1], 1)):
            return matrix
        return column.normalize_cells(cells)

    def _fit_column(self, column: Column, values: SignalValues) -> CellShape:
        if isinstance(values, np.ndarray):
            return values.shape[1], 1
        if not values.count():
            raise InputError(f"Column {column.name!r} has no values. Choose another with on=.")
        return column.structured_kind.get_cell_shape(column, values)

    def _transform_column(self, column: Column, values: SignalValues, shape: CellShape) -> list[pl.Series]:
        if isinstance(values, np.ndarray):
            return self._transform_channel(column.name, values, np.ones(len(values), bool))
        signals = np.empty((0, *shape))
        if values.count():
            items = column.structured_kind.extract_items(values.drop_nulls(), length=shape[0])
            signals = np.reshape(items, (values.count(), *shape))
        is_present, channel_count = values.is_not_null().to_numpy(), shape[-1]
        outputs = []
        for channel in range(channel_count):
            name = column.name if channel_count == 1 else f"{column.name}{channel}"
            outputs += self._transform_channel(name, signals[..., channel], is_present)
        return outputs


@dataclass(eq=False, repr=False)
class SAX(SignalStep):
    """Symbolic aggregate approximation: convert each series to a string of letters.

    The series is standardized and averaged over equal segments. Each mean is then quantized to a letter, at
    breakpoints that make all letters equally likely for a normal distribution.

    Parameters
    ----------
    segments : int, default=8
        The length of the string.
    letters : int, default=4
        The size of the alphabet, from 2 to 26.
    on, columns
        See `Step`.

    Examples
    --------
    >>> SAX(4, letters=4, on="pulse").fit_transform({"pulse": [[0, 0, 4, 4, 6, 6, 9, 9]]}).item()
    'abcd'
    """

    output_kind = "sequence"

    segments: int = 8
    letters: int = 4

    def _transform_channel(self, name: str, signals: np.ndarray, is_present: np.ndarray) -> list[pl.Series]:
        segment_count, letter_count = self._check_integer("segments"), self._check_integer("letters", 2)
        if letter_count > len(string.ascii_lowercase):
            raise InputError(f"SAX's letters must be at most 26; got {letter_count}.")
        length = signals.shape[1]
        # A time step that spans two segments contributes to both, in proportion to its overlap.
        overlaps = np.linspace(0, length, segment_count + 1) - np.arange(length)[:, None]
        averaging_weights = np.diff(overlaps.clip(0, 1), axis=1) * segment_count / length
        centered = signals - signals[:, :1]  # This makes a constant series exactly 0.
        centered = centered - centered.mean(axis=1, keepdims=True)
        deviations = np.sqrt(np.einsum("rs,rs->r", centered, centered) / length)[:, None]
        means = centered @ averaging_weights / np.where(deviations > 0, deviations, 1)
        breakpoints = [NormalDist().inv_cdf(index / letter_count) for index in range(1, letter_count)]
        codes = (np.searchsorted(breakpoints, means.round(12), "right") + ord("a")).astype(np.uint8)
        words = pl.Series(name, codes.view(f"S{segment_count}").ravel(), pl.Binary).cast(pl.String)
        return [words.gather(pl.Series(np.cumsum(is_present) - 1).set(pl.Series(~is_present), None))]


@dataclass(eq=False, repr=False)
class Fourier(SignalStep):
    """Convert each series to its lowest Fourier coefficients: `column_re0`, `column_re1`, `column_im1`, ...

    The transform is orthonormal, so the Euclidean distance between outputs never exceeds that between series.

    Parameters
    ----------
    count : int, default=8
        The number of frequencies.
    on, columns
        See `Step`.

    Examples
    --------
    >>> Fourier(2, on="wave").fit_transform({"wave": [[3, 2, 1, 2]]}).to_dicts()
    [{'wave_re0': 4.0, 'wave_re1': 1.0, 'wave_im1': 0.0}]
    """

    count: int = 8

    def _transform_channel(self, name: str, signals: np.ndarray, is_present: np.ndarray) -> list[pl.Series]:
        coefficients = _apply_linear_transform(self._compute_coefficients, signals)
        frequencies = range(coefficients.shape[1] // 2)
        names = [f"{name}_{part}{frequency}" for frequency in frequencies for part in ("re", "im")]
        outputs = split_matrix_columns(names, coefficients, is_present)
        del outputs[1]  # Frequency 0 has no imaginary part.
        return outputs

    def _compute_coefficients(self, signals: np.ndarray) -> np.ndarray:
        """Return the real and imaginary parts, interleaved."""
        spectrum = np.fft.rfft(signals, norm="ortho")[:, : self._check_integer("count")]
        return np.ascontiguousarray(spectrum).view(spectrum.real.dtype)


@dataclass(eq=False, repr=False)
class Wavelets(SignalStep):
    """Convert each series or image to its coarsest wavelet coefficients: `column_w0`, `column_w1`, ...

    Parameters
    ----------
    count : int, default=16
        The number of coefficients.
    wavelet : str, default="haar"
        The name of a discrete wavelet in PyWavelets, such as "haar" or "db4".
    on, columns
        See `Step`.

    Examples
    --------
    >>> Wavelets(2, on="wave").fit_transform({"wave": [[5, 3, 1, 1]]}).to_numpy().round(6).tolist()
    [[5.0, 3.0]]
    """

    default_kinds = ("series", "vector", "image")

    count: int = 16
    wavelet: str = "haar"

    def _transform_channel(self, name: str, signals: np.ndarray, is_present: np.ndarray) -> list[pl.Series]:
        coefficients = _apply_linear_transform(self._compute_coefficients, signals)
        names = (f"{name}_w{index}" for index in range(coefficients.shape[1]))
        return split_matrix_columns(names, coefficients, is_present)

    def _compute_coefficients(self, signals: np.ndarray) -> np.ndarray:
        count = self._check_integer("count")
        self._check_choice("wavelet", sorted(pywt.wavelist(kind="discrete"), key=lambda name: name != "haar"))
        # Decompose down to one approximation coefficient, so that truncation drops only details.
        level_count = (min(signals.shape[1:]) - 1).bit_length()
        # PyWavelets warns of boundary effects, but periodization wraps around by design.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            approximation, *levels = pywt.wavedecn(
                signals, self.wavelet, "periodization", level_count, range(1, signals.ndim)
            )
        bands, coefficient_count = [], 0
        for band in (approximation, *(level[key] for level in levels for key in sorted(level))):
            if coefficient_count < count:
                bands.append(band.reshape(len(band), np.prod(band.shape[1:])))
                coefficient_count += bands[-1].shape[1]
        return np.hstack(bands)[:, :count]


def _view_as_matrix(cells: pl.Series) -> np.ndarray | None:
    """Return `cells` as a matrix if all are lists of finite floats of one length, which need no parsing."""
    has_float_lists = isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_float()
    if not has_float_lists or not len(cells) or cells.has_nulls():
        return None
    cells = cells.alias("")  # Polars would treat a name such as "^a$" as a pattern.
    if cells.dtype == pl.List:
        lengths = cells.list.len().unique()
        if len(lengths) > 1 or not lengths[0]:
            return None
        cells = cells.list.to_array(lengths[0])
    matrix = cells.to_numpy()
    return matrix if np.isfinite(matrix.sum()) else None


def _apply_linear_transform(transform: Callable[[np.ndarray], np.ndarray], signals: np.ndarray) -> np.ndarray:
    """For a few coefficients of short series, one product with the matrix of `transform` is fastest."""
    if signals.ndim > 2 or signals.shape[1] > MAX_MATRIX_TRANSFORM_LENGTH:
        return transform(signals)
    return (transform(np.eye(signals.shape[1])).T @ signals.T).T
