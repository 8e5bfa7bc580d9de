"""Create the collection for a metric and a set of options. `search/catalog.py` has the built-in entries.

Entries hold functions that import their classes, so a job loads only the modules that it uses.
"""

from collections.abc import Callable
from typing import NamedTuple

from nearkin.distances import Metric
from nearkin.errors import InputError
from nearkin.search.core.collection import Collection
from nearkin.search.core.options import APPROXIMATE_METHODS, DEFAULT_OPTIONS, IndexOptions
from nearkin.search.core.request import ItemSequence

type CollectionLoader = Callable[[], type[Collection]]
type CollectionWrapper = Callable[[Collection], Collection]
type BackendPredicate = Callable[[object, Metric, IndexOptions], bool]


class _Family(NamedTuple):
    load_collection_type: CollectionLoader
    wrap_approximate: CollectionWrapper | None


_families: dict[str, _Family] = {}
_backends: list[tuple[BackendPredicate, CollectionLoader]] = []


def register_family(
    item_family: str, load_collection_type: CollectionLoader, approximate: CollectionWrapper | None = None
) -> None:
    """Register the in-memory collection for the metrics of one item family.

    Parameters
    ----------
    item_family
        The metrics' `item_family`.
    load_collection_type
        Imports and returns the class of the exact collection.
    approximate
        Wraps an exact collection for a recall below 1. With None, the family is always searched exactly.
    """
    _families[item_family] = _Family(load_collection_type, approximate)


def register_backend(accepts: BackendPredicate, load_collection_type: CollectionLoader) -> None:
    """Register a collection that keeps items elsewhere than in memory. It searches exactly.

    Parameters
    ----------
    accepts
        Called with (items, metric, options). The first registered back end that returns True is used.
    load_collection_type
        Imports and returns the class of the collection.
    """
    _backends.append((accepts, load_collection_type))


def create_collection(
    items: object, metric: Metric, options: IndexOptions = DEFAULT_OPTIONS, *, copy: bool = False
) -> Collection:
    """Fit `metric` on the user's `items` and store them. With `copy`, share no memory with `items`."""
    collection_type, wrap = _resolve_entry(items, metric, options)
    collection = collection_type.from_items(items, metric, options, copy)
    return wrap(collection) if wrap else collection


def create_encoded_collection(
    items: ItemSequence, metric: Metric, options: IndexOptions = DEFAULT_OPTIONS
) -> Collection:
    """Store `items` that the fitted `metric` has already encoded."""
    collection_type, wrap = _resolve_entry(items, metric, options)
    collection = collection_type(items, metric, options)
    return wrap(collection) if wrap else collection


def _resolve_entry(
    items: object, metric: Metric, options: IndexOptions
) -> tuple[type[Collection], CollectionWrapper | None]:
    family = _families[metric.item_family]
    if options.method in APPROXIMATE_METHODS and family.wrap_approximate is None:
        raise InputError(
            f'method={options.method!r} does not support metric {metric.name}. Use method="auto".'
        )
    for accepts, load_collection_type in _backends:
        if accepts(items, metric, options):
            return load_collection_type(), None
    return family.load_collection_type(), family.wrap_approximate if options.is_approximate else None
