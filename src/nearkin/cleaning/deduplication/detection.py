"""`duplicates`: find or remove rows that are equal or nearly equal."""

from numbers import Real
from typing import Any, Literal, Unpack, overload

import numpy as np
import polars as pl

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.rows import take_rows
from nearkin.cleaning.deduplication.encoding import EncodedRows, encode_distinct_rows
from nearkin.cleaning.deduplication.entities import Entities
from nearkin.cleaning.deduplication.grouping import find_connected_components
from nearkin.cleaning.deduplication.radius import (
    EXPECTED_CHANCE_PAIRS,
    estimate_chance_radius,
    estimate_relative_radius,
)
from nearkin.cleaning.options import DuplicateSettings, parse_settings
from nearkin.cleaning.results import build_findings_table
from nearkin.columns.overrides import resolve_overrides
from nearkin.data import Dataset, InputLike, Items, Table, ingest_input
from nearkin.data.hashing import compute_row_hashes
from nearkin.distances import Metric
from nearkin.distances.bag_metric import BagMetric
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.settings import Settings
from nearkin.log import log_info, mute_messages
from nearkin.progress import track_calls
from nearkin.search import Index
from nearkin.search.core.registry import create_collection

TEXT_RADIUS = 0.25  # Texts that share 75% of their n-grams are near-duplicates.
MAX_EXACT_SETS = 20_000  # With more distinct texts or sets, MinHash finds the pairs.
MINHASH_RECALL = 0.99
MAX_MEASURED_RECORDS = (
    50_000  # Past this, `distance` would cost more than the matching, which does not use it.
)


@overload
def duplicates(
    table: InputLike,
    radius: float | None = None,
    *,
    remove: Literal[False] = False,
    review: bool = False,
    **settings: Unpack[DuplicateSettings],
) -> pl.DataFrame: ...
@overload
def duplicates(
    table: InputLike,
    radius: float | None = None,
    *,
    remove: bool,
    review: bool = False,
    **settings: Unpack[DuplicateSettings],
) -> Any: ...
@track_calls("Deduplicating")
def duplicates(
    table: InputLike,
    radius: float | None = None,
    *,
    remove: bool = False,
    review: bool = False,
    **settings: Unpack[DuplicateSettings],
) -> object:
    """Find groups of rows that are equal, nearly equal, or records of one entity.

    Records, which have names and other identifying columns, are matched as by `match_records`. For other
    rows, or with a `radius`, `metric` or `scale`, a group is linked by distances of at most `radius`.

    Parameters
    ----------
    table : table or items
        Any table, or items as `Index` takes them.
    radius : float, optional
        The largest distance between duplicates. 0 finds only equal rows. By default, it is estimated.
    remove : bool, default=False
        Whether to return `table` with only the first row of each group. Without a `radius`, this removes only
        rows that equal an earlier one in every cell, since a similar row may be a different record.
    review : bool, default=False
        Whether to return the uncertain pairs of records instead, as `match_records` does.
    **settings
        `metric`, `scale`, `columns`, `embedding_columns`, `id`, `method`, `recall`, `device` and `n_jobs`, as
        in `neighbors`.
        For more than 20,000 distinct texts or sets, `recall` defaults to 0.99.

    Returns
    -------
    polars.DataFrame or table
        The rows that have a duplicate, group by group: `row`, `group` (the index of the group's first row),
        the `distance` to that first row, `match_probability`, and the row's cells. Records also have
        `matched_row`, their likeliest match, and their `similarity.<column>` to it. With `remove`, the
        remaining rows, in the type that was passed (a mapping of columns becomes a Polars frame).

    Examples
    --------
    >>> import nearkin as nk
    >>> notes = ["Call me when you get to the station", "Lunch?", "call me when you get to the station!"]
    >>> nk.duplicates({"text": notes})["row"].to_list()
    [0, 2]
    """
    is_number = isinstance(radius, Real) and not isinstance(radius, bool)
    if radius is not None and not (is_number and 0 <= radius < np.inf):
        raise InputError(f"radius must be a finite number of at least 0; got {radius!r}.")
    parsed_settings = parse_settings(settings, DuplicateSettings)
    data = ingest_input(table, id_column=parsed_settings.id)
    is_automatic = radius is None and parsed_settings.learns_metric and not parsed_settings.scale
    if remove and radius is None and not review:
        return data.select_source_rows(_find_first_occurrences(data, parsed_settings))
    entities = (
        Entities.from_table(data, parsed_settings) if is_automatic and isinstance(data, Table) else None
    )
    if review:
        if entities is None or remove:
            raise InputError(
                "review lists uncertain pairs of records. It needs a column of names and another that "
                "identifies rows, and none of radius, metric, scale and remove."
            )
        return entities.list_uncertain_pairs()
    if entities is not None:
        return _list_entity_groups(data, entities, parsed_settings)
    return _link_within_radius(
        data, radius, remove, parsed_settings, has_explicit_recall="recall" in settings
    )


def _list_entity_groups(data: Dataset, entities: Entities, settings: Settings) -> pl.DataFrame:
    groups = DistinctRows.from_hashes(entities.labels[entities.distinct.inverse])
    _report_duplicates(groups, "match")
    rows, first_rows = _list_grouped_rows(groups)
    distances = pl.Series(dtype=pl.Float64).extend_constant(None, len(rows))
    if len(rows) and len(data) <= MAX_MEASURED_RECORDS:
        with mute_messages():
            encoded = encode_distinct_rows(data, settings)
        distances = pl.Series(_compute_row_distances(encoded, rows, first_rows))
    findings = {"group": first_rows, "distance": distances, **entities.describe_rows(rows)}
    return build_findings_table(data, rows, findings)


