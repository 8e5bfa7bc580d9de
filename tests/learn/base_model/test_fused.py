"""`FusedEffects` against the effects evaluated one at a time."""

import numpy as np
import pytest

from nearkin.learn.base_model.effects import ColumnEffect, InteractionEffect, LinearEffects
from nearkin.learn.base_model.fused import FusedEffects
from tests.methods import force_method


def make_effects(score_count):
    rng = np.random.default_rng(score_count)
    wide = ColumnEffect(0, np.float32([-2, -0.5, 0, 1.5]), None, rng.normal(size=(5, score_count)))
    one_knot = ColumnEffect(1, np.float32([0]), None, rng.normal(size=(2, score_count)))
    category = ColumnEffect(2, None, np.array([1, 2, 0, 2]), rng.normal(size=(3, score_count)))
    first, second = (
        effect._replace(table=rng.normal(size=(len(effect.table), width)).astype(np.float32))
        for effect, width in [(wide, 3), (category, 2)]
    )
    linear = LinearEffects(np.array([3]), np.zeros(1), np.ones(1), rng.normal(size=(1, score_count)))
    return [
        wide,
        one_knot,
        category,
        linear,
        InteractionEffect(first, second, rng.normal(size=(6, score_count))),
    ]


def make_numbers():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(3000, 4)).astype(np.float32)
    numbers[:10, :2] = np.float32([np.nan, -np.nan, 0.0, -0.0, -2, 1.5, -0.5, 1e15, -1e15, -1e-40])[:, None]
    numbers[:, 2] = rng.integers(-1, 3, len(numbers))
    return numbers


@pytest.mark.parametrize("score_count", [1, 2, 9])
def test_project_effects_matches_separate_effects(score_count):
    effects, numbers = make_effects(score_count), make_numbers()
    directions = np.random.default_rng(0).normal(size=(2, score_count))
    sums, projections = FusedEffects(effects, score_count).project_effects(
        numbers, np.array([2, 0]), directions
    )
    values = [effect.evaluate_rows(numbers) for effect in effects]
    np.testing.assert_allclose(sums, sum(values), atol=1e-6)
    np.testing.assert_allclose(
        projections.T, [values[2] @ directions[0], values[0] @ directions[1]], atol=1e-12
    )


@pytest.mark.parametrize("score_count", [1, 2, 9])
def test_compute_sums_single_row_equals_row_of_batch(score_count):
    fused, numbers = FusedEffects(make_effects(score_count) * 5, score_count), make_numbers()
    actual = np.vstack([fused.compute_sums(row[None]) for row in numbers[:50]])
    np.testing.assert_array_equal(actual, fused.compute_sums(numbers)[:50])


def test_compute_sums_without_column_effects_returns_other_effects():
    linear, numbers = make_effects(1)[3], make_numbers()
    np.testing.assert_array_equal(
        FusedEffects([linear], 1).compute_sums(numbers), linear.evaluate_rows(numbers)
    )


@pytest.mark.parametrize("score_count", [1, 2, 9])
def test_project_effects_with_the_kernel_equals_numpy_bit_for_bit(score_count):
    numbers, directions = make_numbers(), np.random.default_rng(0).normal(size=(2, score_count))
    for effects in (make_effects(score_count), make_effects(score_count)[:1], make_effects(score_count)[3:4]):
        fused, results = FusedEffects(effects, score_count), []
        count = 2 * (len(effects) > 1)
        for method in ("numpy", "direct"):
            with force_method(method):
                results.append(fused.project_effects(numbers, np.array([2, 0])[:count], directions[:count]))
        np.testing.assert_array_equal(np.hstack(results[1]), np.hstack(results[0]))
