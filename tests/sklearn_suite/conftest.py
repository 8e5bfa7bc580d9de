"""scikit-learn's fixtures, and the enforcement of `outcomes.REASONS`."""

import re
import traceback

import numpy as np
import pytest

from tests.sklearn_suite import adapter
from tests.sklearn_suite.outcomes import SuiteCase, find_reason

CASES = pytest.StashKey[list[SuiteCase]]()


class ExpectedFailureError(Exception):
    """A test failed with the error that its reason names."""


def pytest_configure(config):
    config.addinivalue_line("markers", "thread_unsafe: scikit-learn's marker, which has no effect here")
    config.addinivalue_line("filterwarnings", "ignore:Passing a non-Collection iterable to parametrize")


@pytest.fixture
def global_dtype():
    """scikit-learn's default. It runs float32 only on request."""
    return np.float64


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture
def collected_cases(request):
    """All collected cases, including those that do not apply or that `-k` deselects."""
    return request.config.stash[CASES]


def identify_case(item):
    if not (file_name := getattr(getattr(item, "cls", None), "sklearn_file_name", None)):
        return None
    return SuiteCase(file_name, item.originalname, item.name.partition("[")[2].removesuffix("]"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    config.stash[CASES], applicable_items = [], []
    for item in items:
        reason = None
        if case := identify_case(item):
            config.stash[CASES].append(case)
            reason = find_reason(case)
        if reason and reason.error:
            item.add_marker(pytest.mark.xfail(reason=reason.text, raises=ExpectedFailureError, strict=True))
        if not reason or reason.error:
            applicable_items.append(item)
    items[:] = applicable_items


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A case must fail for its reason, or else pass without a skip, after it has reached nearkin."""
    if not (case := identify_case(item)):
        return (yield)
    adapter.called_methods.clear()
    try:
        result = yield
    except pytest.skip.Exception as skip:
        pytest.fail(f"A skipped case would count as a pass. Give it a reason: {skip}")
    except (Exception, pytest.fail.Exception) as error:
        if (reason := find_reason(case)) and re.search(
            reason.error, "".join(traceback.format_exception(error))
        ):
            raise ExpectedFailureError(reason.text) from error
        raise
    assert adapter.called_methods, "The case never reached nearkin, so it needs a reason."
    return result
