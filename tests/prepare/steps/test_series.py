import numpy as np
import polars as pl
import pywt
from numpy.testing import assert_allclose
from sklearn import preprocessing

import nearkin as nk
from nearkin.prepare import SAX, Fourier, Wavelets
from tests.prepare.steps.samples import SERIES

TABLE = {"s": SERIES.tolist()}


def test_fourier_matches_numpy():
    spectrum = np.fft.rfft(SERIES, norm="ortho")
    result = Fourier(3).fit_transform(TABLE).select("s_re0", "s_re2", "s_im2")
    assert_allclose(result, np.c_[spectrum.real[:, [0, 2]], spectrum.imag[:, 2]])


def test_wavelets_matches_pywavelets():
    expected = np.hstack(pywt.wavedec(SERIES, "haar", "periodization"))
    assert_allclose(Wavelets(32).fit_transform(TABLE), expected, atol=1e-12)


def test_wavelets_of_images_preserves_distances():
    images = np.random.default_rng(0).integers(0, 256, (5, 8, 8), np.uint8)
    coefficients = Wavelets(64).fit_transform(pl.DataFrame({"image": images})).to_numpy()
    assert_allclose(nk.pairwise(coefficients), nk.pairwise(images.reshape(5, -1).astype(float)), rtol=1e-5)
    assert_allclose(coefficients[:, 0], images.mean(axis=(1, 2)) * 8, rtol=1e-5)


def test_sax_quantizes_segment_means_at_normal_quartiles():
    means = preprocessing.scale(SERIES, axis=1).reshape(60, 8, 4).mean(axis=2)
    expected = [
        "".join("abcd"[code] for code in codes) for codes in np.digitize(means, [-0.67449, 0, 0.67449])
    ]
    assert SAX().fit_transform(TABLE)["s"].to_list() == expected


def test_sax_with_indivisible_length_or_constant_series_gives_expected_words():
    table = {"s": [[0.0, 0, 1, 9, 9], [0.1] * 5]}
    assert SAX(2, 3, on="s").fit_transform(table)["s"].to_list() == ["ac", "bb"]
