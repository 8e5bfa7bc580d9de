"""A table that contains its own target, split into the arguments of a fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from nearkin.columns import IgnoreReason, Schema, Task
from nearkin.columns.overrides import resolve_overrides
from nearkin.data import Table, TableColumn, TableLike, find_column, ingest_table
from nearkin.data.sample_weights import get_declared_weights
from nearkin.errors import InputError
from nearkin.learn.encoders.factory import infer_schema
from nearkin.learn.fit import fit_model
from nearkin.learn.model import Model
from nearkin.learn.multi_output import infer_target_schema
from nearkin.learn.settings import Settings
from nearkin.learn.training.targets import TargetSchema
from nearkin.log import log_warnings
from nearkin.prepare.profiling.leakage import find_target_leaks


class PredictionProblem(NamedTuple):
    """The features, targets, weights and groups of one table."""

    table: Table  # without the targets
    y: Table
    target_schema: TargetSchema
    settings: Settings
    weights: TableColumn | None
    groups: TableColumn | None
    column_names: list[str]  # of the whole input, including the targets

    @classmethod
    def from_table(
        cls,
        table: TableLike,
        target: str | int | Sequence[str],
        settings: Settings,
        task: Task | None = None,
        row_weight: str | None = None,
        group: str | None = None,
    ) -> Self:
        """Split `table` by column names. The columns `row_weight` and `group` are not used as features."""
        table = ingest_table(table)
        names = table.column_names
        requested = [target] if isinstance(target, str | int) else list(target)
        # Integer labels would otherwise pass for column indices.
        if len(requested) == len(table) > 1 and len(requested) > min(
            len(names), len(set(map(str, requested)))
        ):
            raise InputError(
                f"`target` must name a column, but it has a value for each of the {len(table):,} rows. Add "
                "those values to the table as a column, and pass its name."
            )
        target_names = list(dict.fromkeys(find_column(names, str(name)) for name in requested))
        if not target_names:
            raise InputError(f"`target` must name a column to predict; got {target!r}.")
        if not len(table):
            raise InputError("The table has no rows. Add some.")
        weights, groups = (
            None if name is None else table.get_column(find_column(names, name))
            for name in (row_weight, group)
        )
        weights = get_declared_weights(table) if weights is None else weights
        columns = {find_column(names, str(name)): kind for name, kind in (settings.columns or {}).items()}
        columns |= {column.name: "ignore" for column in (weights, groups) if column is not None}
        target_columns = {name: columns.pop(name) for name in target_names if name in columns}
        overrides = resolve_overrides(target_columns, target_names)
        if ignored := [name for name, override in overrides.items() if override.is_ignored]:
            raise InputError(
                f"The target cannot also be dropped, or give the weights or groups, but {ignored[0]!r} does. "
                "Choose another column."
            )
        kinds = [override.traits for override in overrides.values() if override.traits]
        if task is None and kinds:
            task = "regression" if all(kind.is_quantitative for kind in kinds) else "classification"
        y = table.select_columns(target_names)
        target_schema = infer_target_schema(
            y if len(target_names) > 1 else y.get_column(target_names[0]), task
        )
        settings = replace(settings, columns=columns or None)
        return cls(table.drop_columns(target_names), y, target_schema, settings, weights, groups, names)

    def infer_schema(self) -> Schema:
        """Infer the feature columns, and report those that are ignored or that leak the target."""
        schema = infer_schema(self.table, self.settings)
        self._report_leaks(schema)
        return schema

    def fit(self) -> Model:
        """Fit a model on all rows, and report the columns that leak the target."""
        model = fit_model(
            self.table, self.y, self.settings, None, self.weights, self.groups, self.target_schema
        )
        if model.schema:  # Precomputed distances have none.
            self._report_leaks(model.schema)
        return model

    def build_file_schema(self, model: Model) -> Schema:
        """Return the model's schema with the targets at their original positions, for reading a test file."""
        assert model.schema
        columns = {column.name: column for column in model.schema.columns}
        for target in self.target_schema.columns:
            columns[target.name] = target.column.to_ignored(IgnoreReason.NOT_SELECTED)
        return replace(model.schema, columns=tuple(columns[name] for name in self.column_names))

    def _report_leaks(self, schema: Schema) -> None:
        for target, y in zip(self.target_schema.columns, self.y, strict=True):
            log_warnings(find_target_leaks(schema, self.table, target, y))
