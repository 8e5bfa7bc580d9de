"""A model whose per-row arrays are `RemoteArray`s, and whose index is sharded."""

from dataclasses import fields
from typing import Any, NoReturn

import numpy as np
import polars as pl

from nearkin.distributed.remote_array import RemoteArray
from nearkin.errors import InputError
from nearkin.learn.model import Model
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.learn.training.training_set import TrainingSet
from nearkin.learn.voting.index import VotingIndex


class ShardedTrainingSet(TrainingSet):
    def get_cells(self, rows: np.ndarray) -> pl.DataFrame:
        items: object = self.items
        assert isinstance(items, RemoteArray)
        return items.fetch_cells(rows)

    def check_local_rows(self, method_name: str) -> NoReturn:
        raise InputError(
            f"`{method_name}` does not support a model whose rows are on a cluster. Fit it again, or save "
            "and load it, which brings the rows into this process."
        )


class ShardedModel(Model):
    """When saved or pickled, it becomes an ordinary model with all its rows."""

    def to_storable(self) -> Model:
        return self._fetch_model().to_storable()

    def __reduce__(self) -> tuple[type[Model], tuple[object, ...]]:
        return Model, tuple(get_field_values(self._fetch_model()).values())

    def _fetch_model(self) -> Model:
        local_fields: dict[str, Any] = {
            "voting_index": VotingIndex(**_fetch_field_values(self.voting_index)),
            "training_set": TrainingSet(**_fetch_field_values(self.training_set)),
        }
        return Model(**get_field_values(self) | local_fields)


def get_field_values(instance: Model | VotingIndex | TrainingSet) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, copy nothing."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _fetch_field_values(instance: VotingIndex | TrainingSet) -> dict[str, Any]:
    field_values = get_field_values(instance)
    for name, value in field_values.items():
        if isinstance(value, RemoteArray):
            rows = value.fetch_all()
            field_values[name] = StoredFrame(rows) if isinstance(rows, pl.DataFrame) else rows
    return field_values
