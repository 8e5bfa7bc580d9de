"""The distances, each defined once, in NumPy.

A `Metric` validates and encodes items, and computes distances between encoded items. It also declares its
capabilities, so that code outside this package never has to test for a concrete metric. There are three
kinds:

- `TermMetric`, for dense rows: a term for each column, a reduction of the terms, and a final step. On arrays,
  that definition serves small jobs. Traced (`tracing`), it is the source of every CPU and GPU kernel.
- `RaggedMetric`, for items of any length: strings and series, and the bags of weighted keys (`BagMetric`)
  that sparse rows, sets, texts and graphs become.
- `CompositeMetric`: a weighted sum of other metrics, each on one part of an item.

`Precomputed` stands apart: its items are rows of distances, so it computes none.

Each distance family has its own module. `registry` maps names to classes, and `resolution` turns a user's
`metric` argument into an instance.

To add a distance, subclass `TermMetric` (`canberra.py` is the shortest example). Outside this package, apply
`register_metric`. A built-in one is instead listed in `registry.py` and in `storage/saved_types.py`.
"""

from nearkin.distances.base import AXIOMS, ItemFamily, Metric
from nearkin.distances.registry import get_metric_class, get_metric_names, register_metric, unregister_metric
from nearkin.distances.resolution import MetricLike, resolve_metric
from nearkin.distances.term_metric import TermMetric, Termwise

__all__ = [
    "AXIOMS",
    "ItemFamily",
    "Metric",
    "MetricLike",
    "TermMetric",
    "Termwise",
    "get_metric_class",
    "get_metric_names",
    "register_metric",
    "resolve_metric",
    "unregister_metric",
]
