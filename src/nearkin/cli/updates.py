"""What `nearkin add` and `nearkin remove` do to a saved model or table index."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.cli.file_lock import lock_saved_file
from nearkin.cli.options import ReadFlags, collect_keywords
from nearkin.cli.render.terminal import print_message
from nearkin.columns import Schema, Target
from nearkin.data import Table, TableColumn, find_column, match_columns
from nearkin.errors import InputError
from nearkin.files import read_table
from nearkin.formatting import format_count, format_list
from nearkin.learn.add import add_rows
from nearkin.learn.model import Model
from nearkin.learn.remove import remove_rows
from nearkin.learn.training.ids import format_ids
from nearkin.log import log_warning
from nearkin.storage import is_saved_object, load_object, save_object
lazy from nearkin.table_search import TableIndex


class RoleColumns(NamedTuple):
    """The names of the columns that are not features."""

    targets: Sequence[str] | None
    row_weight: str | None
    group: str | None


class _FittedColumns(NamedTuple):
    """A value for `like=` that needs no scikit-learn estimator."""

    schema_: Schema | None
    target_: Target


def add_to_file(path: str, data: str, read_flags: ReadFlags, roles: RoleColumns, replaces_ids: bool) -> None:
    """Add the rows of the file `data` to the model or table index at `path`."""
    with _open_for_update(path) as saved:
        old_count = _count_stored_rows(saved)
        if isinstance(saved, Model):
            model = _add_to_model(saved, data, read_flags, roles, replaces_ids)
            added_count, new_count = _count_new_rows(model, saved), len(model.training_set)
            save_object(path, model.to_storable())
        else:
            if any(roles):
                raise InputError(
                    f"{path} holds a table index, which takes no --target, --row-weight or --group."
                )
            overrides = {saved.id: "ignore"} if saved.id and not saved.schema_ else None
            table = read_flags.read_table(data, overrides, like=saved.schema_)
            saved.add(table, replace=replaces_ids)
            added_count, new_count = len(table), len(saved)
            saved.save(path)
    replaced = (
        f", in place of {replaced_count:,}" if (replaced_count := old_count + added_count - new_count) else ""
    )
    print_message(f"Added {format_count(added_count, 'row')}{replaced}. {path} now has {new_count:,}.")


def remove_from_file(
    path: str, ids: Sequence[str], ids_path: str | None, read_flags: ReadFlags, refit: bool
) -> None:
    """Remove the rows with `ids`, and with those of the file `ids_path`, from the file at `path`."""
    with _open_for_update(path) as saved:
        old_count, all_ids = _count_stored_rows(saved), pl.Series(ids, dtype=pl.String)
        if ids_path is not None:
            all_ids.append(_read_ids(ids_path, _get_id_name(saved), read_flags))
        if isinstance(saved, Model):
            saved = remove_rows(saved, all_ids, refit)
            save_object(path, saved.to_storable())
        else:
            saved.remove(all_ids, refit=refit)
            saved.save(path)
    new_count = _count_stored_rows(saved)
    print_message(f"Removed {format_count(old_count - new_count, 'row')}. {path} now has {new_count:,}.")


@contextmanager
def _open_for_update(path: str) -> Iterator[Model | TableIndex]:
    """Load `path` under its lock, which the caller keeps until it has saved."""
    if not is_saved_object(path):  # A mistaken path gets no lock file.
        raise InputError(f"{path} is not a file that `nearkin fit` or `nearkin index` wrote. Check the path.")
    with lock_saved_file(path):
        saved = load_object(path)
        if not (isinstance(saved, Model) or isinstance(saved, TableIndex)):  # noqa: SIM101
            raise InputError(
                f"{path} holds an object of type {type(saved).__name__}, but only a classifier, a regressor "
                "or a table index can be updated."
            )
        yield saved


def _count_stored_rows(saved: Model | TableIndex) -> int:
    return len(saved.training_set) if isinstance(saved, Model) else len(saved)


def _count_new_rows(model: Model, previous: Model) -> int:
    return int(np.count_nonzero(model.training_set.row_numbers >= previous.training_set.input_row_count))


def _add_to_model(
    model: Model, data: str, read_flags: ReadFlags, roles: RoleColumns, replaces_ids: bool
) -> Model:
    like = _FittedColumns(model.schema, model.target) if model.schema else None
    table = read_table(data, like=like, **collect_keywords(read_flags))
    names, stored = table.column_names, model.training_set
    requested = roles.targets or model.target_schema.output_names
    if absent_names := [name for name in requested if not match_columns(names, [name])]:
        raise InputError(
            f"{data} lacks the target {format_list(absent_names)}: it has {format_list(names)}. "
            "Name the column with --target."
        )
    target_names = [find_column(names, name) for name in requested]
    weights, groups = (
        None if name is None else table.get_column(find_column(names, name))
        for name in (roles.row_weight, roles.group)
    )
    if weights is None and not np.allclose(stored.compute_sample_weights(model.class_weights), 1):
        log_warning("The stored rows have weights. Without --row-weight, each new row has a weight of 1.")
    if groups is None and stored.group_hashes is not None:
        log_warning("The stored rows have groups. Without --group, each new row is a group by itself.")
    y: Table | TableColumn = table.select_columns(target_names)
    if model.target_schema.is_one_dimensional and len(target_names) == 1:
        y = table.get_column(target_names[0])
    if weights is not None:
        weights = TableColumn(weights.parse_values(weights.notation, "float").values)
    if groups is not None:  # As `nearkin fit` reads them, so that a label denotes the same group.
        groups = TableColumn(groups.parse_values(groups.notation).values)
    return add_rows(model, table.drop_columns(target_names), y, weights, groups, replaces_ids)


def _get_id_name(saved: Model | TableIndex) -> str:
    """Return the name of the id column or, without one, of the result column that identifies rows."""
    if isinstance(saved, Model):
        return saved.settings.id or ("id" if saved.training_set.ids else "row")
    return saved.id or "row"


def _read_ids(path: str, name: str, read_flags: ReadFlags) -> pl.Series:
    """Return a file's column `name`, or its only column, as written.

    No layout is detected, since that might take an id for a heading or a footer, and leave its row stored.
    """
    cells = replace(read_flags, header=bool(read_flags.header), keep_rows=True).read_table(path).cells
    first_row = [str(cell) for cell in cells.row(0)] if len(cells) else []
    if match := match_columns(cells.columns, [name]):
        ids = cells[match[name]]
    elif match := match_columns(first_row, [name]):
        ids = cells.to_series(first_row.index(match[name]))[1:]
    elif cells.width == 1:
        ids = cells.to_series()
    else:
        raise InputError(
            f"--from {path} must have a column {name!r}, or only one; it has {cells.width:,} others."
        )
    labels = format_ids(ids)
    return labels.filter(labels != "")
