"""scikit-learn's own tests, run against nearkin. Each generated class holds those of one installed module."""

import pkgutil
from pathlib import Path

import pytest
from sklearn.neighbors import tests as neighbors_tests

from tests.sklearn_suite.adapter import load_tests
from tests.sklearn_suite.outcomes import find_unused_patterns, format_outcomes

pytestmark = [pytest.mark.usefixtures("small_jobs_in_numpy"), pytest.mark.filterwarnings("ignore")]

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "scikit-learn.md"
MODULE_NAMES = [
    *(
        module.name
        for module in pkgutil.iter_modules(neighbors_tests.__path__, neighbors_tests.__name__ + ".")
    ),
    "sklearn.impute.tests.test_knn",
]


def build_test_class(module_name):
    short_name = module_name.rpartition(".")[2]
    functions = {name: staticmethod(function) for name, function in load_tests(module_name).items()}
    return type(
        short_name.title().replace("_", ""), (), functions | {"sklearn_file_name": f"{short_name}.py"}
    )


globals().update({test_class.__name__: test_class for test_class in map(build_test_class, MODULE_NAMES)})


def test_manual_lists_every_case_that_does_not_pass(collected_cases):
    if len({case.file_name for case in collected_cases}) < len(MODULE_NAMES):
        pytest.skip("the totals need the whole file to be collected")
    assert find_unused_patterns(collected_cases) == []
    expected = format_outcomes(collected_cases)
    assert expected in MANUAL_PAGE.read_text(encoding="utf-8"), f"{MANUAL_PAGE.name} must hold:\n{expected}"
