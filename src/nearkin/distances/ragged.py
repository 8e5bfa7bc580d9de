"""Items of unequal length in one flat array: strings, series, and the entries of sparse rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from nearkin.distances.base import Metric
from nearkin.errors import InputError, RowError

CHUNK_VALUE_COUNT = 1 << 16  # encoded at once, so that the temporary arrays stay in the CPU cache


@dataclass(frozen=True, eq=False)
class RaggedArray:
    """A sequence of arrays, in the layout of a CSR matrix.

    Attributes
    ----------
    offsets : ndarray of int64
        Item `i` is `values[offsets[i]:offsets[i + 1]]`.
    values : ndarray
        All items' elements. Those of a bag are its keys, in ascending order.
    weights : ndarray or None
        For bags, the weight of each key.
    """

    offsets: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None = None

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Split `values` and `weights` into consecutive items of these lengths."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, values, weights)

    @classmethod
    def concatenate(cls, arrays: Sequence[Self]) -> Self:
        """Return the items of all `arrays`, in order."""
        if len(arrays) == 1:
            return arrays[0]
        weights = [array.weights for array in arrays if array.weights is not None]
        return cls.from_lengths(
            np.concatenate([array.lengths for array in arrays]),
            np.concatenate([array.values for array in arrays]),
            np.concatenate(weights) if weights else None,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __getitem__(self, rows: slice | np.ndarray) -> "RaggedArray":
        selection: slice | np.ndarray
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            offsets, selection = offsets - offsets[0], slice(offsets[0], offsets[-1])
        else:
            starts = self.offsets[:-1][rows]
            lengths = self.offsets[1:][rows] - starts
            offsets = np.concatenate([[0], np.cumsum(lengths)])
            selection = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return self._take_values(offsets, selection)

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def mean_length(self) -> float:
        return len(self.values) / max(1, len(self))

    @property
    def item_indices(self) -> np.ndarray:
        """For each value, the index of the item that it belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def filter_values(self, keep_mask: np.ndarray) -> "RaggedArray":
        """Return the same items, with only the values where `keep_mask` is True."""
        indices = np.flatnonzero(keep_mask)
        return self._take_values(np.searchsorted(indices, self.offsets), indices)

    def _take_values(self, offsets: np.ndarray, selection: slice | np.ndarray) -> "RaggedArray":
        weights = None if self.weights is None else self.weights[selection]
        return RaggedArray(offsets, self.values[selection], weights)


@dataclass(frozen=True)
class RaggedMetric(Metric[RaggedArray]):
    """A metric on items of any length. `compute_distances` takes two arrays with equally many items."""

    def stack_pair(self, a: object, b: object) -> object:
        return [a, b]


def to_item_list(items: object, role: str, item_noun: str) -> list:
    """Return the items of a list, an array or a column as a list. `item_noun` is plural, such as "graphs"."""
    if hasattr(items, "columns"):
        raise InputError(f"The {role} are a table. Pass the one column that holds the {item_noun}.")
    is_single_item = isinstance(items, str | bytes | Set | Mapping) or hasattr(items, "is_multigraph")
    is_collection = isinstance(items, Sized) and np.iterable(items) and not hasattr(items, "tocsr")
    if is_single_item or not is_collection:
        raise InputError(
            f"The {role} must be a list of {item_noun}, not one {type(items).__name__}. "
            "Write one item as [item]."
        )
    if isinstance(items, list):
        return items
    convert = getattr(items, "to_list", None) or getattr(items, "tolist", None)
    return convert() if convert else list(items)  # type: ignore[call-overload]


def check_item_types(items: list, allowed_types: type | tuple[type, ...], role: str, expected: str) -> None:
    """Raise `RowError` for the first item that is not of `allowed_types`, which `expected` describes."""
    if not all(issubclass(item_type, allowed_types) for item_type in set(map(type, items))):
        row = next(row for row, item in enumerate(items) if not isinstance(item, allowed_types))
        raise RowError(row, f" of the {role} is {items[row]!r:.40}, not {expected}. Replace or drop it.")


def get_lengths(items: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _map_serially(encode_chunk: Callable[[int], RaggedArray], chunk_count: int) -> Iterable[RaggedArray]:
    return map(encode_chunk, range(chunk_count))


# Calls `encode_chunk(i)` for each chunk index. A search sets it, to supply its threads and progress display.
CHUNK_MAPPER: ContextVar[Callable[[Callable[[int], RaggedArray], int], Iterable[RaggedArray]]] = ContextVar(
    "chunk_mapper", default=_map_serially
)


class _Sliceable(Sized, Protocol):
    def __getitem__(self, rows: slice, /) -> Self: ...


def encode_in_chunks[Items: _Sliceable](
    encode: Callable[[Items], RaggedArray], items: Items, lengths: np.ndarray
) -> RaggedArray:
    """Return `encode(items)`, computed on chunks of about `CHUNK_VALUE_COUNT` values."""
    splits = np.flatnonzero(np.diff(np.cumsum(lengths) // CHUNK_VALUE_COUNT)) + 1
    chunks = [slice(start, stop) for start, stop in pairwise([0, *splits.tolist(), len(items)])]
    encoded_chunks = CHUNK_MAPPER.get()(lambda index: encode(items[chunks[index]]), len(chunks))
    return RaggedArray.concatenate(list(encoded_chunks))
