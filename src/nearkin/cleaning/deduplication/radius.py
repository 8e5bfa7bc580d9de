"""Estimate a default duplicate radius from the distances between ordinary neighbors."""

import math

import numpy as np

from nearkin.arrays.rows import take_rows
from nearkin.distances import ItemFamily
from nearkin.learn.voting.index import Points
from nearkin.search import Index

# An item's spacing is the distance to its neighbor of this rank. A few near-duplicates barely change it.
SPACING_RANK = 8
SAMPLE_SIZE = 1000
EXPECTED_CHANCE_PAIRS = 0.1  # in the whole table
DENSE_FRACTION = 0.02  # of the items may be clusters of duplicates, which do not reflect chance
# The largest radius, relative to the median spacing. Numbers, unlike strings, have no smallest difference.
MAX_RELATIVE_RADIUS, MAX_RELATIVE_NUMERIC_RADIUS = 1 / 4, 1 / 10


def estimate_relative_radius(index: Index, items: Points) -> float:
    """Return a fixed fraction of the median spacing."""
    return float(MAX_RELATIVE_RADIUS * np.median(_sample_neighbor_distances(index, items)[1]))


def estimate_chance_radius(index: Index, items: Points) -> float:
    """Return the radius within which `EXPECTED_CHANCE_PAIRS` pairs should lie, at the observed density.

    If an item has j neighbors within distance d, about `j * (r / d) ** m` lie within r. The intrinsic
    dimension m follows from the ratio of the distances at which the neighbor count doubles.
    """
    distances = _sample_neighbor_distances(index, items)
    is_numeric = index.metric.item_family == ItemFamily.DENSE
    if len(index) <= 2 * SPACING_RANK:  # Too few items to estimate a dimension. For numbers, it may be 1.
        return float(np.median(distances[2])) / (1000 if is_numeric else 8)
    half_rank_distances, spacings, double_rank_distances = distances[:, distances[0] > 0]
    if not len(spacings):
        return 0.0
    min_spacing, lower_quartile, median_spacing = np.quantile(spacings, [DENSE_FRACTION, 0.25, 0.5])
    # A jump to another category or cluster, or out of a few duplicates, can only increase a ratio.
    log_ratio = min(
        np.log(ratios[spacings <= lower_quartile]).mean()
        for ratios in (spacings / half_rank_distances, double_rank_distances / spacings)
    )
    dimension = max(1, np.log(2) / max(0.01, log_ratio))
    relative_density = np.mean((min_spacing / np.maximum(spacings, min_spacing)) ** dimension)
    pairs_within_min_spacing = len(index) / 2 * SPACING_RANK * relative_density
    radius = min_spacing * (EXPECTED_CHANCE_PAIRS / pairs_within_min_spacing) ** (1 / dimension)
    max_radius = (MAX_RELATIVE_NUMERIC_RADIUS if is_numeric else MAX_RELATIVE_RADIUS) * median_spacing
    return float(min(radius, max_radius))


def _sample_neighbor_distances(index: Index, items: Points) -> np.ndarray:
    """Return three rows: a sample's distances to its neighbors of half, once and twice `SPACING_RANK`."""
    ranks = np.minimum([SPACING_RANK // 2, SPACING_RANK, 2 * SPACING_RANK], len(index) - 1)
    sample = np.arange(0, len(index), math.ceil(len(index) / SAMPLE_SIZE))
    return index.search(take_rows(items, sample), int(ranks[-1]) + 1)[0].T[ranks]
