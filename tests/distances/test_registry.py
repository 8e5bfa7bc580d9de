"""A metric that is defined and registered outside nearkin works wherever a built-in one does."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import nearkin as nk
from nearkin.distances import (
    TermMetric,
    get_metric_class,
    get_metric_names,
    register_metric,
    unregister_metric,
)
from tests import oracle
from tests.hard_data import make_hard_rows
from tests.methods import force_method


@dataclass(frozen=True)
class Logarithmic(TermMetric):
    name = "logarithmic"
    offset: float = 1.0

    def compute_term(self, a, b, *parameters):
        return np.log(self.offset + abs(a - b))


@pytest.fixture
def registered_metric():
    register_metric(Logarithmic)
    yield
    unregister_metric("logarithmic")


def run_python(script, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.usefixtures("registered_metric")
@pytest.mark.parametrize("method", ["numpy", "direct", "kdtree"])
def test_registered_metric_by_name_with_options_matches_the_oracle(method):
    items, queries = make_hard_rows("gaussian", 500, 3)
    expected = oracle.compute_distance_matrix(
        queries, items, lambda a, b: np.log(2 + abs(a - b)).sum(axis=-1)
    )
    with force_method(method) as make_index:
        oracle.assert_nearest(make_index(items, "Logarithmic:offset=2").search(queries, 3), expected)


@pytest.mark.usefixtures("registered_metric")
@pytest.mark.parametrize("method", ["numpy", "direct"])
def test_registered_metric_that_returns_nan_raises(method):
    with force_method(method) as make_index, pytest.raises(nk.InputError, match="NaN for some pair"):
        make_index([[0.0], [5.0]], "logarithmic:offset=-1").search([[0.0]], 1)


@pytest.mark.usefixtures("registered_metric")
def test_saved_index_loads_in_a_new_process_only_after_registration(tmp_path):
    path = tmp_path / "index.nk"
    nk.Index([[0.0], [5.0]], "logarithmic:offset=2").save(path)
    load = "import sys, nearkin as nk; print(nk.load(sys.argv[1]).metric)"
    assert "'metric.logarithmic'" in run_python(load, path).stderr
    register = f"from {__name__} import Logarithmic, register_metric; register_metric(Logarithmic); "
    assert run_python(register + load, path).stdout == "Logarithmic(offset=2)\n"


def test_term_metric_with_untraceable_function_raises_on_small_input():
    @dataclass(frozen=True)
    class Untraceable(TermMetric):
        name = "untraceable"

        def compute_term(self, a, b, *parameters):
            return np.log1p(abs(a - b))

    with pytest.raises(nk.InputError, match=r"cannot use np\.log1p"):
        nk.distance([0], [1], Untraceable())


def test_save_index_with_unregistered_metric_names_the_registry(tmp_path):
    @dataclass(frozen=True)
    class Unregistered(Logarithmic):
        name = "unregistered"

    with pytest.raises(nk.InputError, match="register_metric"):
        nk.Index([[0.0], [1.0]], Unregistered()).save(tmp_path / "index.nk")


def test_unregister_metric_removes_the_name():
    register_metric(register_metric(Logarithmic))  # registering the same class again is allowed
    assert get_metric_names()[-1] == "logarithmic"
    unregister_metric("logarithmic")
    with pytest.raises(nk.InputError, match="no metric 'logarithmic'"):
        get_metric_class("logarithmic")
    with pytest.raises(nk.InputError, match="got 'euclidean'"):
        unregister_metric("euclidean")


@pytest.mark.usefixtures("registered_metric")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "already in use") for name in ("euclidean", "l2", "auto", "logarithmic")),
        *((name, "lower-case letters") for name in ("Upper", "a:b", None)),
    ],
)
def test_register_metric_with_an_invalid_name_raises(name, message):
    with pytest.raises(nk.InputError, match=message):
        register_metric(type("Other", (TermMetric,), {"name": name}))


def test_register_metric_with_an_instance_raises():
    with pytest.raises(nk.InputError, match="must be a subclass of Metric"):
        register_metric(Logarithmic())


@pytest.mark.parametrize("name", get_metric_names())
def test_built_in_metric_is_registered_under_its_own_name(name):
    assert get_metric_class(name).name == name


@pytest.mark.skipif(sys.version_info < (3, 15), reason="older versions import every metric eagerly")
def test_resolve_metric_imports_only_the_requested_family():
    script = """if True:
        import sys
        from nearkin.distances import get_metric_class, get_metric_names, resolve_metric
        resolve_metric("manhattan", [[1, 2]])
        loaded = set(sys.modules)
        print(*loaded & {"scipy", *(get_metric_class(name).__module__ for name in get_metric_names())})
    """
    assert run_python(script).stdout.split() == ["nearkin.distances.minkowski"]
