"""Erase from a fitted encoder the labels, terms and cells that only removed rows had.

The remaining rows keep their codes and points, so nothing is fitted or embedded again. Statistics of all
rows, such as scales and coefficients, stay as they are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from nearkin.arrays.rows import count_rows
from nearkin.columns import Column, Schema
from nearkin.data import ItemValues, ingest_table
from nearkin.data.parsing.notation import are_boolean_words, fold_text
from nearkin.distances.ragged import RaggedArray
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import FeatureScaler
from nearkin.learn.encoders.items import ItemEncoder
from nearkin.learn.encoders.pipeline import PipelineEncoder
from nearkin.log import mute_messages
from nearkin.search import Index
lazy from nearkin.columns.features.scorer import LinearScorer
lazy from nearkin.columns.features.terms import TermExtractor, count_terms
lazy from nearkin.columns.structured_parts import PartItems, StructuredPart, StructuredParts
lazy from nearkin.distances.tfidf import TfIdf

ERASED_LABEL = "(removed category {code})"
MIN_CHUNK_ROWS, MAX_CHUNK_ROWS = 1 << 10, 1 << 16

type Rows = pl.DataFrame | ItemValues
type KeyExtractor = Callable[[Rows], np.ndarray]  # returns the keys that occur in some rows


def erase_removed_rows(
    encoder: Encoder, index: Index, removed: Rows | None, remaining: Rows | None
) -> tuple[Encoder, Index]:
    """Return `encoder`, and the `index` of the `remaining` rows, without what only the `removed` rows had.

    The rows are None if they are not stored. The fitted steps of a pipeline are not changed.
    """
    eraser = _Eraser(removed, remaining)
    with mute_messages():  # Invalid cells were reported when they were stored.
        encoder = eraser.erase_fields(encoder)
    return encoder, index.rebuild(metric=encoder.metric) if eraser.has_changed_metric else index


@dataclass
class _Eraser:
    removed: Rows | None
    remaining: Rows | None
    has_changed_metric: bool = False
    _erased_schema: tuple[Schema, Schema] | None = field(default=None, init=False)

    def erase_fields[Owner: (Encoder, FeatureScaler)](self, owner: Owner) -> Owner:
        """Return `owner` itself if nothing changes, so that its cached properties survive."""
        assert is_dataclass(owner)
        changes: dict[str, object] = {}
        for name in (each.name for each in fields(owner)):
            value = erased = getattr(owner, name)
            if isinstance(value, Schema):
                erased = self._erase_schema(value)
            elif isinstance(value, FeatureScaler):
                erased = self.erase_fields(value)
            elif isinstance(owner, PipelineEncoder) and isinstance(value, Encoder):
                erased = _Eraser(None, None).erase_fields(value)  # Its input is not the stored cells.
            elif name == "structured_parts" and value is not None:
                erased = self._erase_parts(value)
            elif isinstance(owner, ItemEncoder) and isinstance(value, TfIdf):
                erased = self._erase_metric_terms(value, lambda rows: rows)
            if erased is not value:
                changes[name] = erased
        return replace(owner, **changes) if changes else owner  # type: ignore[arg-type]

    def _erase_schema(self, schema: Schema) -> Schema:
        """Also drop the notes on cells, which may quote removed ones."""
        if self._erased_schema is None:  # An encoder's parts share its schema.
            columns = tuple(map(self._erase_levels, schema.columns))
            is_changed = schema.cell_notes or columns != schema.columns
            erased = Schema(columns, schema.has_names, schema.ignored_column_notes)
            self._erased_schema = schema, erased if is_changed else schema
        original, erased = self._erased_schema
        return schema if erased is original else erased

    def _erase_levels(self, column: Column) -> Column:
        """Rename each level that has lost its last row. The other spelling of a flag depends on its label."""
        if not column.traits.is_nominal or are_boolean_words(list(map(fold_text, column.levels[:20]))):
            return column

        def extract_codes(rows: Rows) -> np.ndarray:
            cells = cast("pl.DataFrame", rows)[column.name]
            return np.nan_to_num(column.encode_cells(cells, warn=False), nan=-1).astype(np.int64)

        if not len(codes := self._find_lost_keys(np.arange(len(column.levels)), extract_codes)):
            return column
        levels = list(column.levels)
        for code in codes.tolist():
            levels[code] = ERASED_LABEL.format(code=code)
        return replace(column, levels=tuple(levels))

    def _erase_parts(self, parts: StructuredParts) -> StructuredParts:
        schema = self._erase_schema(parts.schema)
        erased_parts = tuple(self._erase_part(parts, part) for part in parts.parts)
        scorers = tuple(scorer and self._erase_scorer_terms(parts, scorer) for scorer in parts.scorers)
        return replace(parts, schema=schema, parts=erased_parts, scorers=scorers)

    def _erase_part(self, parts: StructuredParts, part: StructuredPart) -> StructuredPart:
        """The placeholder of a missing value is a copy of the fit's first item."""
        metric, kind = part.metric, parts.schema[part.columns[0]].structured_kind
        if isinstance(metric, TfIdf):
            metric = self._erase_metric_terms(
                metric,
                lambda rows: kind.extract_items(_normalize_part(parts, part, rows), **part.item_options),
            )
        return replace(part, metric=metric, placeholder=_blank_item(part.placeholder))

    def _erase_metric_terms(self, metric: TfIdf, extract_texts: Callable[[Rows], object]) -> TfIdf:
        if metric.term_keys is None or metric.idf_weights is None:
            return metric
        keep_mask = self._mark_kept_terms(
            metric.term_keys, lambda rows: metric.extract_bags(extract_texts(rows), "stored rows").values
        )
        if keep_mask.all():
            return metric
        self.has_changed_metric = True
        return replace(
            metric, term_keys=metric.term_keys[keep_mask], idf_weights=metric.idf_weights[keep_mask]
        )

    def _erase_scorer_terms(self, parts: StructuredParts, scorer: LinearScorer) -> LinearScorer:
        if not isinstance(extractor := scorer.extractor, TermExtractor):
            return scorer
        part = parts.parts[scorer.part_index]
        kind = parts.schema[part.columns[0]].structured_kind
        count = partial(count_terms, kind, term_options=extractor.term_options)

        def extract_keys(rows: Rows) -> np.ndarray:
            values = _normalize_part(parts, part, rows)
            return count(values).values if len(values) else np.empty(0, np.int64)

        if (keep_mask := self._mark_kept_terms(extractor.term_keys, extract_keys)).all():
            return scorer
        idf_weights = None if extractor.idf_weights is None else extractor.idf_weights[keep_mask]
        return replace(
            scorer,
            extractor=replace(extractor, term_keys=extractor.term_keys[keep_mask], idf_weights=idf_weights),
            coefficients=scorer.coefficients[keep_mask[1:]],
        )

    def _mark_kept_terms(self, term_keys: np.ndarray, extract_keys: KeyExtractor) -> np.ndarray:
        """Entry 0 stands for all unseen terms. A key is a hash, but that of a short term is invertible."""
        return ~np.isin(term_keys, self._find_lost_keys(term_keys[1:], extract_keys))

    def _find_lost_keys(self, known_keys: np.ndarray, extract_keys: KeyExtractor) -> np.ndarray:
        """Return those of `known_keys` that occur in a removed row, and in no remaining one."""
        if self.removed is None or self.remaining is None:
            return known_keys[:0]
        removed_keys = [np.unique(extract_keys(chunk)) for chunk in _iter_chunks(self.removed)]
        lost_keys = np.intersect1d(known_keys, np.concatenate([known_keys[:0], *removed_keys]))
        for chunk in _iter_chunks(self.remaining):
            if not len(lost_keys):
                break
            keys = extract_keys(chunk)
            positions = np.searchsorted(lost_keys, keys).clip(max=len(lost_keys) - 1)
            lost_keys = np.delete(lost_keys, positions[lost_keys[positions] == keys])
        return lost_keys


def _iter_chunks(rows: Rows) -> Iterator[Rows]:
    """Yield growing chunks from the end, where replacing rows are. Most keys occur in the first chunk."""
    stop, size = count_rows(rows), MIN_CHUNK_ROWS
    while stop > 0:
        yield rows[max(0, stop - size) : stop]
        stop, size = stop - size, min(2 * size, MAX_CHUNK_ROWS)


def _normalize_part(parts: StructuredParts, part: StructuredPart, rows: Rows) -> pl.Series:
    """Return the non-null normalized values of one part of `rows`."""
    table = ingest_table(rows)
    (values,) = replace(parts, parts=(part,)).normalize_rows(parts.schema.align_table(table), table)
    return values.drop_nulls()


def _blank_item(item: PartItems) -> PartItems:
    """Return one encoded item of zeros. The keys of a bag must differ, so it has only one."""
    if not isinstance(item, RaggedArray):
        return np.zeros_like(item)
    if item.weights is None:
        return replace(item, values=np.zeros_like(item.values))
    return RaggedArray(np.arange(2), np.zeros(1, item.values.dtype), np.ones(1, item.weights.dtype))
