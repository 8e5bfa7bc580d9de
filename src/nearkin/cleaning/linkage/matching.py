"""`match_records`: find each row of one list in another."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.runs import enumerate_runs
from nearkin.cleaning.linkage.alignment import align_columns
from nearkin.cleaning.linkage.columns import ListColumn, read_list_columns
from nearkin.cleaning.linkage.fields import StructuredField
from nearkin.cleaning.linkage.pair_table import build_pair_table, find_uncertain_pairs
from nearkin.cleaning.linkage.records import Records
from nearkin.cleaning.linkage.scoring import CandidatePairs
from nearkin.cleaning.linkage.two_lists import estimate_match_probabilities
from nearkin.columns import ColumnOverrides
from nearkin.columns.embedding_columns import EmbeddingColumns
from nearkin.data import InputLike, Table, ingest_input, match_columns
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.learn.settings import Settings
from nearkin.log import log_info, log_warning
from nearkin.progress import track_calls

MIN_CONTESTED_PROBABILITY = 0.9


@track_calls("Matching records")
def match_records(
    left: InputLike,
    right: InputLike,
    *,
    column_mapping: Mapping[str, str] | None = None,
    many_to_one: bool = False,
    review: bool = False,
    columns: ColumnOverrides | None = None,
    embedding_columns: EmbeddingColumns | None = None,
    n_jobs: int | None = None,
) -> pl.DataFrame:
    """Find the row of `right` that denotes the same entity as each row of `left`.

    It needs no labels: the weight of each column and the threshold are learned from the two lists.

    Parameters
    ----------
    left, right : table or list of str
        The lists. Their columns are paired by name, or else by content.
    column_mapping : mapping, optional
        For some columns of `left`, the corresponding column of `right`.
    many_to_one : bool, default=False
        Whether several rows of `left` may match the same row of `right`.
    review : bool, default=False
        Whether to return the uncertain pairs instead, matched or not, the most probable first.
    columns, embedding_columns : optional
        As in `Classifier`. A name applies to each list that has it.
    n_jobs : int, optional
        The number of threads. The default is all cores.

    Returns
    -------
    polars.DataFrame
        A row for each row of `left`: `left_row`, `right_row`, `match_probability`, `similarity.<column>` from
        0 to 1, `left.<column>` and `right.<column>`. A row with no match has nulls for the other side.

    Examples
    --------
    >>> import nearkin as nk
    >>> left = {"name": ["Ann Whitford", "Raj Patel"], "street": ["12 Elm Road", "7 Mill Lane"]}
    >>> right = {"name": ["Olga Reyes", "Anne Whitford"], "street": ["90 Bay Street", "12 Elm Rd"]}
    >>> nk.match_records(left, right)["right_row"].to_list()
    [1, None]
    """
    settings = Settings(columns=columns, embedding_columns=embedding_columns, n_jobs=n_jobs)
    tables = ingest_input(left).to_table(), ingest_input(right).to_table()
    left_columns, right_columns = _read_lists(tables, settings, column_mapping)
    left_count, right_count = map(len, tables)
    column_pairs = align_columns(left_columns, right_columns, column_mapping)
    records = Records.from_columns(column_pairs, left_count, right_count, settings.thread_count)
    if not (records.text_fields or any(isinstance(f, StructuredField) for f in records.paired_fields)):
        raise InputError(
            "The lists have no names, codes or other text to match by. To find the nearest row by its "
            "measurements, use `neighbors`."
        )
    sides = _merge_equal_records(records)
    rows = np.concatenate([sides[0].first_indices, left_count + sides[1].first_indices])
    pairs, distinct_left_count = CandidatePairs.from_records(records, rows, many_to_one), len(sides[0].counts)
    probabilities = estimate_match_probabilities(
        pairs, records.paired_fields, distinct_left_count, len(sides[1].counts), many_to_one
    )
    (matched,), uncertain = np.nonzero(probabilities > 0.5), find_uncertain_pairs(probabilities)
    if review:
        left_rows, right_rows = rows[pairs.first[uncertain]], rows[pairs.second[uncertain]] - left_count
        return build_pair_table(records, pairs, probabilities, uncertain, tables, left_rows, right_rows)

    pair_indices = np.full(distinct_left_count, -1)
    matched = matched[np.argsort(probabilities[matched])]
    pair_indices[pairs.first[matched]] = matched
    pair_indices = pair_indices[sides[0].inverse]
    right_indices = np.append(pairs.second - distinct_left_count, -1)[pair_indices]
    right_rows = _assign_copies(right_indices, sides[1], many_to_one)
    pair_indices[right_rows < 0] = -1
    # Rivals for one right row share its probability, so that none of them may reach a half.
    is_contested = (
        np.bincount(pairs.second, probabilities * (probabilities <= 0.5)) > MIN_CONTESTED_PROBABILITY
    )
    if not many_to_one and (count := is_contested.sum() + len(set(right_indices[right_rows < 0]) - {-1})):
        log_warning(
            f"Several left rows fit each of {format_count(int(count), 'right row')}. To match them all, "
            "use --many-to-one (in Python, many_to_one=True)."
        )
    log_info(
        f"Matched {(right_rows >= 0).sum():,} of {format_count(left_count, 'row')}. --review (in Python, "
        f"review=True) lists {format_count(len(uncertain), 'uncertain pair')}."
    )
    left_rows = np.arange(left_count)
    return build_pair_table(records, pairs, probabilities, pair_indices, tables, left_rows, right_rows)


def _read_lists(
    tables: tuple[Table, Table], settings: Settings, column_mapping: Mapping[str, str] | None
) -> list[list[ListColumn]]:
    overrides = {str(name): kind for name, kind in settings.column_overrides.items()}
    mapping = column_mapping if isinstance(column_mapping, Mapping) else {}
    mapped_overrides = {str(mapping[name]): kind for name, kind in overrides.items() if name in mapping}
    lists, unknown_names = [], set(overrides)
    for side, table, kinds in zip(
        ("left", "right"), tables, (overrides, mapped_overrides | overrides), strict=True
    ):
        if not len(table):
            raise InputError(f"`{side}` has no rows. Add some.")
        names = match_columns(table.column_names, kinds)
        unknown_names -= names.keys()
        lists.append(
            read_list_columns(table, {names[name]: kinds[name] for name in names}, settings.thread_count)
        )
        if not lists[-1]:
            raise InputError(f"`{side}` has no column to compare, among {format_list(table.column_names)}.")
    if unknown_names:
        raise InputError(f"Neither list has the column {format_list(sorted(unknown_names), 'or')}.")
    return lists


def _merge_equal_records(records: Records) -> list[DistinctRows]:
    """Return the distinct rows of each list. If the shared columns identify a row, only they count."""
    is_identified = sum(field.is_identifying for field in records.paired_fields) >= 2
    keys, sides = records.hash_fields(records.paired_fields) if is_identified else records.row_hashes, []
    for side in (slice(records.left_count), slice(records.left_count, None)):
        order = np.argsort(records.row_hashes[side], kind="stable")  # Content chooses each representative.
        distinct = DistinctRows.from_hashes(keys[side][order])
        sides.append(
            DistinctRows(order[distinct.first_indices], distinct.inverse[np.argsort(order)], distinct.counts)
        )
    return sides


def _assign_copies(right_indices: np.ndarray, right: DistinctRows, many_to_one: bool) -> np.ndarray:
    """Turn each left row's distinct right row into a row. Equal rows pair up in order, while any are left."""
    right_rows, (matched,) = np.full(len(right_indices), -1), np.nonzero(right_indices >= 0)
    matched = matched[np.argsort(right_indices[matched], kind="stable")]
    indices = right_indices[matched]
    ranks = 0 if many_to_one else enumerate_runs(np.bincount(indices))
    has_copy, starts = ranks < right.counts[indices], np.cumsum(right.counts) - right.counts
    right_rows[matched[has_copy]] = np.argsort(right.inverse, kind="stable")[
        (starts[indices] + ranks)[has_copy]
    ]
    return right_rows
