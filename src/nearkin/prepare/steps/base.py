"""The base class of all steps. It follows scikit-learn's conventions without importing it."""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import polars as pl
lazy import pandas as pd
lazy from sklearn import get_config
lazy from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

from nearkin import storage
from nearkin.checks import check_choice, check_integer
from nearkin.columns import ColumnOverrides, IgnoreReason, Schema
from nearkin.data import ColumnLike, Table, TableColumn, TableLike, find_column, ingest_table
from nearkin.data.conversion import is_pandas_object
from nearkin.data.row_keys import check_index_alignment
from nearkin.errors import InputError
from nearkin.formatting import format_list

NUMERIC_KINDS = ("interval", "ratio")
# The saved name of each fitted attribute.
FITTED_ATTRIBUTES = {
    "schema": "schema_",
    "fitted_state": "fitted_state_",
    "output_names": "names_",
    "origins": "origins_",
}

type OutputFormat = Literal["default", "pandas", "polars"]
type OutputColumns = dict[str, list[pl.Series]]  # by the name of the input column that they replace
type Origins = dict[str, dict[str, float]]  # output column -> input column -> fraction


@dataclass(eq=False, repr=False)
class Step[State](ABC):
    """The base class of the steps, which replace some columns of a table and pass the others through.

    Parameters
    ----------
    on : str or sequence of str, optional
        The input columns. By default, all columns of a kind that the step supports.
    columns : mapping, optional
        Kinds by column name, overriding the inferred ones: `{"zip": "nominal", "price": "ignore"}`.

    Attributes
    ----------
    schema_ : Schema
        The fitted table's columns. Its `used_columns` are the input columns.
    fitted_state_ : object
        What the step learned. Each subclass declares the type.
    names_ : list of str
        The columns that `transform` returns for a table like the fitted one.
    origins_ : dict
        For each new column, the fraction of it that comes from each input column.
    """

    default_kinds: ClassVar[tuple[str, ...]]  # The kinds of the input columns if `on` is None.
    # Further kinds that `on` may name. A column of any other kind is parsed as the first supported kind.
    explicit_kinds: ClassVar[tuple[str, ...]] = ()
    output_kind: ClassVar[str | None] = "interval"  # None if each output has the kind of its input.
    changes_values: ClassVar[bool] = True  # False if the step only selects among its input columns.
    inference_row_count: ClassVar[int | None] = None  # A sample size that suffices to infer the kinds.
    keep_numeric: ClassVar[bool] = False  # Whether constant and 0/1 columns count as numbers.

    on: str | Sequence[str] | None = field(default=None, kw_only=True)
    columns: ColumnOverrides | None = field(default=None, kw_only=True)

    schema_: Schema = field(init=False)
    fitted_state_: State = field(init=False)
    names_: list[str] = field(init=False)
    origins_: Origins = field(init=False)

    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Learn the step's state from `X`.

        Parameters
        ----------
        X : table
            A Polars, pandas or Arrow table, a mapping of columns, or an array.
        y : array-like, optional
            The target of each row. Only `Select` uses it.

        Returns
        -------
        self
        """
        check_index_alignment(X=X, y=y)
        schema, inputs = self._start_fit(ingest_table(X))
        state = self._fit_state(schema, inputs, y)
        self._finish_fit(schema, state, self._compute_outputs(schema, inputs.select_rows([0]), state))
        return self

    def transform(self, X: TableLike) -> pl.DataFrame:
        """Transform `X` with the fitted state.

        Parameters
        ----------
        X : table
            Rows with the fit's input columns.

        Returns
        -------
        polars.DataFrame
            `X`, with the new columns at the positions of the input columns. `set_output` can select pandas.
        """
        return self._convert_output(self.transform_table(ingest_table(X, is_query=True)), X)

    def fit_transform(self, X: TableLike, y: ColumnLike | None = None) -> pl.DataFrame:
        """Return `fit(X, y).transform(X)`, without repeating the work that they share."""
        check_index_alignment(X=X, y=y)
        return self._convert_output(self.fit_transform_table(ingest_table(X), y), X)

    def transform_table(self, table: Table) -> Table:
        """Like `transform`, but the columns that pass through keep their raw cells and cached parses.

        :meta private:
        """
        self._require_fit()
        outputs = self._compute_outputs(self.schema_, self.schema_.align_table(table), self.fitted_state_)
        return self._replace_inputs(table, outputs)

    def fit_transform_table(self, table: Table, y: ColumnLike | None = None) -> Table:
        """Like `fit_transform`, but the columns that pass through keep their raw cells and cached parses.

        :meta private:
        """
        schema, inputs = self._start_fit(table)
        state, outputs = self._fit_and_compute_outputs(schema, inputs, y)
        self._finish_fit(schema, state, outputs)
        return self._replace_inputs(table, outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the step to `path`, for `nearkin.load`. The file holds data only, with no pickle."""
        storage.save_object(path, self)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : sequence of str, optional
            Names for the fitted columns. If those had none, these replace x0, x1 and so on.

        Returns
        -------
        ndarray of str objects
        """
        self._require_fit()
        if input_features is None or self.schema_.has_names:
            return np.array(self.names_, object)
        fitted_names, given_names = list(self.schema_.names), list(map(str, input_features))
        if len(given_names) != len(fitted_names):
            raise InputError(
                f"input_features must name the fitted columns, {format_list(fitted_names)}; "
                f"got {format_list(given_names)}."
            )
        new_names = dict(zip(fitted_names, given_names, strict=True))
        return np.array(
            [re.sub(r"^x\d+", lambda match: new_names.get(match[0], match[0]), name) for name in self.names_],
            object,
        )

    def set_output(self, *, transform: OutputFormat | None = None) -> Self:
        """Choose the kind of frame that `transform` and `fit_transform` return, as in scikit-learn.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            "default" is Polars. A pandas frame keeps the index of a pandas input. None changes nothing.
            Until this is set, scikit-learn's global `transform_output` applies.

        Returns
        -------
        self
        """
        if transform is not None:
            check_choice("transform output", transform, ("default", "pandas", "polars"))
            self._sklearn_output_config = {"transform": transform}  # `sklearn.clone` copies this attribute.
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name. `deep` is accepted for scikit-learn, and ignored."""
        return {parameter.name: getattr(self, parameter.name) for parameter in fields(self) if parameter.init}

    def set_params(self, **parameters: object) -> Self:
        """Set constructor parameters for the next fit, and return the step."""
        if unknown_names := parameters.keys() - self.get_params().keys():
            raise InputError(
                f"{self!r} has no setting {format_list(sorted(unknown_names))}. "
                f"Its settings are {format_list(self.get_params())}."
            )
        for name, value in parameters.items():
            setattr(self, name, value)
        return self

    def get_state(self) -> dict[str, object]:
        """Return the saved fields: the parameters, and the fitted attributes (None before `fit`)."""
        fitted = {key: getattr(self, attribute, None) for key, attribute in FITTED_ATTRIBUTES.items()}
        return self.get_params() | fitted

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Construct the step whose `get_state` returned `state`."""
        step = cls(**{name: value for name, value in state.items() if name not in FITTED_ATTRIBUTES})
        if state["schema"] is not None:
            for key, attribute in FITTED_ATTRIBUTES.items():
                setattr(step, attribute, state[key])
        return step

    def __repr__(self) -> str:
        arguments = [
            f"{parameter.name}={value!r}"
            for parameter in sorted(fields(self), key=lambda parameter: bool(parameter.kw_only))
            if parameter.init and (value := getattr(self, parameter.name)) is not parameter.default
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def __sklearn_tags__(self) -> Tags:
        input_tags = InputTags(allow_nan=True, string=True, categorical=True)
        return Tags(None, TargetTags(required=False), TransformerTags([]), input_tags=input_tags)

    @abstractmethod
    def _fit_state(self, schema: Schema, table: Table, y: ColumnLike | None) -> State:
        """Learn from `table`, which holds `schema.used_columns`. The result must be savable."""

    @abstractmethod
    def _compute_outputs(self, schema: Schema, table: Table, state: State) -> OutputColumns:
        """Compute the new columns from `table`, which holds `schema.used_columns`."""

    def _fit_and_compute_outputs(
        self, schema: Schema, table: Table, y: ColumnLike | None
    ) -> tuple[State, OutputColumns]:
        """Override this if fitting does most of the work of a transform."""
        state = self._fit_state(schema, table, y)
        return state, self._compute_outputs(schema, table, state)

    def _compute_origins(self, state: State, outputs: OutputColumns) -> Origins:
        """Override this if an output depends on several input columns."""
        return {output.name: {name: 1.0} for name, columns in outputs.items() for output in columns}

    def _check_integer(self, parameter: str, minimum: int = 1) -> int:
        """Return the value of `parameter`, which must be an integer >= `minimum`."""
        return check_integer(getattr(self, parameter), minimum, f"{type(self).__name__}'s {parameter}")

    def _check_choice(self, parameter: str, choices: Collection[str]) -> None:
        if (value := getattr(self, parameter)) not in tuple(choices):
            raise InputError(
                f"{type(self).__name__} has no {parameter} {value!r}. Choose {format_list(choices, 'or')}."
            )

    def _convert_output(self, table: Table, X: TableLike) -> pl.DataFrame:
        output_format = getattr(self, "_sklearn_output_config", {}).get("transform")
        if output_format is None and "sklearn" in sys.modules:
            output_format = get_config()["transform_output"]
        if output_format != "pandas":
            return table.frame
        frame = pd.DataFrame(
            {cells.name: cells.to_numpy() for cells in table.frame}, X.index if is_pandas_object(X) else None
        )
        if is_pandas_object(X) and X.ndim == 2 and table.has_names:  # Untouched columns keep their dtypes.
            for column in self.schema_.columns:
                if column.is_ignored and column.name in X.columns and column.name in frame.columns:
                    frame[column.name] = X[column.name].array
        return cast("pl.DataFrame", frame)

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise InputError(f"{self!r} has not been fitted. Call fit or fit_transform first.")

    def _start_fit(self, table: Table) -> tuple[Schema, Table]:
        """Discard any earlier fit. Return a schema that uses only the input columns, and those columns."""
        for attribute in FITTED_ATTRIBUTES.values():
            vars(self).pop(attribute, None)
        inferred, input_names = self._infer_input_columns(table)
        if not input_names:
            raise InputError(
                f"{self!r} takes columns of kind {format_list(self.default_kinds, 'or', max_count=20)}, and "
                "the table has none. Name the input columns with --on (in Python, on=)."
            )
        columns = tuple(
            column
            if column.name in input_names
            else column.to_ignored(IgnoreReason.NOT_SELECTED, "passed on")
            for column in inferred.columns
        )
        schema = Schema(columns, table.has_names)
        return schema, schema.align_table(table)

    def _infer_input_columns(self, table: Table) -> tuple[Schema, set[str]]:
        """Return the schema of `table`, and the names of the input columns."""
        names = table.column_names
        kinds = {find_column(names, str(name)): kind for name, kind in (self.columns or {}).items()}
        if self.inference_row_count and len(table) >= self.inference_row_count:
            table = table.select_rows(slice(None, None, 1 + len(table) // self.inference_row_count))
        schema = Schema.describe_table(table, kinds, self.keep_numeric)
        if self.on is None:
            return schema, {column.name for column in schema.columns if column.kind in self.default_kinds}
        requested = [self.on] if isinstance(self.on, str | int) else self.on
        input_names = {find_column(names, str(name)) for name in requested}
        supported_kinds = self.explicit_kinds + self.default_kinds
        if unsupported := [name for name in input_names if schema[name].kind not in supported_kinds]:
            kinds |= dict.fromkeys(unsupported, supported_kinds[0])
            schema = Schema.describe_table(table, kinds, self.keep_numeric)
        return schema, input_names

    def _finish_fit(self, schema: Schema, state: State, outputs: OutputColumns) -> None:
        names: list[str] = []
        for column in schema.columns:
            names += (
                [column.name] if column.is_ignored else (new.name for new in outputs.get(column.name, ()))
            )
        origins = self._compute_origins(state, outputs)
        self.schema_, self.fitted_state_, self.names_, self.origins_ = schema, state, names, origins

    def _replace_inputs(self, table: Table, outputs: OutputColumns) -> Table:
        """Return `table` with each input column replaced by its `outputs`."""
        fitted_names = {name: fitted_name for fitted_name, name in self.schema_.locate_columns(table).items()}
        input_names = {column.name for column in self.schema_.used_columns}
        result: dict[str, TableColumn] = {}
        for column in table:
            fitted_name = fitted_names.get(column.name, column.name)
            if fitted_name not in input_names:
                replacements = [column if table.has_names else column.with_name(fitted_name)]
            elif self.changes_values:
                replacements = [TableColumn(output) for output in outputs.get(fitted_name, ())]
            else:
                replacements = [column.with_name(fitted_name)] if fitted_name in outputs else []
            for replacement in replacements:
                if result.setdefault(replacement.name, replacement) is not replacement:
                    raise InputError(
                        f"{self!r} creates a column {replacement.name!r}, but the table already has one. "
                        "Rename that column."
                    )
        return Table.from_columns(result.values(), len(table))
