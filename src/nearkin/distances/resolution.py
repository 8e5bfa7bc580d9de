"""Turn a user's `metric` argument into the `Metric` that suits their items."""

__lazy_modules__ = [
    "nearkin.distances.sparse",
    "nearkin.distances.sparse_callable",
    "nearkin.distances.strings",
]

from collections.abc import Callable, Iterable, Set, Sized
from dataclasses import fields

from nearkin.checks import parse_option_value
from nearkin.distances.base import CallableMetric, ItemFamily, Metric
from nearkin.distances.registry import get_metric_class
from nearkin.distances.sparse import to_bag_metric
from nearkin.distances.sparse_callable import SparseCallableMetric
from nearkin.distances.strings import to_string_metric
from nearkin.errors import InputError

type MetricLike = str | Metric | type[Metric] | Callable[..., float]


def resolve_metric(metric: MetricLike, items: object = None) -> Metric:
    """Return the `Metric` that a `metric` argument specifies.

    Parameters
    ----------
    metric : str, Metric, Metric subclass or callable
        A name, a name with options (`"minkowski:p=3,weights=1 2"`), a metric, or a function of two rows.
    items : optional
        The items to be measured. Several metrics on dense rows have variants for other items, such as cosine
        on a sparse matrix or Hamming on strings, and `items` selects the variant.
    """
    resolved = _instantiate_metric(metric)
    if items is None or resolved.item_family != ItemFamily.DENSE:
        return resolved
    if hasattr(items, "tocsr"):
        if isinstance(resolved, CallableMetric):
            return SparseCallableMetric(resolved.function, type(items.tocsr()))
        return to_bag_metric(resolved, items)
    first_item = _get_first_item(items)
    if isinstance(first_item, str) and resolved.name in ("hamming", "mismatches"):
        return to_string_metric(resolved)
    is_token_list = resolved.name in ("jaccard", "cosine") and isinstance(_get_first_item(first_item), str)
    if isinstance(first_item, str | Set) or is_token_list:
        return to_bag_metric(resolved, items)
    return resolved


def _get_first_item(items: object) -> object:
    """Return the first item of a list or a column, preferring a non-empty one. Return None for a table."""
    is_one_dimensional = isinstance(items, list | tuple) or len(getattr(items, "shape", ())) == 1
    if not (is_one_dimensional and isinstance(items, Iterable)):
        return None
    non_null_items = (item for item in items if item is not None)
    first_item = next(non_null_items, None)
    if isinstance(first_item, Sized) and not len(first_item):
        return next((item for item in non_null_items if isinstance(item, Sized) and len(item)), first_item)
    return first_item


def _instantiate_metric(metric: MetricLike) -> Metric:
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, type):
        return metric()
    if callable(metric):
        return CallableMetric(metric)
    name, _, options = str(metric).partition(":")
    metric_class = get_metric_class(name)
    return metric_class(
        **dict(_parse_option(metric_class, text) for text in options.split(",") if text.strip())
    )


def _parse_option(metric_class: type[Metric], text: str) -> tuple[str, object]:
    """Parse `name=value`, where several values separated by spaces form a list."""
    name, _, value = (part.strip() for part in text.partition("="))
    option_names = [field.name for field in fields(metric_class) if field.init and field.repr]
    if name not in option_names:
        raise InputError(
            f"{metric_class.name} has no option {name!r}. It takes {', '.join(option_names) or 'none'}."
        )
    if not value:
        raise InputError(f"The metric option {name} needs a value, as in {metric_class.name}:{name}=3.")
    values = [parse_option_value(word) for word in value.split()]
    return name, values if len(values) > 1 else values[0]
