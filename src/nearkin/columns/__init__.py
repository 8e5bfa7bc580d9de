"""The kind of each column of a table, and the encoding of its cells as numbers.

`inference` collects what is known of a column as `ColumnEvidence`, and asks each `Kind` in turn whether it
applies; the first that does gives its reason. The result is a `Schema` of fitted `Column`s: plain data,
which parses and encodes new rows as the training rows were. `Target` does the same for the predicted column.

`kinds/` has one file for each kind. A scalar kind encodes a cell as one number. A structured kind, such as
text, proposes metrics of its own. Code outside this package reads a kind's capabilities (`Column.traits`)
and never compares its name, so a kind added with `register_kind` works in every command.
"""

from nearkin.columns.column import Column
from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.base import Kind
from nearkin.columns.kinds.ignore import IgnoreReason
from nearkin.columns.kinds.registry import (
    get_kind,
    list_kinds,
    list_kinds_for_metric,
    register_kind,
    unregister_kind,
)
from nearkin.columns.kinds.structured import MetricCandidate, StructuredKind
from nearkin.columns.overrides import ColumnOverrides, KindOverride, parse_override
from nearkin.columns.schema import Schema
from nearkin.columns.target import Target, Task
from nearkin.columns.target_statistics import TargetStatistics

__all__ = [
    "Column",
    "ColumnEvidence",
    "ColumnOverrides",
    "IgnoreReason",
    "Kind",
    "KindOverride",
    "MetricCandidate",
    "Schema",
    "StructuredKind",
    "Target",
    "TargetStatistics",
    "Task",
    "get_kind",
    "list_kinds",
    "list_kinds_for_metric",
    "parse_override",
    "register_kind",
    "unregister_kind",
]
