"""Apply steps to a whole table whose result is written to a file: `nearkin convert` and `nearkin reduce`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import polars as pl

from nearkin.checks import check_choice
from nearkin.columns import ColumnOverrides, KindOverride, Schema
from nearkin.data import Table, find_column
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list
from nearkin.log import log_info
from nearkin.prepare.scaling import ScaleMethod
from nearkin.prepare.steps.base import Step
from nearkin.prepare.steps.chain import StepChain
lazy from nearkin.prepare.spectral import spectral_coordinates
lazy from nearkin.prepare.steps.decomposition import PCA, SVD, build_projection_steps
lazy from nearkin.prepare.steps.selection import Select


def convert_table(
    table: Table,
    steps: Sequence[Step | str],
    target: str | None = None,
    columns: ColumnOverrides | None = None,
    training_table: Table | None = None,
) -> pl.DataFrame:
    """Fit `steps` on `training_table`, or else on `table`, and transform `table`.

    The `target` column, and every column that no step changes, keeps its raw cells.
    """
    fit_table = table if training_table is None else training_table
    kinds: dict[str, KindOverride] = {str(name): kind for name, kind in (columns or {}).items()}
    y = None
    if target is not None:
        y = fit_table.get_column(find_column(fit_table.column_names, target))
        kinds[y.name] = "ignore"
    chain, result = StepChain.fit(steps, fit_table, y, kinds)
    for step in chain.steps:
        if step.changes_values:
            input_names = format_list(column.name for column in step.schema_.used_columns)
            log_info(f"{step!r} created {format_count(len(step.origins_), 'column')} from {input_names}.")
    result = result if training_table is None else chain.transform(table)
    if not any(step.changes_values for step in chain.steps):  # A selection outputs parsed values.
        result = table.select_columns(result.column_names)
    return result.cells


def infer_training_schema(training_table: Table | None, columns: ColumnOverrides | None) -> Schema | None:
    """Return the schema with which to read a file so that its columns are parsed as in `training_table`."""
    return (
        None if training_table is None else Schema.describe_table(training_table, columns, keep_numeric=True)
    )


def convert_network(edges: Table, parameters: Mapping[str, Any]) -> pl.DataFrame:
    """Call `spectral_coordinates` with `parameters` from the command line."""
    if unknown_names := parameters.keys() - {"count", "weight"}:
        raise InputError(
            f"The step spectral has no setting {format_list(sorted(unknown_names))}. "
            "Its settings are 'count' and 'weight'."
        )
    return spectral_coordinates(edges, **parameters)


def build_reduction_steps(
    table: Table,
    method: str,
    keep: float | None,
    scale: ScaleMethod | Literal["none"] | None,
    columns: ColumnOverrides,
) -> list[Step]:
    """Return the steps of `nearkin reduce`. None for `keep` or `scale` selects the method's default."""
    check_choice("method", method, ("pca", "svd", "select"))
    if method == "select":
        return [Select().set_params(count=keep)]
    step_class = PCA if method == "pca" else SVD
    schema = Schema.infer(table, columns, keep_numeric=True)
    return build_projection_steps(
        schema, keep, None if scale == "none" else scale or step_class.scale, step_class
    )
