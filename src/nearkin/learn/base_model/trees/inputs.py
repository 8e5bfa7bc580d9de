"""The numbers that the trees split on."""

from typing import NamedTuple, Protocol

import numpy as np

from nearkin.learn.base_model.cycles import CycleArrays
from nearkin.learn.base_model.trees.categories import MISSING_VALUE, CategoryStatistics


class InputBuilder(Protocol):
    """What fitted trees need of `TreeInputs`."""

    def list_source_columns(self) -> np.ndarray: ...

    def build_matrix(self, numbers: np.ndarray) -> np.ndarray: ...


class TreeInputs(NamedTuple):
    """Some features as they are, then the phases of `cycles`, and then the `statistics` of categories."""

    raw_columns: np.ndarray
    cycles: CycleArrays
    statistics: CategoryStatistics

    def list_source_columns(self) -> np.ndarray:
        """Return the two columns of each input, which differ only for a pair of categories."""
        single_columns = np.concatenate([self.raw_columns, self.cycles.columns])
        key_columns = self.statistics.key_columns.repeat(self.statistics.table.shape[1], axis=0)
        return np.vstack([single_columns[:, None].repeat(2, axis=1), key_columns])

    def build_matrix(self, numbers: np.ndarray, statistics: np.ndarray | None = None) -> np.ndarray:
        """Return float32 inputs x rows, with missing values lowest. Training rows bring `statistics`."""
        blocks = [numbers.take(self.raw_columns, axis=1).T]
        if len(self.cycles.columns):
            blocks.append(self.cycles.compute_phases(numbers).T)
        if len(self.statistics.key_columns):
            blocks.append((self.statistics.look_up_rows(numbers) if statistics is None else statistics).T)
        return np.fmax(np.concatenate(blocks), MISSING_VALUE, order="C")
