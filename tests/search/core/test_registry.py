from dataclasses import dataclass

import pytest

import nearkin as nk
from nearkin.search.core import registry
from nearkin.search.exact.dense.collection import DenseCollection


class CustomCollection(DenseCollection):
    pass


@dataclass(frozen=True)
class CustomMetric(nk.Euclidean):
    item_family = "custom"


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_families", dict(registry._families))
    monkeypatch.setattr(registry, "_backends", list(registry._backends))


def test_registered_family_serves_its_metrics_and_only_exactly():
    registry.register_family("custom", lambda: CustomCollection)
    assert type(nk.Index([[0.0]], CustomMetric(), recall=0.9)._collection) is CustomCollection
    with pytest.raises(nk.InputError, match="method='ivf' does not support"):
        nk.Index([[0.0]], CustomMetric(), method="ivf", recall=0.9)


def test_registered_backend_serves_only_the_items_that_it_accepts():
    registry.register_backend(
        lambda items, metric, options: isinstance(items, tuple), lambda: CustomCollection
    )
    assert type(nk.Index(([0.0],))._collection) is CustomCollection
    assert type(nk.Index([[0.0]])._collection) is DenseCollection
