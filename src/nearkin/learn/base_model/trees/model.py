"""Boosted trees as a `ModelPart`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.parts import FeatureRows
from nearkin.learn.base_model.trees.forest import Forest
from nearkin.learn.base_model.trees.inputs import InputBuilder


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """`scores = scale * forest(inputs) + offset`."""

    link: Link
    inputs: InputBuilder
    forest: Forest
    scale: float
    offset: float

    @cached_property
    def columns(self) -> np.ndarray:
        return np.unique(self.inputs.list_source_columns())

    def compute_scores(self, features: FeatureRows) -> np.ndarray:
        return self.scale * self.forest.compute_sums(self.inputs.build_matrix(features.numbers)) + self.offset

    def compute_contributions(self, features: FeatureRows) -> np.ndarray:
        """Return rows x `columns` x scores, which sum to the scores minus those of the mean training row."""
        by_input = (
            self.scale / 2 * self.forest.compute_contributions(self.inputs.build_matrix(features.numbers))
        )
        order, starts = self._halves_by_column
        return np.add.reduceat(by_input.take(order, axis=1), starts, axis=1)

    @cached_property
    def _halves_by_column(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs, each twice, sorted by their two source columns; and the start of each of `columns`."""
        sources = self.inputs.list_source_columns().ravel()
        order = np.argsort(sources, kind="stable")
        return order // 2, sources[order].searchsorted(self.columns)

    def compute_score_changes(self, first: FeatureRows, second: FeatureRows) -> np.ndarray:
        """A column in which the rows are equal changes nothing, even if their paths credit it unequally."""
        columns = self.columns
        changes = np.empty((len(first), len(columns)))
        for block in split_into_blocks(len(first), len(columns) * self.forest.output_count):
            differences = self.compute_contributions(first[block]) - self.compute_contributions(second[block])
            changes[block] = np.hypot.reduce(differences, axis=2, initial=0)
        first_values, second_values = first.numbers[:, columns], second.numbers[:, columns]
        changes[(first_values == second_values) | (np.isnan(first_values) & np.isnan(second_values))] = 0
        return changes
