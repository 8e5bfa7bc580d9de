"""Load scikit-learn's installed test modules, with nearkin's classes under scikit-learn's names.

The adapter only renames classes, parameters and one method. It computes no result and catches no error, and a
name of `sklearn.neighbors` that nearkin lacks is removed, so that no test passes on scikit-learn's search.
"""

import builtins
import inspect
import sys
from functools import partial, wraps
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import SimpleNamespace

import numpy as np
from sklearn import impute, neighbors
from sklearn.base import BaseEstimator

import nearkin as nk

METHODS = {"auto": "auto", "brute": "scan", "kd_tree": "kdtree", "ball_tree": "auto"}
UNNEEDED_PARAMETERS = ("leaf_size", "novelty", "copy")  # nearkin chooses the first, and needs no other.
METRIC_OPTIONS = {
    "minkowski": lambda p=2, w=None: nk.Minkowski(p, weights=w),
    "seuclidean": lambda V: nk.StandardizedEuclidean(V),
    "mahalanobis": lambda V=None, VI=None: nk.Mahalanobis(V if VI is None else np.linalg.inv(VI)),
}

called_methods: list[str] = []  # A test that adds nothing here has not reached nearkin.


def rename_metric(metric, options):
    """A nearkin metric holds its own options."""
    if not options:
        return metric
    return partial(metric, **options) if callable(metric) else METRIC_OPTIONS[metric](**options)


def rename_parameters(parameters):
    renamed = {name: value for name, value in parameters.items() if name not in UNNEEDED_PARAMETERS}
    if "algorithm" in renamed:
        renamed["method"] = METHODS[renamed.pop("algorithm")]
        p, options = renamed.pop("p"), renamed.pop("metric_params") or {}
        options = {"p": p, **options} if renamed["metric"] == "minkowski" else options
        renamed["metric"] = rename_metric(renamed["metric"], options)
    if renamed.get("weights", "") is None:
        renamed["weights"] = "uniform"
    return renamed


class RenamedEstimator(BaseEstimator):
    """Has the parameters and defaults of a scikit-learn class, and the attributes of `nearkin_class`."""

    nearkin_class: type

    def fit(self, X, y=None):
        self._call_method("fit", X, y)
        return self

    def __getattr__(self, name):
        if name.startswith("__") or name == "_estimator":
            raise AttributeError(name)
        attribute = getattr(self._get_estimator(), name)
        is_method = inspect.ismethod(attribute)
        return wraps(attribute)(partial(self._call_method, name)) if is_method else attribute

    def __sklearn_tags__(self):
        return self._create_estimator().__sklearn_tags__()

    def __sklearn_is_fitted__(self):
        return self._get_estimator().__sklearn_is_fitted__()

    def _call_method(self, name, *args, **kwargs):
        called_methods.append(name)
        if name.startswith("fit"):
            self._estimator = self._create_estimator()
        return getattr(self._get_estimator(), name)(*args, **kwargs)

    def _get_estimator(self):
        return self._estimator if hasattr(self, "_estimator") else self._create_estimator()

    def _create_estimator(self):
        return self.nearkin_class(**rename_parameters(self.get_params(deep=False)))


class KNeighborsMixin:
    """Marks the classes with `n_neighbors`, as scikit-learn's class of this name does."""


def rename_estimator(sklearn_class, nearkin_class):
    signature = inspect.signature(sklearn_class.__init__)

    def set_parameters(self, *args, **kwargs):
        arguments = signature.bind(self, *args, **kwargs)
        arguments.apply_defaults()
        vars(self).update(list(arguments.arguments.items())[1:])

    set_parameters.__signature__ = signature
    bases = (KNeighborsMixin,) * ("n_neighbors" in signature.parameters) + (RenamedEstimator,)
    namespace = {"__init__": set_parameters, "nearkin_class": nearkin_class, "__module__": __name__}
    globals()[sklearn_class.__name__] = renamed = type(sklearn_class.__name__, bases, namespace)  # for pickle
    return renamed


class BallTree(nk.Index):
    method = "auto"

    def __init__(self, X, leaf_size=None, metric="minkowski", **options):
        called_methods.append("Index")
        super().__init__(X, rename_metric(metric, options), method=self.method)

    def query(self, X, k=1, dualtree=None, breadth_first=None, sort_results=None):
        """The last three choose a traversal or waive the order, and nearkin needs neither."""
        return self.search(X, k)


class KDTree(BallTree):
    method = "kdtree"


def remove_name(name):
    def raise_missing(*args, **kwargs):
        raise NotImplementedError(f"nearkin has no {name}")

    return raise_missing


REPLACEMENTS = {
    **{
        sklearn_class.__name__: rename_estimator(sklearn_class, nearkin_class)
        for sklearn_class, nearkin_class in [
            (neighbors.KNeighborsClassifier, nk.Classifier),
            (neighbors.RadiusNeighborsClassifier, nk.Classifier),
            (neighbors.KNeighborsRegressor, nk.Regressor),
            (neighbors.RadiusNeighborsRegressor, nk.Regressor),
            (neighbors.NearestNeighbors, nk.NeighborsTransformer),
            (neighbors.KNeighborsTransformer, nk.NeighborsTransformer),
            (neighbors.RadiusNeighborsTransformer, nk.NeighborsTransformer),
            (neighbors.LocalOutlierFactor, nk.OutlierDetector),
            (impute.KNNImputer, nk.Imputer),
        ]
    },
    **{tree.__name__ + bits: tree for tree in (BallTree, KDTree) for bits in ("", "32", "64")},
    **{name: remove_name(name) for name in ("kneighbors_graph", "radius_neighbors_graph")},
    "KNeighborsMixin": KNeighborsMixin,
}


def import_renamed(name, importer_globals=None, importer_locals=None, fromlist=(), level=0):
    """`__import__` for the test modules alone, so that scikit-learn itself is never patched."""
    module = builtins.__import__(name, importer_globals, importer_locals, fromlist, level)
    if not (fromlist and name.startswith("sklearn")):
        return module
    members = {member: getattr(module, member) for member in fromlist}
    if members.get("neighbors") is neighbors:
        members["neighbors"] = SimpleNamespace(**(vars(neighbors) | REPLACEMENTS))
    return SimpleNamespace(**{member: REPLACEMENTS.get(member, value) for member, value in members.items()})


def load_tests(module_name):
    """Return the test functions of a fresh copy of the installed module `module_name`, by name."""
    spec = spec_from_file_location("renamed_" + module_name.rpartition(".")[2], find_spec(module_name).origin)
    module = sys.modules[spec.name] = module_from_spec(spec)  # Some tests pickle its functions.
    module.__builtins__ = vars(builtins) | {"__import__": import_renamed}
    spec.loader.exec_module(module)
    return {name: function for name, function in vars(module).items() if name.startswith("test_")}
