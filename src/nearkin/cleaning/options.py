"""The settings that the cleaning functions accept, and their view of a table's columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypedDict

from nearkin.checks import check_choice
from nearkin.columns import Column, ColumnOverrides, Schema
from nearkin.columns.embedding_columns import EmbeddingColumns
from nearkin.data import Table, find_column
from nearkin.distances import MetricLike
from nearkin.learn.settings import NeighborCount, Settings, VoteWeights
from nearkin.prepare.scaling import ScaleMethod
from nearkin.search.core.options import SearchMethod


class DistanceSettings(TypedDict, total=False):
    """How rows are compared and searched. See `nearkin.Classifier`."""

    metric: MetricLike
    scale: ScaleMethod | None
    columns: ColumnOverrides | None
    id: str | None
    method: SearchMethod
    recall: float
    device: str
    n_jobs: int | None


class DuplicateSettings(DistanceSettings, total=False):
    embedding_columns: EmbeddingColumns | None


class OutlierSettings(DuplicateSettings, total=False):
    n_neighbors: NeighborCount


class ImputationSettings(DistanceSettings, total=False):
    n_neighbors: NeighborCount
    weights: VoteWeights


class VotingSettings(ImputationSettings, DuplicateSettings, total=False):
    random_state: int | None


def parse_settings(keywords: Mapping[str, object], allowed: type[DistanceSettings]) -> Settings:
    """Validate `keywords`, whose names must be keys of `allowed`."""
    for name in sorted(keywords):
        check_choice("setting", name, tuple(allowed.__annotations__))
    return Settings.from_kwargs(keywords)


def infer_cleaning_schema(
    table: Table, settings: Settings, choose_kind: Callable[[Column], str | None]
) -> tuple[Schema, Settings]:
    """Infer a schema, and return it with `settings` whose `columns` reproduce it.

    Cleaning needs some columns that prediction would ignore. `choose_kind` gets each non-empty column whose
    kind was inferred, and returns another kind for it, or None.
    """
    overrides = settings.column_overrides
    if settings.id is not None:
        overrides[find_column(table.column_names, settings.id)] = "ignore"
    schema = Schema.describe_table(table, overrides)
    inferred_columns = [
        column
        for column in schema.columns
        if not column.is_user_specified and column.missing_count < len(table) and column.dtype != "other"
    ]
    if new_kinds := {column.name: kind for column in inferred_columns if (kind := choose_kind(column))}:
        overrides |= new_kinds
        schema = Schema.describe_table(table, overrides)
    return schema, replace(settings, columns=overrides, embedding_columns=None)
