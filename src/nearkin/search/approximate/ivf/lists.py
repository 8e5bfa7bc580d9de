"""The inverted lists: which rows each one holds, and their codes."""

from typing import NamedTuple

import numpy as np

from nearkin.search.approximate.protocols import require_valid_state
from nearkin.search.exact.dense.int8.panels import pack_panels
from nearkin.search.exact.dense.int8.quantizers import Quantizer
from nearkin.search.exact.dense.space import VectorSpace

NO_LIST = -1  # the list id of a row that cannot be quantized


class ListAssignment(NamedTuple):
    """The rows of each list. Unlike their codes, this does not depend on the CPU."""

    rows: np.ndarray  # grouped by list
    list_sizes: np.ndarray
    unlisted_rows: np.ndarray  # measured exactly for every query
    next_duplicate: np.ndarray

    @classmethod
    def from_list_ids(
        cls, rows: np.ndarray, list_ids: np.ndarray, list_count: int, next_duplicate: np.ndarray
    ) -> "ListAssignment":
        is_listed = list_ids != NO_LIST
        order = np.argsort(list_ids[is_listed].astype(np.uint16), kind="stable")
        list_sizes = np.bincount(list_ids[is_listed], minlength=list_count)
        return cls(rows[is_listed][order], list_sizes, rows[~is_listed], next_duplicate)

    def check_bounds(self, row_count: int, list_count: int) -> None:
        """Reject an assignment from a file that would make a kernel read out of bounds or loop forever."""
        rows, sizes, duplicates = (
            np.concatenate([self.rows, self.unlisted_rows]),
            self.list_sizes,
            self.next_duplicate,
        )
        require_valid_state(
            all(array.dtype == np.int64 and array.ndim == 1 for array in self)
            and 0 <= rows.min() <= rows.max() < (len(duplicates) or row_count) <= row_count
            and len(sizes) == list_count
            and 0 <= sizes.min() <= sizes.max() <= sizes.sum() == len(self.rows)
            and (
                (duplicates == -1)
                | (duplicates > np.arange(len(duplicates))) & (duplicates < len(duplicates))
            ).all()
        )


class PackedLists(NamedTuple):
    """List j has `list_sizes[j]` rows, in the panels `panel_offsets[j]:panel_offsets[j + 1]`.

    Shortlists and graphs know a row by its *node*. That is its index in `ListAssignment.rows`, so that near
    rows are near in memory. Where estimates often tie it is the row itself, which breaks ties as exact search
    does.
    """

    nodes: np.ndarray  # [panel, lane], negative for padding
    node_rows: np.ndarray
    codes: np.ndarray
    stats: np.ndarray
    panel_offsets: np.ndarray
    list_sizes: np.ndarray
    list_starts: np.ndarray  # into `ListAssignment.rows`


def pack_lists(
    space: VectorSpace,
    quantizer: Quantizer,
    assignment: ListAssignment,
    has_tied_estimates: bool,
    saved_panels: tuple[np.ndarray, np.ndarray] | None = None,
) -> PackedLists:
    """Quantize the lists, each padded to whole panels. Reuse saved (codes, stats) that suit this CPU."""
    lane_count, sizes = quantizer.tile.row_count, assignment.list_sizes
    panel_offsets = np.concatenate([[0], np.cumsum(-(-sizes // lane_count))])
    list_starts, indices = np.concatenate([[0], np.cumsum(sizes)]), np.arange(len(assignment.rows))
    slots = indices + np.repeat((panel_offsets * lane_count - list_starts)[:-1], sizes)
    rows, nodes = (
        np.full(panel_offsets[-1] * lane_count, -1),
        np.full((panel_offsets[-1], lane_count), -1, np.int32),
    )
    rows[slots] = assignment.rows
    nodes.put(slots, assignment.rows if has_tied_estimates else indices)
    node_rows = np.arange(rows.max() + 1) if has_tied_estimates else assignment.rows

    def quantize_rows(padded_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_padding = padded_rows < 0
        panels = pack_panels(space, quantizer, np.where(is_padding, assignment.rows[0], padded_rows))
        panels.stats[:, 0][is_padding.reshape(-1, lane_count)] = np.nan  # A NaN estimate never passes.
        return panels.codes, panels.stats

    if saved_panels is None or not all(
        saved.shape == (panel_offsets[-1], *expected.shape[1:]) and saved[:1].tobytes() == expected.tobytes()
        for saved, expected in zip(saved_panels, quantize_rows(rows[:lane_count]), strict=True)
    ):
        saved_panels = quantize_rows(rows)
    return PackedLists(nodes, node_rows, *saved_panels, panel_offsets, sizes.astype(np.int32), list_starts)
