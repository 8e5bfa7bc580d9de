"""Evaluate all effects of an additive model together, in a constant number of NumPy calls.

A lookup table of categories is a piecewise linear function too, whose slopes are 0. So one binary search,
among the sorted keys (effect, knot), finds the segment of every cell. Every sum runs within a row and in a
fixed order, so that a row's result does not depend on the other rows. Large or repeated jobs get the summands
from `fused_kernel`, with the same bits.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.arrays.runs import mark_run_starts
from nearkin.learn.base_model.cycles import CycleArrays
from nearkin.learn.base_model.effects import ColumnEffect, Effect, InteractionEffect, LinearEffects
from nearkin.search.core.compilation import should_compile
lazy from nearkin.learn.base_model.fused_kernel import SegmentArrays, evaluate_terms

VALUES_PER_TERM = 8  # in the cost unit of `should_compile`
MISSING_VALUE = np.finfo(np.float32).max  # replaces NaN, and is above every feature
_INT32_MIN = np.int32(np.iinfo(np.int32).min)


class Segments(NamedTuple):
    """The linear segments of some column effects, concatenated."""

    columns: np.ndarray  # of each effect
    key_offsets: np.ndarray  # of each effect
    keys: np.ndarray  # the start of each segment but the first
    origins: np.ndarray
    inverse_widths: np.ndarray  # 0 for a constant segment
    table_rows: np.ndarray  # at each segment's start, in the stacked tables of the effects
    cyclic_effects: np.ndarray
    cycles: CycleArrays

    @classmethod
    def from_effects(cls, effects: Sequence[ColumnEffect]) -> Self:
        key_offsets, first_row = np.arange(len(effects), dtype=np.int64) << 32, 0
        blocks = [(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0, np.intp))]
        for effect, key_offset in zip(effects, key_offsets, strict=True):
            starts, inverse_widths, rows = _list_segments(effect)
            keys = _convert_to_keys(starts.astype(np.float32)) + key_offset
            blocks.append((keys, starts, inverse_widths, rows + first_row))
            first_row += len(effect.table)
        keys, *fields = map(np.concatenate, zip(*blocks, strict=True))
        origins, inverse_widths, table_rows = fields
        return cls(
            np.array([effect.column for effect in effects], np.intp),
            key_offsets,
            keys[1:],
            origins,
            inverse_widths,
            table_rows,
            np.flatnonzero([effect.cycle is not None for effect in effects]),
            CycleArrays.from_cycles([effect.cycle for effect in effects if effect.cycle]),
        )

    def select_inputs(self, numbers: np.ndarray) -> np.ndarray:
        """Return, for each row and effect, the value among the effect's knots."""
        values = numbers.take(self.columns, axis=1)
        if len(self.cyclic_effects):
            values[:, self.cyclic_effects] = self.cycles.compute_phases(numbers)
        return np.fmin(values, MISSING_VALUE, dtype=np.float32, order="C")

    def locate_cells(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row and effect, the row of the stacked tables and the fraction toward the next."""
        values = self.select_inputs(numbers)
        segments = self.keys.searchsorted(_convert_to_keys(values) + self.key_offsets, "right")
        fractions = values - self.origins.take(segments)
        fractions *= self.inverse_widths.take(segments)
        return self.table_rows.take(segments), fractions


class StackedTables(NamedTuple):
    """The tables of some column effects, padded with zeros to one width."""

    values: np.ndarray
    steps: np.ndarray  # from each row to the next

    @classmethod
    def from_tables(cls, tables: Sequence[np.ndarray], width: int, dtype: type[np.floating]) -> Self:
        values, start = np.zeros((sum(map(len, tables)) + 1, width), dtype), 0
        for table in tables:
            values[start : start + len(table), : table.shape[1]] = table
            start += len(table)
        return cls(values, np.diff(values, axis=0))

    def interpolate_rows(self, rows: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Return an array of rows x effects x width."""
        result = self.steps.take(rows, axis=0)
        result *= fractions.astype(result.dtype, copy=False)[:, :, None]
        result += self.values.take(rows, axis=0)
        return result


class FusedEffects:
    """The sum of fitted `effects`, each of which gives `score_count` values."""

    def __init__(self, effects: Sequence[Effect], score_count: int) -> None:
        main_effects = [effect for effect in effects if isinstance(effect, ColumnEffect)]
        interactions = [effect for effect in effects if isinstance(effect, InteractionEffect)]
        # A column's factor is the same in all interactions.
        factors = {factor.key: factor for pair in interactions for factor in (pair.first, pair.second)}
        self._other_effects = [effect for effect in effects if isinstance(effect, LinearEffects)]
        self._segments = Segments.from_effects([*main_effects, *factors.values()])
        self._main_count, self._score_count = len(main_effects), score_count
        self._effect_indices = np.zeros(1 + self._segments.columns.max(initial=0), np.intp)
        for index, effect in enumerate(main_effects):
            if not effect.cycle:
                self._effect_indices[effect.column] = index

        main_tables, factor_tables = [e.table for e in main_effects], [f.table for f in factors.values()]
        width = max((table.shape[1] for table in factor_tables), default=0)
        self._main_tables = StackedTables.from_tables(main_tables, score_count, np.float64)
        self._main_row_count = sum(map(len, main_tables))
        self._factor_tables = StackedTables.from_tables(factor_tables, width, np.float32)
        starts = {key: width * index for index, key in enumerate(factors)}
        terms = [
            (starts[pair.first.key] + first, starts[pair.second.key] + second)
            for pair in interactions
            for first, second in np.ndindex(pair.first.table.shape[1], pair.second.table.shape[1])
        ]
        self._term_factors = np.array(terms, np.intp).reshape(-1, 2).T.copy()
        coefficients = [pair.coefficients for pair in interactions if pair.coefficients is not None]
        self._term_coefficients = np.vstack([np.empty((0, score_count)), *coefficients]).T.copy()
        self._values_per_row = 8 * (len(self._segments.columns) * max(score_count, 4) + len(terms))

    def compute_sums(self, numbers: np.ndarray) -> np.ndarray:
        """Return the sum of the effects for each row."""
        return self.project_effects(numbers, np.empty(0, np.intp), np.empty((0, self._score_count)))[0]

    def project_effects(
        self, numbers: np.ndarray, columns: np.ndarray, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums, and the main effect of each of `columns` projected on its row of `directions`."""
        sums, projections = (
            np.empty((len(numbers), self._score_count)),
            np.empty((len(numbers), len(columns))),
        )
        effect_indices = self._effect_indices.take(columns)
        uses_kernel = should_compile(self, len(numbers) * self._values_per_row // VALUES_PER_TERM)
        for block in split_into_blocks(len(numbers), self._values_per_row):
            values, terms = self._evaluate_terms(numbers[block], uses_kernel)
            np.add.reduce(values, axis=1, out=sums[block])
            np.einsum("rcs,cs->rc", values.take(effect_indices, axis=1), directions, out=projections[block])
            if self._term_factors.size:
                sums[block] += np.einsum("rt,st->rs", terms, self._term_coefficients)
        for effect in self._other_effects:
            sums += effect.evaluate_rows(numbers)
        return sums, projections

    def split_sums(self, numbers: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        """Return rows x columns x scores, which add up to the sums minus those of the rows `reference`.

        A column in which a row equals its reference gets 0. Without `reference`, each column of an
        interaction gets half of it.
        """
        values, first, second = self._evaluate_summands(numbers)
        first_changes, second_changes = first, second
        if reference is not None:
            reference_values, reference_first, reference_second = self._evaluate_summands(reference)
            values -= reference_values
            first_changes, second_changes = first - reference_first, second - reference_second
            first, second = first + reference_first, second + reference_second
        # a1 b1 - a2 b2 = (a1 - a2) (b1 + b2) / 2 + (a1 + a2) (b1 - b2) / 2
        halves = np.stack([first_changes * second, first * second_changes], axis=1)[..., None] / 2
        terms = (halves * self._term_coefficients.T).reshape(len(numbers), -1, self._score_count)
        order, starts, columns = self._summand_layout
        result = np.zeros((*numbers.shape, self._score_count))
        if len(order):
            result[:, columns] = np.add.reduceat(
                np.hstack([values, terms]).take(order, axis=1), starts, axis=1
            )
        for effect in self._other_effects:
            linear_terms = effect._replace(coefficients=None)
            changes = linear_terms.evaluate_rows(numbers)
            if reference is not None:
                changes -= linear_terms.evaluate_rows(reference)
            result[:, effect.columns] += changes[:, :, None] * effect.coefficients
        return result

    @cached_property
    def _summand_layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The order of the summands of `split_sums` by column, each column's start, and the columns."""
        factor_indices = self._term_factors.ravel() // max(1, self._factor_tables.values.shape[1])
        columns = self._segments.columns[
            np.append(np.arange(self._main_count), self._main_count + factor_indices)
        ]
        order = np.argsort(columns, kind="stable")
        (starts,) = np.nonzero(mark_run_starts(columns[order]))
        return order, starts, columns[order[starts]]

    def _evaluate_summands(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the main effects, and the first and the second factor of each interaction term."""
        (rows, fractions), main_count = self._segments.locate_cells(numbers), self._main_count
        values = self._main_tables.interpolate_rows(rows[:, :main_count], fractions[:, :main_count])
        factors = self._evaluate_factors(rows[:, main_count:], fractions[:, main_count:]).astype(np.float64)
        return (
            values,
            factors.take(self._term_factors[0], axis=1),
            factors.take(self._term_factors[1], axis=1),
        )

    def _evaluate_factors(self, rows: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        factors = self._factor_tables.interpolate_rows(rows - self._main_row_count, fractions)
        return factors.reshape(len(factors), -1)

    def _evaluate_terms(self, numbers: np.ndarray, uses_kernel: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the main effects, and each interaction term before its coefficients."""
        main_count = self._main_count
        if uses_kernel:
            values = np.empty((len(numbers), main_count, self._score_count))
            terms = np.empty((len(numbers), self._term_factors.shape[1]))
            factors = np.empty(
                (len(self._segments.columns) - main_count) * self._factor_tables.values.shape[1], np.float32
            )
            evaluate_terms(
                *self._kernel_arguments, self._segments.select_inputs(numbers), factors, values, terms
            )
            return values, terms
        rows, fractions = self._segments.locate_cells(numbers)
        values = self._main_tables.interpolate_rows(rows[:, :main_count], fractions[:, :main_count])
        factors = self._evaluate_factors(rows[:, main_count:], fractions[:, main_count:])
        terms = factors.take(self._term_factors[0], axis=1)
        terms *= factors.take(self._term_factors[1], axis=1)
        return values, terms.astype(np.float64)

    @cached_property
    def _kernel_arguments(self) -> tuple[object, ...]:
        segments = self._segments
        starts = np.append(np.flatnonzero(segments.origins == -MISSING_VALUE), len(segments.origins))
        table_rows = segments.table_rows.copy()
        table_rows[starts[self._main_count] :] -= self._main_row_count
        arrays = (
            starts,
            segments.origins.astype(np.float32),
            segments.origins,
            segments.inverse_widths,
            table_rows,
        )
        unsigned = (array.astype(np.uint64) if array.dtype.kind == "i" else array for array in arrays)
        tables = tuple(self._main_tables), tuple(self._factor_tables)
        return SegmentArrays(*unsigned), *tables, self._term_factors.astype(np.uint32)


def _list_segments(effect: ColumnEffect) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the start, the inverse width and the row of `effect.table` of each segment."""
    if effect.category_rows is not None:  # The unseen category, -1, has the last entry.
        starts = np.append(-MISSING_VALUE, np.arange(len(effect.category_rows), dtype=float))
        return starts, np.zeros(len(starts)), np.append(effect.category_rows[-1], effect.category_rows)
    assert effect.knots is not None
    knots = effect.knots.astype(np.float64)
    starts = np.concatenate([[-MISSING_VALUE], knots, [MISSING_VALUE]])
    inverse_widths = np.concatenate([[0], 1 / np.diff(knots), [0, 0]])
    return starts, inverse_widths, np.append(0, np.arange(len(knots) + 1))


def _convert_to_keys(values: np.ndarray) -> np.ndarray:
    """Return int32 keys in the order of the float32 `values`. Both zeros get the key 0."""
    bits = values.view(np.int32)
    return np.where(bits < 0, _INT32_MIN - bits, bits)
