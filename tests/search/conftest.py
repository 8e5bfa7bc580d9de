import pytest

from tests.methods import METHODS, force_method


@pytest.fixture(params=METHODS)
def make_index(request):
    """An `Index` factory. The test runs once for each exact method for dense rows."""
    with force_method(request.param) as factory:
        yield factory
