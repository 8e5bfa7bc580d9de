"""What a worker stores of a sharded model, besides its part of the index."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.distributed.examples import Examples, RowValues
from nearkin.distributed.worker_log import capture_log
from nearkin.errors import InputError
from nearkin.learn.add import embed_new_rows
from nearkin.learn.model import Model
from nearkin.learn.training.groups import hash_group_labels
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.learn.training.targets import validate_sample_weights
from nearkin.learn.training.training_set import LabeledRows
from nearkin.learn.voting.index import Points
from nearkin.search.backends.blocked_rows import offset_row_errors
from nearkin.search.backends.dask.tasks import estimate_byte_size
from nearkin.validation.targets import WeightedTargets


class ShardSummary(NamedTuple):
    """What the client needs to know about a shard."""

    point_count: int
    row_count: int
    total_weight: float
    target_mean: np.ndarray
    point_field_names: frozenset[str]  # the fields that are not None
    row_field_names: frozenset[str]


@dataclass(frozen=True)
class TrainingShard:
    """The array fields of a `VotingIndex` and of a `TrainingSet`. Indices in them are shard-local."""

    point_fields: dict[str, np.ndarray]
    row_fields: dict[str, RowValues]
    summary: ShardSummary

    def __sizeof__(self) -> int:
        return sum(map(estimate_byte_size, [*self.point_fields.values(), *self.row_fields.values()]))

    def get_point_field(self, name: str) -> np.ndarray:
        """An optional field that only other shards have gets the values that None stands for."""
        if name in self.point_fields:
            return self.point_fields[name]
        if name == "slot_counts":
            return np.ones(self.summary.point_count)
        assert name == "target_std"
        return np.zeros(self.point_fields["values"].shape)

    def get_row_field(self, name: str) -> RowValues:
        return self.row_fields[name]


def encode_targets(model: Model, examples: Examples) -> tuple[WeightedTargets, int]:
    """Return the targets of `examples` under `model`, and the number of rows that have none."""
    assert examples.y is not None
    with capture_log():
        values, is_labeled = model.target_schema.encode_values(examples.y, len(examples))
    class_count = len(model.target_schema.classes)
    if class_count and (values < 0).any():
        raise InputError(
            f"The target has more than {class_count:,} classes, too many for a fit on a cluster. "
            "If its values are quantities, use regression."
        )
    weights = validate_sample_weights(examples.weights, len(values)) * is_labeled
    return WeightedTargets(values, weights, class_count), int((~is_labeled).sum())


def build_training_shard(
    model: Model, use_repeat_counts: bool, piece_starts: list[int], pieces: list[Examples]
) -> tuple[Points, TrainingShard] | tuple[None, None]:
    """Return the distinct points of `pieces` and their shard, or None twice if every row has weight 0."""
    examples = Examples.concatenate(pieces)
    targets, _ = encode_targets(model, examples)
    class_factors = 1 if model.class_weights is None else model.class_weights[targets.values]
    if not (targets.weights * class_factors).any():
        return None, None
    with offset_row_errors(piece_starts[0]), capture_log():
        data = examples.ingest_rows(model.settings.id)
        group_hashes = hash_group_labels(examples.groups, len(examples))
        rows = LabeledRows.from_input(data, targets, model.class_weights, group_hashes)
        # Dask runs a task on each of a worker's threads, so a task uses one.
        merged = embed_new_rows(model, rows, use_repeat_counts, thread_count=1)
        training_set = rows.to_training_set(model.schema, model.settings.kept_column_names)
    point_fields = {
        name: values for name, values in merged._asdict().items() if name != "points" and values is not None
    }
    row_fields = {
        name: values.frame if isinstance(values, StoredFrame) else values
        for name, values in vars(training_set).items()
        if name != "input_row_count" and values is not None
    }
    summary = ShardSummary(
        point_count=len(merged.weights),
        row_count=len(training_set),
        total_weight=training_set.weights.sum(),
        target_mean=rows.targets.compute_mean(),
        point_field_names=frozenset(point_fields),
        row_field_names=frozenset(row_fields),
    )
    return merged.points, TrainingShard(point_fields, row_fields, summary)
