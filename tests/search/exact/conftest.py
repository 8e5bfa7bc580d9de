import pytest

from nearkin.search.exact.ragged import collection


@pytest.fixture
def force_kernels(monkeypatch):
    """Ragged collections use the compiled kernels, however small the job."""
    monkeypatch.setattr(collection, "should_compile", lambda metric, term_count: True)


@pytest.fixture
def force_numpy(monkeypatch):
    """Ragged collections use NumPy, however large the job."""
    monkeypatch.setattr(collection, "should_compile", lambda metric, term_count: False)


@pytest.fixture(params=["force_numpy", "force_kernels"])
def force_each_implementation(request):
    request.getfixturevalue(request.param)
