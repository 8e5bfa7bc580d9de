"""The great-circle distance between geographic coordinates."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.minkowski import TransformedEuclidean
from nearkin.distances.term_metric import ROUNDING_MARGIN
from nearkin.distances.tracing import Operand
from nearkin.errors import InputError, RowError

EARTH_RADIUS_KM = 6371.0088


@dataclass(frozen=True)
class Haversine(TransformedEuclidean):
    """The great-circle distance in kilometers, between rows of (latitude, longitude) in degrees.

    Examples
    --------
    >>> import nearkin as nk
    >>> round(nk.distance([51.5, -0.13], [48.86, 2.35], metric="haversine"))
    343
    """

    name: ClassVar[str] = "haversine"
    has_canonical_encoding: ClassVar[bool] = True  # longitudes -180 and 180, for example, are the same point
    has_squared_l2_lower_bound: ClassVar[bool] = False
    chord_scale: ClassVar[float] = EARTH_RADIUS_KM  # a chord is no longer than its arc, and needs no arcsine

    @property
    def norm_order(self) -> None:
        return None

    @property
    def _needs_rescaling(self) -> bool:
        return False

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        """Return points on the unit sphere, where the chord length is monotone in the arc length."""
        rows = super().encode_items(items, role)
        if rows.shape[1] != 2:
            raise InputError(
                f"Haversine takes latitude and longitude, but the {role} have {rows.shape[1]} columns."
            )
        if (out_of_range := np.abs(rows) > (90, 360)).any():
            row, column = np.argwhere(out_of_range)[0]
            raise RowError(
                int(row),
                f" of the {role} has {('latitude', 'longitude')[column]} {rows[row, column]:g}. "
                "Give degrees, latitude (-90 to 90) first and longitude second.",
            )
        latitude, longitude = rows.T.astype(np.float64)
        longitude = np.radians(longitude - 360 * np.floor(longitude / 360 + 0.5))
        cos_latitude = np.sin(np.radians(90 - np.abs(latitude)))  # exactly 0 at the poles, unlike np.cos
        return np.column_stack(
            [cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(np.radians(latitude))]
        )

    def finalize_distance(self, *totals: Operand) -> Operand:
        (squared_chord,) = totals
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.sqrt(squared_chord) / 2, 1))

    def to_reduced_bound(self, distance: Operand) -> Operand:
        half_angle = np.minimum(distance / (2 * EARTH_RADIUS_KM), np.pi / 2)
        square = half_angle * half_angle
        # sin(x) <= x - x^3 / 6 + x^5 / 120, and the chord is 2 sin(half_angle).
        sine_bound = half_angle * (1 - square / 6 * (1 - square / 20))
        return 4 * sine_bound * sine_bound * ROUNDING_MARGIN

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        return np.minimum(distance / EARTH_RADIUS_KM, 2)  # a chord is no longer than its arc
