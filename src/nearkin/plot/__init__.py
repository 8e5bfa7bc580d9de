"""Figures of distances, neighbors and scores, and the HTML report.

Each figure draws on `ax`, or on new Matplotlib axes, and returns the axes. None changes Matplotlib's
settings. `geometry` and `curves` hold the figures of numeric data, and `neighborhood` that of a query and its
neighbors, for which `panels` draws the structured cells. `plane` and `style` hold what they share.
"""

from nearkin.plot.curves import contrast, pca_axes, pca_variance, score_by_k
from nearkin.plot.geometry import contours, kdtree, regions, unit_ball, voronoi
from nearkin.plot.neighborhood import neighbors

__all__ = [
    "contours",
    "contrast",
    "kdtree",
    "neighbors",
    "pca_axes",
    "pca_variance",
    "regions",
    "score_by_k",
    "unit_ball",
    "voronoi",
]
