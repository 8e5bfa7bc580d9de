"""Images, given as file paths or pixel arrays. A model stores their thumbnails, and then needs no files."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.hog import compute_hog_features
from nearkin.columns.kinds.base import FittedColumn, KindOptions
from nearkin.columns.kinds.structured import (
    MetricCandidate,
    StructuredKind,
    expand_to_all_rows,
    set_null_rows,
)
from nearkin.columns.target_statistics import TargetStatistics
from nearkin.data.column_names import rename_series
from nearkin.data.images import (
    IMAGE_SUFFIXES,
    THUMBNAIL_SIDE,
    find_intensity_range,
    get_thumbnail_size,
    quantize_pixels,
    read_images,
    resize_pixels,
)
from nearkin.data.name_hints import ends_with_keyword
from nearkin.data.parsing.lists import flatten_lists, get_leaf_dtype, parse_number_lists
lazy from nearkin.distances import ItemFamily, Metric
lazy from nearkin.distances.minkowski import Euclidean

_MIN_HOG_SIDE = 8


class ImageKind(StructuredKind):
    """Normalized values are uint8 arrays, all of one shape: (height, width, channels)."""

    name = "image"
    expected_cells = "the paths of image files, or arrays of pixels"
    is_dense_array = True
    is_image = True
    has_variable_size = False
    cell_view = "image"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        dtype = column.values.dtype
        if column.dtype in ("text", "other") and ends_with_keyword(column.name, "image picture photo"):
            is_nested = get_leaf_dtype(dtype)[1] > 1 or str(column.values.drop_nulls()[0])[:2] == "[["
            if is_nested:
                return "arrays of pixels, by its name"
        if column.dtype == "text":
            if not all(
                path.lower().endswith(IMAGE_SUFFIXES) for path in (column.min_value, column.max_value)
            ):
                return None
            majority_exist = 2 * sum(map(os.path.isfile, column.distinct_sample)) > len(
                column.distinct_sample
            )
            # With no other feature, the images are meant even if the files are missing.
            return "the paths of image files" if majority_exist or column.is_only_feature else None
        if not (isinstance(dtype, pl.Array) and _is_image_shape(dtype.shape)):
            return None
        height, width, *channels = dtype.shape
        has_image_size = min(height, width) >= _MIN_HOG_SIDE and (bool(channels) or height == width)
        return "arrays of pixels" if has_image_size or get_leaf_dtype(dtype)[0] == pl.UInt8 else None

    def fit_options(self, column: ColumnEvidence) -> KindOptions:
        present = rename_series(column.values.drop_nulls(), column.name)
        if _are_paths(present):
            thumbnails = read_images(present.to_list())
            shapes = {pixels.shape for pixels in thumbnails}
            sizes = {shape[:2] for shape in shapes}
            size = sizes.pop() if len(sizes) == 1 else (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
            options: KindOptions = {"shape": [*size, max((shape[2] for shape in shapes), default=1)]}
            intensity_range = find_intensity_range(thumbnails)
            return options | {"intensity_range": intensity_range} if intensity_range else options
        height, width, channel_count = self._stack_arrays(present[:1]).shape[1:]
        shape = [*get_thumbnail_size(height, width), min(3, channel_count)]
        return {"shape": shape, **self.find_pixel_range(present)}

    def find_pixel_range(self, arrays: pl.Series) -> dict[str, float]:
        """Return the arguments with which `convert_arrays` maps the non-null `arrays` to uint8."""
        images = self._stack_arrays(arrays)
        intensities = images[np.isfinite(images)] if images.dtype.kind == "f" else images
        black, white = float(intensities.min(initial=0)), float(intensities.max(initial=0))
        if black == 0 and 100 < white <= 255:  # Already in the range of uint8.
            return {}
        return {"black": black, "white": white if white > black else black + 1}

    def convert_arrays(self, arrays: pl.Series, black: float = 0, white: float = 255) -> np.ndarray:
        """Convert non-null `arrays` to uint8, in the shape (count, height, width, channels)."""
        images = self._stack_arrays(arrays)
        if (images.dtype, black, white) == (np.uint8, 0, 255):
            return images
        intensities = (images.astype(np.float32) - black) * (255 / (white - black))
        return np.rint(np.nan_to_num(intensities).clip(0, 255)).astype(np.uint8)

    def stores_values(self, column: FittedColumn) -> bool:
        return column.dtype == "text"  # The files may be gone later.

    def normalize_values(
        self,
        values: pl.Series,
        shape: Sequence[int] = (),
        black: float = 0,
        white: float = 255,
        intensity_range: Sequence[float] | None = None,
        **_: object,
    ) -> pl.Series:
        present, present_mask = values.drop_nulls(), values.is_not_null().to_numpy()
        if not len(present):
            return values
        if _are_paths(present):
            thumbnails = (
                quantize_pixels(pixels, intensity_range) for pixels in read_images(present.to_list())
            )
            images = np.stack([resize_pixels(pixels, shape) for pixels in thumbnails])
        else:
            images = self.convert_arrays(present, black, white)
            if images.shape[1:] != tuple(shape):
                images = np.stack([resize_pixels(pixels, shape) for pixels in images])
        return set_null_rows(pl.Series(values.name, expand_to_all_rows(images, present_mask)), ~present_mask)

    def propose_metrics(
        self, values: pl.Series, target: TargetStatistics | None
    ) -> Iterator[MetricCandidate]:
        yield MetricCandidate("Euclidean on pixels", Euclidean())
        if min(values.head(1).to_numpy().shape[1:3]) >= _MIN_HOG_SIDE:
            yield MetricCandidate("Euclidean on edge (HOG) features", Euclidean(), {"edges": True})

    def adapt_metric(self, metric: Metric, values: pl.Series) -> MetricCandidate | None:
        return (
            MetricCandidate(f"{metric.name} on pixels", metric)
            if metric.item_family == ItemFamily.DENSE
            else None
        )

    def extract_items(self, values: pl.Series, edges: bool = False, **_: object) -> np.ndarray:
        images = values.to_numpy()
        return compute_hog_features(images) if edges else images.reshape(len(values), -1)

    def extract_coordinates(self, values: pl.Series) -> np.ndarray:
        """Return the edge features, and a grid of pixels for the colors. A tiny image has only pixels."""
        images = values.to_numpy()
        if (step := min(images.shape[1:3]) // _MIN_HOG_SIDE) == 0:
            return images.reshape(len(values), -1)
        return np.hstack([compute_hog_features(images), images[:, ::step, ::step].reshape(len(values), -1)])

    def get_cell_shape(self, column: FittedColumn, values: pl.Series) -> tuple[int, ...]:
        return tuple(column.options["shape"])

    def _stack_arrays(self, values: pl.Series) -> np.ndarray:
        """Convert arrays, nested lists or their JSON to one array of (count, height, width, channels)."""
        elements, outer_shape = parse_number_lists(values, ",").alias(""), [len(values)]
        while isinstance(elements.dtype, pl.List):
            if (lengths := elements.list.len()).n_unique() > 1 or not lengths[0]:
                raise self.build_mismatch_error(values, "its arrays differ in size")
            elements, outer_shape = flatten_lists(elements), [*outer_shape, lengths[0]]
        images = elements.to_numpy()
        images = images.reshape(*outer_shape, *images.shape[1:])
        if images.dtype.kind not in "biuf" or not _is_image_shape(images.shape[1:]):
            raise self.build_mismatch_error(values)
        return images if images.ndim == 4 else images[..., None]


def _are_paths(values: pl.Series) -> bool:
    return values.dtype == pl.String and not values.alias("").str.starts_with("[[").any()


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
