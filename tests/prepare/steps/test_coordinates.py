import numpy as np
from numpy.testing import assert_allclose

import nearkin as nk
from nearkin.prepare import Coordinates
from tests.prepare.steps.samples import MIXED_TABLE

EARTH_RADIUS_KM = 6371.0088


def test_coordinates_euclidean_distance_equals_chord_length():
    locations = MIXED_TABLE.select("latitude", "longitude")
    angles = nk.pairwise(locations, metric="haversine") / EARTH_RADIUS_KM
    expected = 2 * EARTH_RADIUS_KM * np.sin(angles / 2)
    assert_allclose(nk.pairwise(Coordinates().fit_transform(locations)), expected, atol=1e-6)
