"""Columns of image paths that are relative to the table's own directory."""

import os
from pathlib import Path

import polars as pl

from nearkin.data.images import IMAGE_SUFFIXES, set_limit_factor
from nearkin.files.source import Source


def resolve_image_paths(cells: pl.DataFrame, source: Source) -> pl.DataFrame:
    """Return `cells` with usable image paths, and extend the source's limit factor to those images."""
    cells = _prefix_directory(cells, source)
    for column in filter(_has_image_paths, cells):
        set_limit_factor(column.drop_nulls(), source.limits.factor)
    return cells


def _prefix_directory(cells: pl.DataFrame, source: Source) -> pl.DataFrame:
    """Prefix each image path with the directory of `source`, if a file exists there."""
    if source.path is None or source.is_directory or source.path.parent == Path():
        return cells
    if not any(map(_has_image_paths, cells)):
        return cells
    prefix = os.path.join(source.path.parent, "")

    def resolve_path(cell: str | None) -> str | None:
        path = cell and prefix + cell.strip().replace("\\", os.sep)
        return path if path and os.path.isfile(path) else cell

    return pl.DataFrame(
        [
            pl.Series(column.name, list(map(resolve_path, column)), pl.String)
            if _has_image_paths(column)
            else column
            for column in cells
        ]
    )


def _has_image_paths(column: pl.Series) -> bool:
    first_cell = column.first(ignore_nulls=True) if column.dtype == pl.String and len(column) else None
    return isinstance(first_cell, str) and first_cell.strip().lower().endswith(IMAGE_SUFFIXES)
