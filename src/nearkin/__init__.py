"""Learn from the nearest known cases. docs/architecture.md maps the packages.

Every public name loads on first use, so that `import nearkin` is instant. This module declares that in
`__lazy_modules__` rather than with `lazy import`, since search also runs on GPU hosts that have Python 3.12.
"""

__lazy_modules__ = [
    "nearkin",
    "nearkin.cleaning",
    "nearkin.data.forks",
    "nearkin.distances.boolean",
    "nearkin.distances.bray_curtis",
    "nearkin.distances.canberra",
    "nearkin.distances.cosine",
    "nearkin.distances.dot",
    "nearkin.distances.dtw",
    "nearkin.distances.euclidean_variants",
    "nearkin.distances.gower",
    "nearkin.distances.hamming",
    "nearkin.distances.haversine",
    "nearkin.distances.jaccard",
    "nearkin.distances.khop",
    "nearkin.distances.mahalanobis",
    "nearkin.distances.minkowski",
    "nearkin.distances.precomputed",
    "nearkin.distances.spectrum",
    "nearkin.distances.strings",
    "nearkin.distances.term_metric",
    "nearkin.distances.tfidf",
    "nearkin.errors",
    "nearkin.estimators.classifier",
    "nearkin.estimators.imputer",
    "nearkin.estimators.neighbors_transformer",
    "nearkin.estimators.outlier_detector",
    "nearkin.estimators.regressor",
    "nearkin.evaluation.cross_validation",
    "nearkin.files.read",
    "nearkin.loading",
    "nearkin.plot.report",
    "nearkin.prepare.profiling.table_profile",
    "nearkin.search",
    "nearkin.table_search",
]

import os
import sys

from nearkin.distances.boolean import Dice, RogersTanimoto, RussellRao, SokalSneath, Yule
from nearkin.distances.bray_curtis import BrayCurtis
from nearkin.distances.canberra import Canberra
from nearkin.distances.cosine import Correlation, Cosine
from nearkin.distances.dot import Dot
from nearkin.distances.dtw import DTW
from nearkin.distances.euclidean_variants import NanEuclidean, SquaredEuclidean, StandardizedEuclidean
from nearkin.distances.gower import Gower
from nearkin.distances.hamming import Hamming, Mismatches
from nearkin.distances.haversine import Haversine
from nearkin.distances.jaccard import Jaccard
from nearkin.distances.khop import KHop
from nearkin.distances.mahalanobis import Mahalanobis
from nearkin.distances.minkowski import Chebyshev, Euclidean, Manhattan, Minkowski
from nearkin.distances.precomputed import Precomputed
from nearkin.distances.spectrum import Spectrum
from nearkin.distances.strings import Levenshtein
from nearkin.distances.term_metric import Termwise
from nearkin.distances.tfidf import TfIdf
from nearkin.errors import InputError
from nearkin.loading import load
from nearkin.search import Index, check_metric, distance, pairwise, similarity
from nearkin.version import __version__ as __version__

if sys.version_info >= (3, 15):
    from nearkin import plot as plot
    from nearkin import prepare as prepare
    from nearkin.cleaning import condense, duplicates, impute, match_records, outliers, suspects
    from nearkin.data.forks import record_thread_pool
    from nearkin.estimators.classifier import Classifier
    from nearkin.estimators.imputer import Imputer
    from nearkin.estimators.neighbors_transformer import NeighborsTransformer
    from nearkin.estimators.outlier_detector import OutlierDetector
    from nearkin.estimators.regressor import Regressor
    from nearkin.evaluation.cross_validation import evaluate
    from nearkin.files.read import read
    from nearkin.plot.report import report
    from nearkin.prepare.profiling.table_profile import profile
    from nearkin.table_search import TableIndex, neighbors

    if hasattr(os, "register_at_fork"):  # Here, since a worker may be the first to import `data`.
        os.register_at_fork(before=lambda: record_thread_pool() if "polars" in sys.modules else None)

# Not the subpackages, since `plot` needs an optional extra.
__all__ = [
    "DTW",
    "BrayCurtis",
    "Canberra",
    "Chebyshev",
    "Classifier",
    "Correlation",
    "Cosine",
    "Dice",
    "Dot",
    "Euclidean",
    "Gower",
    "Hamming",
    "Haversine",
    "Imputer",
    "Index",
    "InputError",
    "Jaccard",
    "KHop",
    "Levenshtein",
    "Mahalanobis",
    "Manhattan",
    "Minkowski",
    "Mismatches",
    "NanEuclidean",
    "NeighborsTransformer",
    "OutlierDetector",
    "Precomputed",
    "Regressor",
    "RogersTanimoto",
    "RussellRao",
    "SokalSneath",
    "Spectrum",
    "SquaredEuclidean",
    "StandardizedEuclidean",
    "TableIndex",
    "Termwise",
    "TfIdf",
    "Yule",
    "check_metric",
    "condense",
    "distance",
    "duplicates",
    "evaluate",
    "impute",
    "load",
    "match_records",
    "neighbors",
    "outliers",
    "pairwise",
    "profile",
    "read",
    "report",
    "similarity",
    "suspects",
]


def __dir__() -> list[str]:
    return __all__