def _link_within_radius(
    data: Dataset, radius: float | None, remove: bool, settings: Settings, has_explicit_recall: bool
) -> object:
    encoded, is_estimated = encode_distinct_rows(data, settings), radius is None
    labels = np.arange(len(encoded.distinct.counts))
    # Under metric="auto", distinct rows count as different even if rounding puts them at distance 0.
    if len(labels) > 1 and (radius != 0 or not settings.learns_metric):
        index = _build_index(encoded, settings, has_explicit_recall)
        radius = _choose_radius(index, encoded) if radius is None else radius
        labels = find_connected_components(index, encoded.items, radius)
    item_indices = encoded.distinct.inverse
    groups = DistinctRows.from_hashes(labels[item_indices])
    _report_duplicates(groups, f"are within {radius:.3g} of" if radius else "equal")
    if remove:
        return data.select_source_rows(np.sort(groups.first_indices))
    rows, first_rows = _list_grouped_rows(groups)
    # Only the radius for measurements comes from a model of chance, which gives a probability.
    has_model = is_estimated and not (encoded.has_natural_language or _is_set_jaccard(encoded.metric))
    link_count = len(labels) - len(groups.counts)
    near_probability = link_count / (link_count + EXPECTED_CHANCE_PAIRS) if has_model else np.nan
    has_copy = encoded.distinct.counts[item_indices[rows]] > 1
    findings: dict[str, np.ndarray | pl.Series] = {
        "group": first_rows,
        "distance": _compute_row_distances(encoded, rows, first_rows),
        "match_probability": pl.Series(np.where(has_copy, 1, near_probability), nan_to_null=True),
    }
    return build_findings_table(data, rows, findings)


def _report_duplicates(groups: DistinctRows, relation: str) -> None:
    row_count = len(groups.inverse)
    log_info(
        f"{row_count - len(groups.counts):,} of {format_count(row_count, 'row')} {relation} an earlier one."
    )


def _list_grouped_rows(groups: DistinctRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are not alone, group by group, and the first row of each one's group."""
    first_rows = groups.first_indices[groups.inverse]
    (rows,) = np.nonzero(groups.counts[groups.inverse] > 1)
    rows = rows[np.argsort(first_rows[rows], kind="stable")]
    return rows, first_rows[rows]


def _find_first_occurrences(data: Dataset, settings: Settings) -> np.ndarray:
    """Return the rows that equal no earlier row in every raw cell. Identifiers count, unless dropped."""
    if isinstance(data, Items) and not settings.columns:
        row_hashes = compute_row_hashes(data.values)
    else:
        cells = data.to_table().cells
        overrides = resolve_overrides(settings.columns, cells.columns)
        dropped_names = {name for name, override in overrides.items() if override.is_ignored}
        if len(dropped_names) == cells.width:
            raise InputError(
                f"columns= ignores every column ({format_list(cells.columns)}), so there is nothing to "
                "compare. Keep at least one."
            )
        row_hashes = compute_row_hashes(
            pl.DataFrame([column for column in cells if column.name not in dropped_names])
        )
    rows = np.sort(DistinctRows.from_hashes(row_hashes).first_indices)
    log_info(
        f"{len(row_hashes) - len(rows):,} of {format_count(len(row_hashes), 'row')} repeat an earlier one "
        "in every cell. To remove near-duplicates too, give a radius; 0 ignores identifiers and spelling."
    )
    return rows


def _build_index(encoded: EncodedRows, settings: Settings, has_explicit_recall: bool) -> Index:
    options = settings.search_options
    if (
        len(encoded.distinct.counts) > MAX_EXACT_SETS
        and not has_explicit_recall
        and _is_set_jaccard(encoded.metric)
    ):
        options["recall"] = MINHASH_RECALL
        options["method"] = "lsh" if settings.method == "auto" else settings.method
        log_info(f"MinHash finds at least {MINHASH_RECALL:.0%} of the near pairs. For all, set recall to 1.")
    return Index(encoded.items, encoded.metric, copy=False, **options)


def _choose_radius(index: Index, encoded: EncodedRows) -> float:
    if encoded.has_natural_language:
        return TEXT_RADIUS
    if _is_set_jaccard(index.metric):
        return estimate_relative_radius(index, encoded.items)
    return max(0.0, estimate_chance_radius(index, encoded.items))


def _is_set_jaccard(metric: Metric) -> bool:
    return isinstance(metric, BagMetric) and metric.bag_distance == "jaccard"


def _compute_row_distances(encoded: EncodedRows, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Return the distance between `rows[i]` and `other_rows[i]`, encoding only the items that occur."""
    first, second = encoded.distinct.inverse[rows], encoded.distinct.inverse[other_rows]
    distances, is_different = np.zeros(len(first)), first != second
    if is_different.any():
        indices, inverse = np.unique([first[is_different], second[is_different]], return_inverse=True)
        collection = create_collection(take_rows(encoded.items, indices), encoded.metric)
        distances[is_different] = collection.compute_paired_distances(
            collection.items, *inverse.reshape(2, -1)
        )
    return distances
