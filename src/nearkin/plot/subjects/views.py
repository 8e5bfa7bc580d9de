"""A subject's charts: the contributions, a map and thumbnails. Coordinates are percentages."""

import base64
import io
from functools import cached_property
from math import dist
from typing import NamedTuple

import numpy as np
import polars as pl
lazy from PIL import Image

from nearkin.columns import Column, Schema
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX
from nearkin.data import Table, ingest_table
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.learn.model import Model
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.plot.subjects.content import Subject

KILOMETERS_PER_DEGREE = 111.195
MIN_MAP_RADIUS, MAP_MARGIN = 0.1, 1.25  # kilometers; a factor
MARKER_SIZE = 5.5  # Nearer comparables share a marker.
MAX_MAP_POINTS, INFERENCE_ROW_COUNT = 400, 1000


class Bar(NamedTuple):
    name: str
    amount: float
    left: float
    width: float


class LocationMap(NamedTuple):
    """Centered on the subject, with north up."""

    comparables: list[tuple[str, float, float]]  # the numbers of those at one position, x and y
    other_rows: list[list[float]]
    scale_width: float
    scale_label: str


def build_waterfall(subject: Subject) -> list[Bar]:
    """Return a bar for each contribution, which starts where the previous one ends."""
    ends = np.cumsum([0, *(amount for _, amount in subject.contributions)])
    ends = 100 * (ends - ends.min()) / (np.ptp(ends) or 1)
    return [
        Bar(name, amount, round(min(start, end), 2), round(abs(end - start), 2))
        for (name, amount), start, end in zip(
            subject.contributions, ends.tolist(), ends[1:].tolist(), strict=False
        )
    ]


class RowViews:
    """Draws the location and the images of a model's subjects and their comparables."""

    def __init__(self, model: Model) -> None:
        items, self._schema = model.training_set.items, model.schema
        self._frame = items.frame if isinstance(items, StoredFrame) else pl.DataFrame()

    def build_map(self, subject: Subject) -> LocationMap | None:
        """Return None if the table has no location, or the subject lacks it."""
        if not self._location_columns or self._schema is None:
            return None
        locations = self._schema.locate_columns(subject.table)
        names = {c.name: locations[c.name] for c in self._location_columns if c.name in locations}
        if len(names) < len(self._location_columns):
            return None
        center = self._parse_degrees(subject.table.select_columns(names))[0]
        degrees = self._stored_degrees - center
        east = ((degrees[:, 1] + 180) % 360 - 180) * np.cos(np.radians(center[0]))
        offsets = KILOMETERS_PER_DEGREE * np.column_stack([east, -degrees[:, 0]])
        extents, rows = (
            np.abs(offsets).max(axis=1),
            [comparable.stored_row for comparable in subject.comparables],
        )
        if np.isnan(extents[rows]).all():
            return None
        radius = MAP_MARGIN * max(np.nanmax(extents[rows]), MIN_MAP_RADIUS)
        numbers: dict[tuple[float, float], list[str]] = {}
        for number, (x, y) in enumerate((50 + 50 * offsets[rows] / radius).round(1).tolist(), 1):
            if not np.isnan(x):
                overlapping = (point for point in numbers if dist(point, (x, y)) < MARKER_SIZE)
                numbers.setdefault(next(overlapping, (x, y)), []).append(str(number))
        nearby = np.unique((50 + 50 * offsets[extents < radius] / radius).round(1), axis=0)
        lengths = 10 ** np.floor(np.log10(radius / 2)) * np.array([1, 2, 5])
        length = lengths[lengths <= radius * 0.8].max()
        return LocationMap(
            [(",".join(labels), x, y) for (x, y), labels in numbers.items()],
            np.random.default_rng(0).permutation(nearby)[:MAX_MAP_POINTS].tolist(),
            round(50 * length / radius, 1),
            f"{length:,.0f} km" if length >= 1 else f"{1000 * length:.0f} m",
        )

    def build_thumbnails(self, subject: Subject) -> dict[str, list[str | None]]:
        """Return, for each column of images, a data URL for the subject and for each comparable.

        They show the pixels that the model compared, so the training files need not exist.
        """
        columns = (
            [column for column in self._schema.used_columns if column.traits.is_image] if self._schema else []
        )
        if not columns or self._schema is None:
            return {}
        table, thumbnails = self._schema.align_table(subject.table), {}
        stored = self._frame[[comparable.stored_row for comparable in subject.comparables]].to_dict()
        for column in columns:
            if (pixels := stored.get(column.name + STORED_VALUES_SUFFIX)) is None:
                pixels = column.normalize_cells(stored[column.name])
            images = [*column.normalize_cells(table.get_column(column.name)).to_list(), *pixels.to_list()]
            thumbnails[column.name] = [
                None if image is None else _encode_png(np.array(image, np.uint8)) for image in images
            ]
        return thumbnails

    @cached_property
    def _location_columns(self) -> list[Column]:
        """A learned metric takes the coordinates as plain numbers, so their kind is inferred again."""
        if self._schema is None:
            return []
        columns = [column for column in self._schema.used_columns if column.traits.is_geographic]
        stored = self._frame.head(INFERENCE_ROW_COUNT)
        numbers = [
            cells
            for cells in stored
            if cells.name in self._schema.names and self._schema[cells.name].dtype in NUMERIC_DTYPES
        ]
        if not columns and len(numbers) > 1:
            columns = [
                c for c in Schema.describe_table(pl.DataFrame(numbers)).columns if c.traits.is_geographic
            ]
        return columns and columns[0].structured_kind.group_columns(columns)[0]

    @cached_property
    def _stored_degrees(self) -> np.ndarray:
        return self._parse_degrees(
            ingest_table(pl.DataFrame([self._frame[c.name] for c in self._location_columns]))
        )

    def _parse_degrees(self, table: Table) -> np.ndarray:
        """Return each row's latitude and longitude, or NaN."""
        columns = self._location_columns
        values = [column.parse_cells(table.get_column(column.name)).values for column in columns]
        pairs = columns[0].structured_kind.combine_columns(columns, values).alias("")
        return np.column_stack([pairs.arr.get(axis).to_numpy() for axis in range(2)])


def _encode_png(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels[:, :, 0] if pixels.shape[2] < 3 else pixels).save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
