"""The summands of the additive model. Each maps the rows of a feature matrix to a few values.

Before the fit, those values are the terms of the design matrix. `with_coefficients` then returns the same
effect with one value for each score.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from nearkin.learn.base_model.cycles import Cycle, compute_phases
from nearkin.learn.base_model.standardization import compress_tails


class ColumnEffect(NamedTuple):
    """A piecewise linear function of a number, or a lookup table of categories.

    For a number, `table` has a row for each knot and a last row for missing values. With a `cycle`, the
    knots are phases.
    """

    column: int
    knots: np.ndarray | None
    category_rows: np.ndarray | None  # the row of `table` for each code, and last for an unseen category
    table: np.ndarray
    cycle: Cycle | None = None

    @property
    def key(self) -> tuple[int, Cycle | None]:
        """What distinguishes the effect's input. A date has one input for each cycle."""
        return self.column, self.cycle

    @property
    def columns(self) -> list[int]:
        return [self.column]

    def evaluate_rows(self, numbers: np.ndarray) -> np.ndarray:
        return self.evaluate_values(numbers[:, self.column])

    def evaluate_pairs(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `evaluate_rows` of both matrices, at the fixed cost of one call."""
        values = self.evaluate_values(np.concatenate([first[:, self.column], second[:, self.column]]))
        return values[: len(first)], values[len(first) :]

    def find_positions(self, values: np.ndarray) -> np.ndarray:
        """Return each value's row of `table`, which is fractional between two knots."""
        if self.category_rows is not None:
            return self.category_rows[values.astype(np.intp)]
        assert self.knots is not None
        if self.cycle:
            values = compute_phases(values, self.cycle.frequency, self.cycle.offset)
        positions = np.interp(values, self.knots, np.arange(len(self.knots), dtype=float))
        positions[np.isnan(values)] = len(self.knots)
        return positions

    def evaluate_values(self, values: np.ndarray) -> np.ndarray:
        """Interpolate between the knots. Beyond them the function is constant."""
        table = self.table
        if self.category_rows is not None:
            return table.take(self.find_positions(values), axis=0)
        positions = self.find_positions(values)
        left_knots = positions.astype(np.intp)
        result = np.diff(table, axis=0, append=table[-1:]).take(left_knots, axis=0)
        result *= (positions - left_knots).astype(table.dtype)[:, None]
        result += table.take(left_knots, axis=0)
        return result

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        return self._replace(table=self.table @ coefficients)

    def compute_score_changes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return, for each pair of rows and each of `columns`, the norm of the change in the scores."""
        differences = np.subtract(*self.evaluate_pairs(first, second))
        return np.hypot.reduce(differences, axis=1, keepdims=True, initial=0)


class LinearEffects(NamedTuple):
    """One linear term for each of many numeric columns."""

    columns: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    coefficients: np.ndarray | None = None

    def evaluate_rows(self, numbers: np.ndarray) -> np.ndarray:
        return _multiply_rows(self._compute_terms(numbers), self.coefficients)

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        return self._replace(coefficients=coefficients)

    def compute_score_changes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        assert self.coefficients is not None
        differences = np.abs(self._compute_terms(first) - self._compute_terms(second))
        return differences * np.hypot.reduce(self.coefficients, axis=1, initial=0)

    def _compute_terms(self, numbers: np.ndarray) -> np.ndarray:
        return (compress_tails(numbers[:, self.columns]) - self.centers) / self.scales


class InteractionEffect(NamedTuple):
    """The products of a few basis functions of each of two columns."""

    first: ColumnEffect
    second: ColumnEffect
    coefficients: np.ndarray | None = None

    @property
    def columns(self) -> list[int]:
        return [self.first.column, self.second.column]

    def evaluate_rows(self, numbers: np.ndarray) -> np.ndarray:
        return self.multiply_factors(self.first.evaluate_rows(numbers), self.second.evaluate_rows(numbers))

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        return self._replace(coefficients=coefficients)

    def compare_factors(self, a1: np.ndarray, a2: np.ndarray, b1: np.ndarray, b2: np.ndarray) -> np.ndarray:
        """Like `compute_score_changes`, given the values of `first` (a) and `second` (b) in rows 1 and 2."""
        # a1 b1 - a2 b2 = (a1 - a2) (b1 + b2) / 2 + (a1 + a2) / 2 (b1 - b2), which has a summand per column.
        changes = self.multiply_factors(a1 - a2, (b1 + b2) / 2), self.multiply_factors((a1 + a2) / 2, b1 - b2)
        return np.hypot.reduce(np.stack(changes, axis=1), axis=2, initial=0)

    def multiply_factors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Evaluate the effect from the values of its two columns' basis functions."""
        terms = np.einsum("ra,rb->rab", first, second).reshape(len(first), first.shape[1] * second.shape[1])
        return _multiply_rows(terms, self.coefficients)


type Effect = ColumnEffect | LinearEffects | InteractionEffect


def evaluate_effects(effects: Iterable[Effect], numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each effect's values. A column's factor is the same in all interactions, so it is reused."""
    factor_values: dict[tuple[int, Cycle | None], np.ndarray] = {}
    for effect in effects:
        if not isinstance(effect, InteractionEffect):
            yield effect.evaluate_rows(numbers)
            continue
        for factor in (effect.first, effect.second):
            if factor.key not in factor_values:
                factor_values[factor.key] = factor.evaluate_rows(numbers)
        yield effect.multiply_factors(factor_values[effect.first.key], factor_values[effect.second.key])


def sum_score_changes(effects: Iterable[Effect], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, for each pair of rows, how much each column changes the scores."""
    changes = np.zeros(first.shape)
    factor_values: dict[tuple[int, Cycle | None], tuple[np.ndarray, np.ndarray]] = {}
    for effect in effects:
        if isinstance(effect, InteractionEffect):
            for factor in (effect.first, effect.second):
                if factor.key not in factor_values:
                    factor_values[factor.key] = factor.evaluate_pairs(first, second)
            amounts = effect.compare_factors(
                *factor_values[effect.first.key], *factor_values[effect.second.key]
            )
        else:
            amounts = effect.compute_score_changes(first, second)
        np.add.at(changes.T, effect.columns, amounts.T)
    return changes


def _multiply_rows(terms: np.ndarray, coefficients: np.ndarray | None) -> np.ndarray:
    """Compute `terms @ coefficients` without BLAS, whose rounding of a row depends on the other rows."""
    if coefficients is None:
        return terms
    return np.einsum("rt,st->rs", terms.astype(np.float64, order="C"), np.ascontiguousarray(coefficients.T))
