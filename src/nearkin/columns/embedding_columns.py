"""The `embedding_columns=` option: which columns a pretrained model measures, and which model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from nearkin.columns.kinds.embedding import EmbeddingOverride
from nearkin.columns.overrides import ColumnOverrides, KindOverride
from nearkin.errors import InputError
lazy from nearkin.data.pretrained.model import CachedFunction, EncodeCells

type EmbeddingSource = str | os.PathLike[str] | EncodeCells | None
type EmbeddingColumns = str | Sequence[str] | Mapping[Any, EmbeddingSource]  # Mapping's key is invariant.


def normalize_embedding_columns(option: EmbeddingColumns | None) -> EmbeddingColumns | None:
    """Validate `option`, make its paths strings, and give each function a cache that the folds share."""
    if isinstance(option, Mapping):
        return {name: _normalize_source(name, source) for name, source in option.items()}
    if option is None or isinstance(option, str):
        return option
    if not isinstance(option, list | tuple):
        raise InputError(
            f"embedding_columns must be a list of column names, or map names to models, but is {option!r}."
        )
    return option


def merge_embedding_overrides(
    columns: ColumnOverrides | None, option: EmbeddingColumns | None
) -> dict[Any, KindOverride]:
    """Return the value of `columns=` that also has the columns of `option`."""
    overrides = dict(columns or {})
    if not isinstance(option, Mapping):
        option = dict.fromkeys([option] if isinstance(option, str) else option or ())
    for name, source in option.items():
        override = EmbeddingOverride(_normalize_source(name, source))
        if overrides.setdefault(name, override) != override:
            raise InputError(
                f"Column {name!r} is in embedding_columns, so it cannot also be {overrides[name]!r}. "
                "Remove one of the two options."
            )
    return overrides


def _normalize_source(name: object, source: EmbeddingSource) -> str | CachedFunction | None:
    if source is None or isinstance(source, str | CachedFunction):
        return source
    if isinstance(source, os.PathLike):
        return os.path.abspath(source)
    if callable(source):
        return CachedFunction(source)
    raise InputError(
        f"embedding_columns[{name!r}] must be a hub name, a directory or a function, but is {source!r}."
    )
