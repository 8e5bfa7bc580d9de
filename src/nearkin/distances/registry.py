"""The metrics that have a name: the built-in ones, and those added by `register_metric`."""

# Each module is imported when one of its metrics is first used. Loading all would slow a small search by 15%.
__lazy_modules__ = [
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
    "nearkin.distances.tfidf",
    "nearkin.storage",
    "difflib",
]

import re
from collections.abc import Callable
from difflib import get_close_matches

from nearkin.distances.base import Metric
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
from nearkin.distances.tfidf import TfIdf
from nearkin.errors import InputError
from nearkin.storage import register_saved_type

# The lambdas defer the lazy imports. `storage.saved_types` declares these classes' saved fields.
_BUILT_IN_METRICS: dict[str, Callable[[], type[Metric]]] = {
    "euclidean": lambda: Euclidean,
    "manhattan": lambda: Manhattan,
    "chebyshev": lambda: Chebyshev,
    "minkowski": lambda: Minkowski,
    "sqeuclidean": lambda: SquaredEuclidean,
    "seuclidean": lambda: StandardizedEuclidean,
    "nan_euclidean": lambda: NanEuclidean,
    "mahalanobis": lambda: Mahalanobis,
    "canberra": lambda: Canberra,
    "braycurtis": lambda: BrayCurtis,
    "cosine": lambda: Cosine,
    "correlation": lambda: Correlation,
    "dot": lambda: Dot,
    "hamming": lambda: Hamming,
    "mismatches": lambda: Mismatches,
    "jaccard": lambda: Jaccard,
    "dice": lambda: Dice,
    "rogerstanimoto": lambda: RogersTanimoto,
    "russellrao": lambda: RussellRao,
    "sokalsneath": lambda: SokalSneath,
    "yule": lambda: Yule,
    "gower": lambda: Gower,
    "haversine": lambda: Haversine,
    "levenshtein": lambda: Levenshtein,
    "dtw": lambda: DTW,
    "spectrum": lambda: Spectrum,
    "tfidf": lambda: TfIdf,
    "khop": lambda: KHop,
    "precomputed": lambda: Precomputed,
}
_ALIASES = {
    "l1": "manhattan",
    "cityblock": "manhattan",
    "l2": "euclidean",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
}
_registered_metrics: dict[str, type[Metric]] = {}


def register_metric[MetricClass: type[Metric]](metric_class: MetricClass) -> MetricClass:
    """Make a metric available under its `name`, and let files hold it. Usable as a class decorator.

    A `TermMetric` then also runs in the compiled kernels, in k-d trees and on a GPU. Its dataclass fields are
    its options, as in `metric="my_distance:scale=2"`. A process must register the class before it loads a
    file that holds it.

    Parameters
    ----------
    metric_class : type
        A frozen dataclass derived from `Metric`, with a `name` of its own in lower case. Registering a new
        definition of the same class, as when a notebook cell runs again, replaces the old one.

    Returns
    -------
    type
        `metric_class`, unchanged.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import nearkin as nk, numpy as np
    >>> from nearkin.distances import TermMetric, register_metric, unregister_metric
    >>> @register_metric
    ... @dataclass(frozen=True)
    ... class MyDistance(TermMetric):
    ...     name = "my_distance"
    ...     scale: float = 1.0
    ...     def compute_term(self, a, b, *parameters):
    ...         return np.log(1 + self.scale * abs(a - b))
    >>> round(nk.distance([0, 0], [1, 3], metric="my_distance:scale=2"), 4)
    3.0445
    >>> unregister_metric("my_distance")
    """
    if not (isinstance(metric_class, type) and issubclass(metric_class, Metric)):
        raise InputError(f"metric_class must be a subclass of Metric; got {metric_class!r}.")
    name = getattr(metric_class, "name", None)
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", name)):
        raise InputError(
            f"{metric_class.__name__}.name must consist of lower-case letters, digits, '_' and '-'; "
            f"got {name!r}."
        )
    previous = _registered_metrics.get(name, metric_class)
    if name in (*_BUILT_IN_METRICS, *_ALIASES, "auto") or repr(previous) != repr(metric_class):
        raise InputError(
            f"{metric_class.__name__}.name is {name!r}, which is already in use. Choose another."
        )
    register_saved_type(f"metric.{name}", metric_class)
    _registered_metrics[name] = metric_class
    return metric_class


def unregister_metric(name: str) -> None:
    """Remove a name that `register_metric` added. Existing instances still work, and can still be saved."""
    if _registered_metrics.pop(name, None) is None:
        raise InputError(f"name must be that of a metric added by register_metric; got {name!r}.")


def get_metric_names() -> list[str]:
    """Return the names of the built-in and registered metrics, without aliases."""
    return [*_BUILT_IN_METRICS, *_registered_metrics]


def get_metric_class(name: str) -> type[Metric]:
    """Return the metric class with this name or alias, in any case. Raise `InputError` if there is none."""
    key = name.strip().lower()
    key = _ALIASES.get(key, key)
    if key in _BUILT_IN_METRICS:
        return _BUILT_IN_METRICS[key]()
    if key in _registered_metrics:
        return _registered_metrics[key]
    if key == "pyfunc":
        raise InputError('In place of metric="pyfunc", pass the function itself: metric=function.')
    names = get_metric_names()
    hint = "".join(f" Did you mean {match}?" for match in get_close_matches(key, names, n=1))
    raise InputError(f"There is no metric {name!r}.{hint} Choose from {', '.join(names)}.")
