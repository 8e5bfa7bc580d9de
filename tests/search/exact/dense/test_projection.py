"""The projected scan is exact with any axes, and is planned only where it pays."""

from contextlib import contextmanager
from math import inf
from unittest import mock

import numpy as np
import pytest

import nearkin as nk
from nearkin.search.core.options import IndexOptions
from nearkin.search.exact.dense import planner
from nearkin.search.exact.dense.int8.quantizers import Normalizer
from nearkin.search.exact.dense.int8.scan import Int8Scan
from nearkin.search.exact.dense.method import Workload
from nearkin.search.exact.dense.projection import costs
from nearkin.search.exact.dense.projection.basis import estimate_effective_dimension, fit_principal_axes
from nearkin.search.exact.dense.projection.encoding import FULL, LEADING_AXES, ProjectedEncoder
from nearkin.search.exact.dense.projection.scan import ProjectedScan
from nearkin.search.exact.dense.space import VectorSpace
from tests import oracle
from tests.hard_data import ROW_TRANSFORMS
from tests.methods import force_method


def make_low_rank_rows(distribution, row_count, column_count, rank=6, noise=0.01, query_count=30):
    """Return items and queries near a subspace, so that a projection keeps nearly all of each distance."""
    rng = np.random.default_rng(row_count + column_count)
    total_count = row_count + query_count // 2
    rows = rng.standard_normal((total_count, rank)) @ rng.standard_normal((rank, column_count))
    rows = ROW_TRANSFORMS[distribution](rows + noise * rng.standard_normal(rows.shape), rng)
    return rows[:row_count], rows[-query_count:]


@contextmanager
def force_axes(transform_axes):
    """Yield an `Index` factory whose searches project on `transform_axes(all principal axes)`."""

    def plan_with_axes(space, rows, workload, cost_to_beat):
        with mock.patch.object(costs, "ProjectedScan", lambda *arguments: arguments):
            plan = costs.probe_projected_scan(space, rows, workload, inf)
            normalizer = plan.build_method()[2]
        sample = costs._center_and_clip(costs._normalize_rows(normalizer, space.embed_rows(rows[:500])))
        axes = transform_axes(fit_principal_axes(sample, sample.shape[1]))
        return plan._replace(build_method=lambda: ProjectedScan(space, rows, normalizer, axes, 0.3))

    with (
        mock.patch.dict(planner.METHOD_PLANNERS, projection=plan_with_axes),
        force_method("projection") as make_index,
    ):
        yield make_index


def force_axis_count(axis_count):
    return force_axes(lambda axes: axes[:axis_count])


def search_directly(items, queries, metric, k, **options):
    with force_method("direct") as make_index:
        return make_index(items, metric).search(queries, k, **options)


@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_projected_scan_on_hard_rows_near_a_subspace_is_exact(metric, distribution):
    items, queries = make_low_rank_rows(distribution, 2500, 70)
    with force_axis_count(13) as make_index:
        result = make_index(items, metric).search(queries, 7)
    atol = 1e-14 if metric == "cosine" else 0
    oracle.assert_nearest(result, oracle.compute_distance_matrix(queries, items, metric), atol)
    np.testing.assert_array_equal(result, search_directly(items, queries, metric, 7))


@pytest.mark.parametrize("axis_count", [1, 16, 17, 128, 190, 192, 193, 400])
@pytest.mark.parametrize("k", [1, 40])
def test_projected_scan_with_each_axis_count_is_exact(axis_count, k):
    items, queries = make_low_rank_rows("gaussian", 700, 400, rank=axis_count + 2)
    queries[0] = -items[0]  # These two have the extreme scores.
    queries[1] = items[0]
    with force_axis_count(axis_count) as make_index:
        result = make_index(items).search(queries, k)
    oracle.assert_nearest(result, oracle.compute_distance_matrix(queries, items, "euclidean"))


@pytest.mark.parametrize(
    "transform_axes",
    [
        lambda axes: axes[::-1][:20],
        lambda axes: 1.5 * axes[:20],
        lambda axes: axes[[0, 0, 1, 1, 2]],
        lambda axes: 0 * axes,
    ],
    ids=["least variance", "too long", "repeated", "zero"],
)
def test_projected_scan_with_invalid_axes_is_exact(transform_axes):
    items, queries = make_low_rank_rows("gaussian", 1500, 40, rank=2)
    with force_axes(transform_axes) as make_index:
        result = make_index(items).search(queries, 5)
    oracle.assert_nearest(result, oracle.compute_distance_matrix(queries, items, "euclidean"))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_projected_within_at_exactly_a_neighbors_distance_includes_it(metric):
    """Without noise, the projection keeps whole distances, so only the margins let these rows pass."""
    items, queries = make_low_rank_rows("gaussian", 4000, 50, rank=3, noise=0, query_count=600)
    items[::700] = queries[5] = 0
    expected_distances, expected_rows = search_directly(items, queries, metric, 12)
    with force_axis_count(4) as make_index:
        distances, rows = make_index(items, metric).within(queries, expected_distances[:, -1])
    np.testing.assert_array_equal([query_rows[:12] for query_rows in rows], expected_rows)
    np.testing.assert_array_equal([values[:12] for values in distances], expected_distances)


