from dataclasses import astuple

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import skew

import nearkin as nk
from nearkin.prepare.profiling.nearness import NearnessDiagnostics, compute_contrast


@pytest.mark.parametrize("dimension", [3, 48])
def test_contrast_in_unit_cube_matches_formula(dimension):
    distances = np.random.default_rng(0).uniform(size=(20_000, dimension)).sum(axis=1)
    assert compute_contrast(distances) == pytest.approx(np.sqrt(12 / dimension), rel=0.02)


def test_nearness_of_plane_in_many_columns_has_dimension_two():
    rng = np.random.default_rng(0)
    nearness = nk.profile(rng.uniform(size=(800, 2)) @ rng.normal(size=(2, 30))).nearness
    assert nearness.dimension == pytest.approx(2, abs=0.2)
    assert nearness.advice[0].startswith("Near rows stand out")


def test_nearness_of_noise_gives_all_advice_and_reference_hubness():
    noise = np.random.default_rng(0).normal(size=(500, 150))
    assert len(nk.profile(noise).nearness.advice) == 4
    distances = cdist(noise, noise)
    occurrences = np.bincount(np.argsort(distances, axis=1)[:, 1:11].ravel(), minlength=500)
    assert NearnessDiagnostics.from_distances(distances).hubness == pytest.approx(skew(occurrences))


def test_nearness_with_all_distances_tied_has_no_hubness():
    assert NearnessDiagnostics.from_distances(1 - np.eye(50)) == NearnessDiagnostics(50, 0.0, None, 0.0)


def test_nearness_of_sampled_rows_is_independent_of_names_units_and_order():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(1500, 2)), ["a", "b"]).with_columns(
        c=rng.choice(["elm", "oak"], 1500)
    )
    changed = table[::-1].select(p=pl.col("c").replace("elm", "yew"), q=pl.col("b") * 2.54, r=pl.col("a"))
    assert astuple(nk.profile(changed).nearness) == pytest.approx(astuple(nk.profile(table).nearness))
