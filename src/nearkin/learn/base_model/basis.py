"""The terms of the additive model: piecewise linear functions of numbers, and indicators of categories."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nearkin.arrays.hashing import hash_matrix_rows
from nearkin.learn.base_model.cycles import Cycle
from nearkin.learn.base_model.effects import ColumnEffect, Effect, LinearEffects
from nearkin.learn.base_model.screening import ColumnScreening
from nearkin.learn.base_model.standardization import compress_tails, compute_column_scales

MAX_TERMS = 450
MAX_CYCLE_TERMS, MIN_HARMONICS = 150, 2
MAX_COLUMNS = 1000
MAX_CATEGORIES = 300
MIN_SEGMENTS, MAX_SEGMENTS = 3, 24
ROWS_PER_SEGMENT = 25
INFORMATIVE_Z_SCORE = 3
UNINFORMATIVE_PRIORITY = 0.1


class TermType(IntEnum):
    LINEAR = 0
    RAMP = 1
    INDICATOR = 2
    INTERACTION = 3


class Basis(NamedTuple):
    """An effect before its fit. Terms of one type and one tier share a penalty."""

    effect: Effect
    term_types: np.ndarray
    tiers: np.ndarray

    @property
    def term_count(self) -> int:
        return len(self.term_types)


def build_bases(
    numbers: np.ndarray, category_counts: np.ndarray, screening: ColumnScreening, cycles: Sequence[Cycle]
) -> list[Basis]:
    """Build as many terms as the rows support and as fit quickly. Informative columns get the most."""
    tiers = screening.tiers
    columns = np.sort(np.unique(hash_matrix_rows(numbers.T), return_index=True)[1])  # without duplicates
    if len(columns) > MAX_COLUMNS:
        columns = columns[np.argsort(tiers[columns], kind="stable")]
        columns = np.sort(columns[tiers[columns] < tiers.max()][:MAX_COLUMNS])
    is_linear = (category_counts[columns] == 0) & (np.bincount(tiers)[tiers[columns]] > 1)
    linear_columns, nonlinear_columns = columns[is_linear], columns[~is_linear]

    segment_count = int(np.clip(len(numbers) // ROWS_PER_SEGMENT, MIN_SEGMENTS, MAX_SEGMENTS))
    requested = np.where(category_counts > 0, np.minimum(category_counts, MAX_CATEGORIES), segment_count)
    priorities = np.where(screening.z_scores > INFORMATIVE_Z_SCORE, 1, UNINFORMATIVE_PRIORITY)
    budgets = _allocate_terms(requested[nonlinear_columns], priorities[nonlinear_columns])
    bases = [
        _build_indicator_basis(column, tiers[column], numbers[:, column], category_counts[column], budget)
        if category_counts[column]
        else _build_piecewise_linear_basis(column, tiers[column], numbers[:, column], budget)
        for column, budget in zip(nonlinear_columns.tolist(), budgets.tolist(), strict=True)
    ]
    # Each cycle has its own tier, so that it does not share a penalty with its column's trend.
    max_harmonics = max(MIN_HARMONICS, min(segment_count, MAX_CYCLE_TERMS // max(1, 2 * len(cycles))))
    bases += [
        _build_cyclic_basis(cycle, tiers.max() + 1 + index, max_harmonics)
        for index, cycle in enumerate(cycles)
    ]
    if len(linear_columns):
        values = compress_tails(numbers[:, linear_columns])
        effect = LinearEffects(
            linear_columns, values.mean(axis=0), compute_column_scales(values).astype(np.float32)
        )
        bases.append(Basis(effect, np.full(len(linear_columns), TermType.LINEAR), tiers[linear_columns]))
    return [basis for basis in bases if basis and basis.term_count]


def _allocate_terms(requested: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """Cap each column's request in proportion to its priority, so that the total fits `MAX_TERMS`."""
    for cap in range(MAX_CATEGORIES, 0, -1):
        budgets = np.minimum(requested, np.maximum(cap * priorities, MIN_SEGMENTS)).astype(np.int64)
        if budgets.sum() <= MAX_TERMS:
            break
    return budgets