@pytest.mark.parametrize("distribution", ["gaussian", "duplicates"])
def test_projected_scan_with_a_mask_and_after_updates_is_exact(distribution):
    items, queries = make_low_rank_rows(distribution, 6000, 40, query_count=700)
    allowed_mask = np.random.default_rng(0).random(len(items)) < 0.7
    with force_axis_count(8) as make_index:
        index = make_index(items[:5000])
        masked_result = index.search(queries, 30, where=allowed_mask[:5000])
        index.add(items[5000:])
        index.remove(np.flatnonzero(~allowed_mask))
        updated_result, single_result = index.search(queries, 30), index.search(queries[-1:], 30)
    expected = search_directly(items[:5000], queries, "euclidean", 30, where=allowed_mask[:5000])
    np.testing.assert_array_equal(masked_result, expected)
    expected = search_directly(items, queries, "euclidean", 30, where=allowed_mask)
    np.testing.assert_array_equal(updated_result, expected)
    np.testing.assert_array_equal(single_result, np.array(expected)[:, -1:])


@pytest.mark.parametrize(
    "distribution", ["gaussian", "offset", "heavy tails", "one large column", "clusters"]
)
def test_projected_encoder_errors_bound_the_float64_errors(distribution):
    rows = make_low_rank_rows(distribution, 300, 1000, noise=1)[0]
    metric = nk.Euclidean()
    normalizer = Normalizer(metric.get_closed_form(1000), rows)
    exact = (rows - normalizer.center) * normalizer.column_scales
    axes = fit_principal_axes(exact.astype(np.float32), 48)
    encoded = ProjectedEncoder(metric, normalizer, axes).encode_queries(rows)
    decoded = encoded.full_codes.view(np.int8)[:, :1000] * encoded.stats[:, FULL, :1].astype(np.float64)
    assert not (np.linalg.norm(decoded - exact, axis=1) > encoded.stats[:, FULL, 2]).any()
    point_errors = np.linalg.norm(encoded.points - exact @ axes[:LEADING_AXES].T, axis=1)
    assert not (point_errors > encoded.point_errors).any()
    assert np.isfinite(encoded.point_errors).mean() > 0.9


@pytest.mark.parametrize("count", [8, 60])
def test_fit_principal_axes_holds_nearly_the_variance_of_the_svd(count):
    sample = (np.random.default_rng(0).standard_normal((500, 100)) / np.arange(1, 101)).astype(np.float32)
    axes = fit_principal_axes(sample, count)
    np.testing.assert_allclose(axes @ axes.T, np.eye(count), atol=1e-12)
    variances = np.square(sample @ axes.T).sum(axis=0)
    assert (np.diff(variances) <= 0).all()
    assert variances.sum() > 0.97 * np.square(np.linalg.svd(sample, compute_uv=False)[:count]).sum()


@pytest.mark.parametrize("rank", [3, 40, 200])
def test_estimate_effective_dimension_of_isotropic_rows_is_their_rank(rank):
    sample = np.zeros((96, 200), np.float32)
    sample[:, :rank] = np.random.default_rng(0).standard_normal((96, rank))
    assert estimate_effective_dimension(sample) == pytest.approx(rank, rel=0.2)


@pytest.mark.parametrize(
    ("rank", "query_count", "query_noise", "expected_type"),
    [
        (20, 20_000, 0, ProjectedScan),
        (None, 20_000, 0, Int8Scan),
        (20, 20_000, 30, Int8Scan),
        (20, 200, 0, Int8Scan),
    ],
    ids=["low rank", "isotropic", "distant queries", "few queries"],
)
def test_choose_plan_projects_only_where_that_pays(rank, query_count, query_noise, expected_type):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((20_000, rank or 512), np.float32)
    rows = rows @ rng.standard_normal((rank, 512), np.float32) if rank else rows
    queries = rows[:48] + query_noise * rng.standard_normal((48, 512))
    space = VectorSpace.from_items(nk.Euclidean(), rows, IndexOptions(method="scan"))
    plan = planner.choose_plan(space, np.arange(len(rows)), Workload(query_count, 10, query_count, queries))
    assert type(plan.build_method()) is expected_type
