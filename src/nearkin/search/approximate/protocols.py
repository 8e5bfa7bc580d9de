"""What `ApproximateCollection` needs from an approximate method."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from nearkin.errors import InputError
from nearkin.search.core.collection import Collection
from nearkin.search.core.driver import Searcher, Shortcut
from nearkin.search.core.request import ItemSequence, SearchRequest

MIN_INDEXED_ROWS = 128  # A smaller collection is searched exactly, whatever the method.


class ApproximateSearcher[Encoded: ItemSequence](Searcher[Encoded]):
    """Returns true distances, but may miss neighbors. Unfilled slots hold placeholder rows."""

    @abstractmethod
    def get_relative_cost(self, request: SearchRequest[Encoded], k: int) -> float:
        """Return the work of the finished top-k search, as a fraction of what exact search would have done.

        It is computed from operation counts, not from a clock, so that calibration is reproducible.
        """


class ApproximateIndex[Encoded: ItemSequence](Protocol):
    """A search structure over some rows of a collection."""

    method_name: str  # reported as `Index.method_`

    @property
    def search_budgets(self) -> Sequence[float]:
        """The budgets among which calibration chooses: positive and ascending."""

    def create_searcher(self, items: Encoded, search_budget: float) -> ApproximateSearcher[Encoded]:
        """Return a searcher for one top-k search. `items` are the collection's, which move as they grow."""

    def create_shortcut(
        self, items: Encoded, request: SearchRequest[Encoded], k: int, search_budget: float
    ) -> Shortcut | None:
        """Return a shortcut for the single-query search that has just ended, if there is one."""

    def create_radius_searcher(self, radii: np.ndarray, recall: float) -> Searcher[Encoded] | None:
        """Return a searcher that reaches `recall` within `radii` without calibration, if there is one."""

    def concatenate_queries(self, batches: Sequence[Encoded]) -> Encoded:
        """Return the queries of all `batches`, in order."""

    def get_state(self) -> object:
        """Return the state that `IndexBuilder.restore_index` takes, with named fields."""


class IndexBuilder[Encoded: ItemSequence](Protocol):
    """Builds an approximate index. It must not import Numba before one of its methods is called."""

    min_row_count: float  # A collection with fewer live rows is searched exactly.

    def hash_rows(self, items: Encoded, rows: np.ndarray) -> np.ndarray:
        """Return one hash per row, equal for equal items."""

    def build_index(
        self, exact: Collection[Encoded], rows: np.ndarray, held_out_mask: np.ndarray
    ) -> ApproximateIndex[Encoded] | None:
        """Index `rows` without training on the held-out ones. Return None if exact search is as good."""

    def restore_index(
        self, items: Encoded, rows: np.ndarray, state: object
    ) -> ApproximateIndex[Encoded] | None:
        """Validate a saved `state`, and return the index of `rows` that it describes."""


def require_valid_state(is_valid: bool | np.bool, part: str = "approximate index") -> None:
    """Reject a saved structure that fails a check. Kernels do not check array bounds."""
    if not is_valid:
        raise InputError(f"The saved {part} is damaged. Build the index again.")
