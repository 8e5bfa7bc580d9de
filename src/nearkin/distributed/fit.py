"""Fit a model on a sample, and replace its training rows with all the rows on the cluster."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import getitem, methodcaller
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from nearkin.columns import Task
from nearkin.distributed.examples import Examples, partition_examples
from nearkin.distributed.remote_array import RemoteArray
from nearkin.distributed.sample import SampleFitter, compute_sample_size, fit_on_sample
from nearkin.distributed.sharded_model import ShardedModel, ShardedTrainingSet, get_field_values
from nearkin.distributed.training_shard import (
    ShardSummary,
    TrainingShard,
    build_training_shard,
    encode_targets,
)
from nearkin.errors import InputError
from nearkin.learn.fit import fit_model
from nearkin.learn.model import Model
from nearkin.learn.settings import Settings
from nearkin.learn.training.targets import ingest_targets
from nearkin.learn.voting.index import VotingIndex
from nearkin.search import Index
from nearkin.search.backends.dask.partitions import Partitions
from nearkin.search.backends.dask.tasks import compute_tasks, make_task, persist_tasks


class _WeightSummary(NamedTuple):
    class_totals: np.ndarray  # empty in regression
    unlabeled_count: int
    are_integers: bool


class _ShardTasks(NamedTuple):
    """Points and shard are separate tasks, so that the points can be released once they are indexed."""

    points: Delayed
    shard: Delayed
    summary: ShardSummary
    input_start: int  # the number of its first row in the user's input


def fit_on_cluster(
    X: object, y: object, settings: Settings, task: Task | None, sample_weight: object, groups: object
) -> Model:
    """Like `fit_model`, where `X` is a Dask array, dataframe or bag. The other inputs may be too."""
    examples = partition_examples(X, y, sample_weight, groups)
    return fit_examples(examples, partial(_fit_sample, settings, task), settings.seed)


def fit_examples(examples: Partitions[Examples], fit_sample: SampleFitter[Model], seed: int) -> Model:
    """Return a `ShardedModel`, or, if the sample holds every row, the model that one machine would fit."""
    model_task = fit_on_sample(examples, fit_sample, seed)
    if compute_sample_size(examples) == examples.row_count:
        return compute_tasks([model_task])[0]
    (model,) = compute_tasks([make_task(_drop_training_rows)(model_task)])

    summaries = examples.map_partitions(partial(_summarize_weights, model))
    model.target_schema.report_unlabeled_rows(sum(summary.unlabeled_count for summary in summaries))
    class_totals = np.sum([summary.class_totals for summary in summaries], axis=0)
    model.class_weights = model.target_schema.compute_class_weights(
        model.settings.class_weight, np.arange(len(class_totals)), class_totals
    )
    use_repeat_counts = all(summary.are_integers for summary in summaries)
    return _assemble_model(model, _build_shards(model, examples, use_repeat_counts), examples.row_count)


def _fit_sample(settings: Settings, task: Task | None, sample: Examples) -> Model:
    data, y = sample.ingest_rows(settings.id), ingest_targets(sample.y)
    return fit_model(data, y, settings, task, sample.weights, sample.groups)


def _drop_training_rows(model: Model) -> Model:
    """Return only what the model learned. `_assemble_model` restores the two fields that are removed."""
    with suppress(InputError):  # A single distinct row cannot be calibrated.
        model.get_calibration()
    # The folds of `fold_coefficients` refer to the sample's rows.
    return replace(model, voting_index=None, training_set=None, fold_coefficients=None)  # type: ignore[arg-type]


def _summarize_weights(model: Model, examples: Examples) -> _WeightSummary:
    (values, weights, class_count), unlabeled_count = encode_targets(model, examples)
    class_totals = np.bincount(values, weights, class_count) if class_count else np.empty(0)
    return _WeightSummary(class_totals, unlabeled_count, are_integers=not (weights % 1).any())


def _build_shards(model: Model, examples: Partitions[Examples], use_repeat_counts: bool) -> list[_ShardTasks]:
    """Embed all the examples on the workers. Shards in which every row has weight 0 are left out."""
    tasks, starts = examples.make_shard_tasks(partial(build_training_shard, model, use_repeat_counts))
    persisted = persist_tasks([make_task(getitem)(task, index) for task in tasks for index in (0, 1)])
    point_tasks, shard_tasks = persisted[::2], persisted[1::2]
    summaries = compute_tasks([make_task(getattr)(task, "summary", None) for task in shard_tasks])
    shards = map(_ShardTasks, point_tasks, shard_tasks, summaries, starts[:-1].tolist(), strict=True)
    return [shard for shard in shards if shard.summary is not None]


def _assemble_model(model: Model, shards: list[_ShardTasks], input_row_count: int) -> ShardedModel:
    tasks, summaries = [shard.shard for shard in shards], [shard.summary for shard in shards]
    point_starts = np.cumsum([0, *(summary.point_count for summary in summaries)]).tolist()
    row_starts = np.cumsum([0, *(summary.row_count for summary in summaries)]).tolist()
    by_point, by_row = (
        Partitions[TrainingShard](tasks, point_starts),
        Partitions[TrainingShard](tasks, row_starts),
    )

    point_fields: dict[str, Any] = {"slot_counts": None, "target_std": None}
    for name in frozenset().union(*(summary.point_field_names for summary in summaries)):
        point_fields[name] = RemoteArray(
            by_row if name == "member_rows" else by_point,
            methodcaller("get_point_field", name),
            row_starts if name in ("member_rows", "member_starts") else None,
        )
    row_fields: dict[str, Any] = {"ids": None}
    input_starts = [shard.input_start for shard in shards]
    for name in frozenset.intersection(*(summary.row_field_names for summary in summaries)):
        value_offsets = input_starts if name == "row_numbers" else None
        row_fields[name] = RemoteArray(by_row, methodcaller("get_row_field", name), value_offsets)

    points = Partitions.from_tasks(shard.points for shard in shards)
    index = Index(points, model.encoder.metric, **model.settings.search_options)
    means, weights = zip(*((summary.target_mean, summary.total_weight) for summary in summaries), strict=True)
    sharded_fields: dict[str, Any] = {
        "voting_index": VotingIndex(index, **point_fields),
        "training_set": ShardedTrainingSet(input_row_count=input_row_count, **row_fields),
        "target_mean": np.average(means, axis=0, weights=weights),
    }
    return ShardedModel(**get_field_values(model) | sharded_fields)
