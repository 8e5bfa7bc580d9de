"""Classification of a column of lists as sets, sequences, series or vectors, shared by those four kinds."""

from enum import Enum, auto
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from nearkin.columns.evidence import MAX_FEW_CATEGORIES, ColumnEvidence, compute_mean
from nearkin.data.name_hints import ends_with_keyword
from nearkin.data.parsing.lists import (
    BRACKETED_LIST,
    detect_separator,
    flatten_lists,
    get_leaf_dtype,
    parse_lists,
    parse_number_lists,
)
from nearkin.errors import InputError

_MIN_SERIES_AUTOCORRELATION = 0.5  # At lag 1.
_EIGHT_OR_MORE_NUMBERS = r"^(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?:\s*[,;|]\s*|\s+|$)){8,}$"


class ListType(Enum):
    SET = auto()
    SEQUENCE = auto()
    SERIES = auto()
    VECTOR = auto()


class _Classification(NamedTuple):
    list_type: ListType
    reason: str


# Four kinds ask about each column. An entry lives as long as its evidence.
_classifications: WeakKeyDictionary[ColumnEvidence, _Classification | None] = WeakKeyDictionary()


def detect_list_type(column: ColumnEvidence, list_type: ListType) -> str | None:
    """Return the reason why `column` holds lists of `list_type`, or None if it does not."""
    if column.dtype not in ("text", "other"):
        return None
    if column not in _classifications:
        _classifications[column] = _classify_column(column)
    classification = _classifications[column]
    return classification.reason if classification and classification.list_type is list_type else None


def _classify_column(column: ColumnEvidence) -> _Classification | None:
    if column.dtype == "other":
        sample = column.distinct_sample
    else:
        is_bracketed = column.is_free_text and column.min_value[:1] == "[" == column.max_value[:1]
        if not (column.is_varied_text or is_bracketed):
            return None
        if (parsed_sample := _try_parse_lists(column.distinct_sample.alias(""))) is None:
            return (
                _Classification(ListType.SET, "a few recurring tags per cell") if _has_tags(column) else None
            )
        sample = parsed_sample
    leaf_dtype, depth = get_leaf_dtype(sample.dtype)
    if depth > 1 and leaf_dtype.is_numeric():
        return _Classification(ListType.SERIES, "lists of steps, each with several numbers")
    if depth != 1 or leaf_dtype.is_nested() or leaf_dtype in (pl.Null, pl.Object):
        return None
    lists = parse_lists(sample.alias(""), ",")
    if column.dtype == "text" and (lists.list.len() < 2).all():
        return None
    return _classify_flat_lists(column, lists)


def _try_parse_lists(sample: pl.Series) -> pl.Series | None:
    if not (sample.str.contains(BRACKETED_LIST).all() or sample.str.contains(_EIGHT_OR_MORE_NUMBERS).all()):
        return None
    try:
        return parse_number_lists(sample, detect_separator(sample))
    except InputError:  # Without quotes or commas, brackets may enclose a remark or a range, as in [10-20].
        return parse_lists(sample, ",") if sample.str.contains("""^.['"]|,""").any() else None


def _classify_flat_lists(column: ColumnEvidence, lists: pl.Series) -> _Classification | None:
    lengths, elements = lists.list.len(), flatten_lists(lists).drop_nulls()
    is_ragged = lengths.filter(lengths > 0).n_unique() > 1
    has_repeats = compute_mean(lists.list.n_unique() < lengths) > 0.1
    name = column.name
    suggests_order = ends_with_keyword(name, "sequence seq event call syscall step path trace history token")
    suggests_set = ends_with_keyword(name, "basket set tag")
    if elements.dtype.is_numeric() or elements.dtype == pl.Boolean:
        if column.dtype == "text" and not column.is_varied_text and (lengths == 2).all():
            return None  # The bounds of a few bins.
        if ends_with_keyword(name, "embedding vector emb vec") and not is_ragged:
            return _Classification(ListType.VECTOR, "lists of numbers of one length, and its name says so")
        if ends_with_keyword(name, "series signal curve"):
            return _Classification(ListType.SERIES, "lists of numbers, and its name says so")
        numbers = elements.cast(pl.Float64).to_numpy()
        are_integers = bool((numbers == np.floor(numbers)).all())
        suggests_codes = suggests_order or suggests_set or ends_with_keyword(name, "item id")
        are_codes = are_integers and (suggests_codes or (is_ragged and not has_repeats))
        if not are_codes:
            if _is_autocorrelated(lists):
                return _Classification(ListType.SERIES, "lists of numbers, each close to the previous one")
            if not is_ragged:
                return _Classification(ListType.VECTOR, "lists of numbers of one length")
            if not are_integers:
                return _Classification(ListType.SERIES, "lists of numbers of different lengths")
    if suggests_order:
        return _Classification(ListType.SEQUENCE, "lists whose name says that their order matters")
    if has_repeats and not suggests_set:
        return _Classification(ListType.SEQUENCE, "lists with repeated elements")
    return _Classification(ListType.SET, "lists whose elements rarely repeat")


def _is_autocorrelated(lists: pl.Series) -> bool:
    """Return whether the lists' mean lag-1 autocorrelation exceeds `_MIN_SERIES_AUTOCORRELATION`."""
    autocorrelations = []
    for cell in lists.head(100).cast(pl.List(pl.Float64)):
        steps = cell.to_numpy()
        steps = steps[np.isfinite(steps)]
        if len(steps) > 3 and (max_magnitude := np.abs(steps).max()) > 0:
            steps = steps / max_magnitude  # So that the squares cannot overflow.
            steps = steps - steps.mean()
            if sum_of_squares := steps @ steps:
                autocorrelations.append(steps[1:] @ steps[:-1] / sum_of_squares)
    return bool(autocorrelations and np.mean(autocorrelations) > _MIN_SERIES_AUTOCORRELATION)


def _has_tags(column: ColumnEvidence) -> bool:
    """Detect cells such as `Action|Comedy`: a varying number of short elements from a small vocabulary."""
    sample = column.distinct_sample.alias("")
    separator = detect_separator(sample)
    if separator == " ":
        return False
    lists = parse_lists(sample, separator)
    lengths, elements = lists.list.len(), flatten_lists(lists)
    are_short = compute_mean(elements.str.count_matches(" ", literal=True)) < 2
    if ends_with_keyword(column.name, "basket tag genre keyword item ingredient skill"):
        return are_short and lengths.n_unique() > 1
    lengths_vary = compute_mean(lengths > 1) > 0.3 and lengths.n_unique() > 2
    elements_recur = 4 * elements.n_unique() < len(elements)
    return column.distinct_count > 2 * MAX_FEW_CATEGORIES and lengths_vary and are_short and elements_recur
