"""Find the pairs of columns whose products explain the residuals of the additive model."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from nearkin.learn.base_model.basis import Basis, TermType
from nearkin.learn.base_model.effects import ColumnEffect, InteractionEffect
from nearkin.learn.base_model.screening import convert_chi_squared_to_z
from nearkin.learn.base_model.standardization import compress_tails

MAX_COLUMNS = 40
MAX_FITTED_CATEGORIES = 30
MAX_TERMS = 200
ROWS_PER_TERM = 8
MAX_ROWS = 20_000
SAMPLE_SIZE = 2000
FACTOR_SCALES = np.array([1, 0.7, 0.5, 0.4])  # the prior scale of a column's basis functions, smoothest first
MIN_RELATIVE_EFFECT = 0.1  # of the largest effect
SIGNIFICANCE_MARGIN = 0.5  # beyond the expected maximum z-score of independent pairs


def find_interactions(
    main_effects: Sequence[ColumnEffect], numbers: np.ndarray, residuals: np.ndarray
) -> list[Basis]:
    """Return a basis for each significant pair of columns, strongest first."""
    if len(main_effects) < 2:
        return []
    numbers, residuals = numbers[:MAX_ROWS], residuals[:MAX_ROWS].astype(np.float32)
    sample = numbers[:SAMPLE_SIZE]
    effect_values = (effect.evaluate_rows(sample) for effect in main_effects)
    norms = np.array([np.hypot.reduce((values - values.mean(axis=0)).ravel()) for values in effect_values])
    factors = [
        _build_factor(main_effects[index], sample, norms[index] > MIN_RELATIVE_EFFECT * norms.max())
        for index in np.argsort(-norms, kind="stable")[:MAX_COLUMNS]
    ]
    factors = [factor for factor in factors if factor.table.shape[1]]
    if len(factors) < 2:
        return []

    z_scores = _score_pairs(factors, numbers, residuals)
    pairs = sorted(combinations(range(len(factors)), 2), key=lambda pair: -z_scores[pair])
    min_z_score = np.sqrt(2 * np.log(len(pairs) + 1)) + SIGNIFICANCE_MARGIN
    term_budget = min(MAX_TERMS, len(numbers) // ROWS_PER_TERM)
    bases: list[Basis] = []
    for first, second in pairs:
        term_count = factors[first].table.shape[1] * factors[second].table.shape[1]
        term_budget -= term_count
        if term_budget < 0 or z_scores[first, second] < min_z_score:
            break
        effect = InteractionEffect(factors[first], factors[second])
        bases.append(
            Basis(effect, np.full(term_count, TermType.INTERACTION), np.full(term_count, len(bases)))
        )
    return bases


def _score_pairs(factors: Sequence[ColumnEffect], numbers: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the z-score of a score test for each pair of factors. One matrix product tests all pairs."""
    values = np.hstack([factor.evaluate_rows(numbers) for factor in factors])
    widths = [factor.table.shape[1] for factor in factors]
    statistics = np.zeros((sum(widths), sum(widths)))
    for residual in residuals.T:
        weighted = values * residual[:, None]
        statistics += (weighted.T @ values).astype(np.float64) ** 2 / ((weighted**2).T @ values**2 + 1e-30)
    starts = np.cumsum(widths) - widths
    totals = np.add.reduceat(np.add.reduceat(statistics, starts, axis=0), starts, axis=1)
    return convert_chi_squared_to_z(totals, np.outer(widths, widths) * residuals.shape[1])


def _build_factor(effect: ColumnEffect, sample: np.ndarray, includes_main_effect: bool) -> ColumnEffect:
    """Build a few uncorrelated functions of a column: its main effect, then polynomials or indicators."""
    if effect.knots is None:
        tables = np.eye(len(effect.table))[:, : len(FACTOR_SCALES)]
    elif effect.cycle:
        angles = 2 * np.pi * effect.knots[:, None] * [1, 2]
        tables = np.vstack([np.dstack([np.cos(angles), np.sin(angles)]).reshape(-1, 4), np.zeros(4)])
    else:
        ranks = np.linspace(-1, 1, len(effect.knots))
        tables = np.column_stack([compress_tails(effect.knots), ranks**2, ranks**3, ranks**4])
        at_median = effect._replace(table=np.vstack([tables, tables[:1]])).evaluate_values(np.zeros(1))
        tables = np.vstack([tables, at_median])
    # The effects of rare categories hold their rows' own targets, which a product would amplify.
    if includes_main_effect and (effect.knots is not None or len(effect.table) <= MAX_FITTED_CATEGORIES):
        main_effect = effect.table[:, 0]  # It is in the target's unit, whose square may overflow.
        tables = np.column_stack([main_effect / (np.abs(main_effect).max() or 1), tables])
    values = effect._replace(table=tables).evaluate_rows(sample)
    tables, values = tables - values.mean(axis=0), values - values.mean(axis=0)
    orthonormal, initial_stds = [], values.std(axis=0)
    for index in range(tables.shape[1]):  # Gram-Schmidt
        residual_std = values[:, index].std()
        if residual_std > 0.05 * initial_stds[index] + 1e-9 * np.abs(tables[:, index]).max():
            unit_table, unit_values = tables[:, index] / residual_std, values[:, index] / residual_std
            projections = unit_values @ values / len(unit_values)
            tables, values = (
                tables - np.outer(unit_table, projections),
                values - np.outer(unit_values, projections),
            )
            orthonormal.append(unit_table)
    table = np.array(orthonormal[: len(FACTOR_SCALES)]).reshape(-1, len(tables)).T
    return effect._replace(table=(table * FACTOR_SCALES[: table.shape[1]]).astype(np.float32))