def _build_indicator_basis(
    column: int, tier: int, codes: np.ndarray, category_count: int, max_terms: int
) -> Basis | None:
    """Build a centered indicator for each of the most frequent categories that occur more than once."""
    counts = np.bincount(codes.astype(np.intp), minlength=category_count)
    if counts.max() == len(codes):
        return None
    frequent = np.argsort(-counts, kind="stable")[: min(max_terms, (counts > 1).sum())]
    term_count = len(frequent)
    category_rows = np.full(category_count + 1, term_count)
    category_rows[frequent] = np.arange(term_count)
    table = np.eye(term_count + 1, term_count) - counts[frequent] / len(codes)
    effect = ColumnEffect(column, None, category_rows, table.astype(np.float32))
    return Basis(effect, np.full(term_count, TermType.INDICATOR), np.full(term_count, tier))


def _build_piecewise_linear_basis(
    column: int, tier: int, values: np.ndarray, segment_count: int
) -> Basis | None:
    observed = np.sort(values[~np.isnan(values)])
    if not len(observed):
        return None
    knots = _choose_knots(observed, segment_count)
    # Each term is given by its values at the knots: two trends, then ramps whose sum is a random walk.
    trends = [knots, compress_tails(knots)][: min(2, len(knots) - 1)]
    terms = [trend / max(np.interp(observed, knots, trend).std(), 1e-30) for trend in trends]
    term_types = [TermType.LINEAR] * len(terms)
    if len(knots) > 2:
        terms += list(np.tri(len(knots), k=-1).T[:-1] / np.sqrt(len(knots) - 1))
        term_types += [TermType.RAMP] * (len(knots) - 1)
    table = np.array(terms, np.float64).reshape(-1, len(knots)).T
    sample = observed[:: 1 + len(observed) // 256]
    table -= ColumnEffect(column, knots, None, table).evaluate_values(sample).mean(axis=0)
    # A missing value has the terms of the median, and an indicator of its own.
    table = np.vstack([table, ColumnEffect(column, knots, None, table).evaluate_values(np.zeros(1))])
    if missing_fraction := 1 - len(observed) / len(values):
        table = np.column_stack([table, np.append(np.zeros(len(knots)), 1) - missing_fraction])
        term_types.append(TermType.INDICATOR)
    effect = ColumnEffect(column, knots, None, table.astype(np.float32))
    return Basis(effect, np.array(term_types, np.int64), np.full(len(term_types), tier))


def _build_cyclic_basis(cycle: Cycle, tier: int, max_harmonics: int) -> Basis:
    """Build a Fourier series. Beyond the first harmonic, its prior is that of a random walk."""
    knots = np.linspace(0, 1, cycle.segment_count + 1).astype(np.float32)
    harmonics = np.arange(1, min(max_harmonics, cycle.segment_count // 2) + 1).repeat(2)
    angles = 2 * np.pi * (knots[:, None] * harmonics + np.arange(len(harmonics)) % 2 / 4)
    table = np.vstack([np.cos(angles) / harmonics, np.zeros(len(harmonics))]).astype(np.float32)
    term_types = np.where(harmonics == 1, TermType.LINEAR, TermType.RAMP)
    return Basis(
        ColumnEffect(cycle.column, knots, None, table, cycle), term_types, np.full(len(harmonics), tier)
    )


def _choose_knots(observed: np.ndarray, segment_count: int) -> np.ndarray:
    """Return quantiles. Each value's count is capped, so that a frequent value does not use up the knots."""
    distinct, counts = np.unique(observed, return_counts=True)
    if len(distinct) <= segment_count + 1:
        return distinct
    max_count = len(observed) / segment_count
    for _ in range(3):
        max_count = np.minimum(counts, max_count).sum() / segment_count
    cumulative_counts = np.cumsum(np.minimum(counts, max_count))
    inner = np.searchsorted(cumulative_counts, np.linspace(0, cumulative_counts[-1], segment_count + 1)[1:-1])
    return distinct[np.unique([0, *inner, len(distinct) - 1])]
