import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import nearkin as nk
from nearkin.prepare import LSA, PCA, SVD
from tests.prepare.steps.samples import NUMBERS, TEXTS


@pytest.mark.parametrize("keep", [2, 0.9])
def test_pca_with_any_offset_matches_scikit_learn(keep):
    reference = make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(keep)).fit(NUMBERS[:150])
    step = PCA(keep).fit(NUMBERS[:150])
    assert_allclose(step.transform(NUMBERS[150:]), reference.transform(NUMBERS[150:]), atol=1e-9)
    assert_allclose(step.shares_, reference[-1].explained_variance_ratio_)
    shifted = PCA(keep, scale=None).fit_transform(NUMBERS + 1.7e9)
    assert_allclose(shifted, decomposition.PCA(keep).fit_transform(NUMBERS), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_pca_in_extreme_units_matches_scikit_learn(unit):
    expected = decomposition.PCA(2).fit_transform(NUMBERS)
    assert_allclose(PCA(2, scale=None).fit_transform(NUMBERS * unit).to_numpy() / unit, expected, atol=1e-8)


def test_pca_of_categories_gives_unit_distances():
    components = PCA(3).fit_transform({"tree": ["oak", "elm", "ash", "oak"]})
    assert_allclose(nk.pairwise(components)[0], [0, 1, 1, 0], atol=1e-12)


def test_svd_matches_exact_decomposition():
    left_vectors, singular_values, _ = np.linalg.svd(NUMBERS, full_matrices=False)
    expected = np.abs(left_vectors * singular_values)[:, :2]
    assert_allclose(np.abs(SVD(2).fit_transform(NUMBERS)), expected, atol=1e-8)


def test_lsa_with_variance_fraction_matches_exact_decomposition():
    matrix = TfidfVectorizer().fit_transform(TEXTS).toarray()
    left_vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    coordinates = left_vectors * singular_values
    component_count = np.searchsorted(np.cumsum(coordinates.var(axis=0)) / matrix.var(axis=0).sum(), 0.8) + 1
    expected = np.abs(coordinates)[:, :component_count]
    assert_allclose(np.abs(LSA(0.8).fit_transform({"t": TEXTS})), expected, atol=1e-8)
