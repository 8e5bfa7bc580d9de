"""What a subject's page says, in its order, as plain values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.data import Table, find_column, ingest_input, ingest_table
from nearkin.errors import InputError
from nearkin.files.stored_cells import convert_lossless_columns
from nearkin.formatting import format_count, format_list, quote_value
from nearkin.learn.contributions import Contributions, predict_with_contributions
from nearkin.learn.explain import iter_explanations
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.model import Model

MAX_GRID_COLUMNS, MAX_KEPT_COLUMNS, MAX_CHART_COLUMNS = 10, 4, 8
BLOCK_SUBJECT_COUNT = 1000
FAR_WARNING = "This subject is unlike all training rows, so the answer is unreliable."


class ReportOptions(NamedTuple):
    top: int | None
    coverage: float | None
    id_column: str | None
    row_filter: RowFilter | None
    where_text: str | None  # how the user wrote `row_filter.where`


class Comparable(NamedTuple):
    name: str
    stored_row: int  # its index in the model's training set
    actual: object  # its own label or number
    value: object  # that with which it voted
    weight: float
    adjustment: float | None  # None for classes


class GridRow(NamedTuple):
    """One column of the table, or the sum of the omitted ones, which has no cells."""

    name: str
    cells: list[object] | None  # of the subject, and then of each comparable
    adjustments: list[float] | None  # of each comparable


class Subject(NamedTuple):
    """One page. With several targets, each subject has a page for each."""

    name: str
    table: Table  # the subject's own row
    target: str
    decimals: int | None  # of the target's numbers; None for classes
    prediction: object
    probability: float | None
    coverage: float | None
    interval: tuple[float, float] | None
    label_set: list[object] | None
    is_far: bool
    comparables: list[Comparable]
    grid: list[GridRow]
    is_adjusted: bool
    notes: list[str]
    contribution_title: str
    baseline: float
    contributions: list[tuple[str, float]]

    @property
    def is_regression(self) -> bool:
        return self.decimals is not None

    @property
    def total(self) -> float:
        return self.baseline + sum(amount for _, amount in self.contributions)

    def format_amount(self, amount: float, sign: str = "") -> str:
        """Format a number in the unit of the target, or a probability. A `sign` of "+" is omitted from 0."""
        pattern = ".1%" if self.decimals is None else f",.{self.decimals}f"
        text = format(amount, f"z{pattern}")
        return (
            (sign + text if amount > 0 and text != format(0.0, pattern) else text)
            .replace("-", "−")
            .replace("inf", "∞")
        )


class _Results(NamedTuple):
    """The results for one subject. `lines` are its rows of the explanation."""

    name: str
    table: Table
    cells: Mapping[str, object]  # under the fitted names
    prediction: pl.DataFrame  # one row
    lines: pl.DataFrame
    contributions: Contributions  # without the axis of the queries


def iter_subjects(model: Model, batches: Iterable[Table], options: ReportOptions) -> Iterator[Subject]:
    """Yield the pages of the rows of `batches`, in order. There must be at least one."""
    row_count = 0
    for batch in batches:
        for start in range(0, len(batch), BLOCK_SUBJECT_COUNT):
            block = batch[np.arange(start, min(start + BLOCK_SUBJECT_COUNT, len(batch)))]
            for results in _iter_results(model, convert_lossless_columns(block), options, row_count + start):
                for target_index in range(len(model.target_schema.names)):
                    yield _build_subject(model, results, target_index, options)
        row_count += len(batch)
    if not row_count:
        raise InputError("There are no rows to explain. Pass at least one.")


def _iter_results(model: Model, table: Table, options: ReportOptions, first_row: int) -> Iterator[_Results]:
    model.target_schema.check_single_output("A page for each row")
    top, coverage, id_column, row_filter, _ = options
    table = ingest_table(
        ingest_input(table, id_column=id_column or model.settings.id, is_query=not id_column)
    )
    explanations = pl.concat(
        iter_explanations(model, [table], top, id_column, row_filter), how="vertical_relaxed"
    )
    is_calibrated = bool(coverage) or model.calibration is not None
    predictions, contributions = predict_with_contributions(model, table, coverage, is_calibrated, row_filter)
    baselines, column_amounts, neighbor_amounts, codes = contributions
    locations = model.schema.locate_columns(table) if model.schema else {}
    cells = {name: table.get_column(location).cells.to_list() for name, location in locations.items()}
    for index, lines in enumerate(explanations.partition_by("query", maintain_order=True)):
        identifier = None if table.ids is None else table.ids[index]
        name = f"Row {first_row + index}" if identifier is None else str(identifier)
        if not lines["row"].count():
            raise InputError(
                f"{quote_value(name)} has no training row within radius={model.settings.radius}, so it has "
                "no page. Increase the radius, or write the explanations to a .csv file."
            )
        yield _Results(
            name,
            table[np.array([index])],
            {name: values[index] for name, values in cells.items()},
            predictions[index],
            lines,
            Contributions(
                baselines[index],
                column_amounts[index],
                neighbor_amounts[index],
                None if codes is None else codes[index],
            ),
        )


def _build_subject(model: Model, results: _Results, target_index: int, options: ReportOptions) -> Subject:
    target, suffix = (
        model.target_schema.names[target_index],
        model.target_schema.column_suffixes[target_index],
    )
    prediction, neighbors = results.prediction.row(0, named=True), results.lines.drop_nulls("row")
    baselines, column_amounts, neighbor_amounts, class_code = results.contributions
    amounts = dict(zip(model.encoder.column_names, column_amounts[:, target_index].tolist(), strict=True))
    is_regression, is_adjusted = class_code is None, "adjusted_fraction" in neighbors.columns
    decimals = probability = interval = None
    if class_code is None:
        decimals, title = _count_decimals(model, target_index), target
        if options.coverage:
            interval = prediction[f"lower{suffix}"], prediction[f"upper{suffix}"]
    else:
        levels, labels = model.target.column.levels, model.target_schema.labels.to_list()
        probability = prediction[f"p_{levels[labels.index(prediction['prediction'])]}"]
        title = f"the probability of {labels[int(class_code)]}"
    subject = Subject(
        name=results.name,
        table=results.table,
        target=target,
        decimals=decimals,
        prediction=prediction[f"prediction{suffix}"],
        probability=probability,
        coverage=options.coverage,
        interval=interval,
        label_set=prediction.get("labels"),
        is_far=bool(prediction.get("far")),
        comparables=_list_comparables(
            model, neighbors, f"neighbor.{target}" if is_regression else "value", suffix
        ),
        grid=_build_grid(
            model, results.cells, neighbors, amounts, f"adjustment{suffix}." if is_adjusted else None
        ),
        is_adjusted=is_adjusted,
        notes=[],
        contribution_title=title,
        baseline=float(baselines[target_index]),
        contributions=_rank_contributions(amounts, float(neighbor_amounts[target_index])),
    )
    return subject._replace(notes=_write_notes(model, subject, results.lines, suffix, options))


def _count_decimals(model: Model, target_index: int) -> int:
    """Show the spread of the first training targets to three significant digits."""
    values = model.training_set.target_values[:BLOCK_SUBJECT_COUNT, target_index]
    spread = float(np.abs(values - values.mean()).mean()) or abs(float(values[0])) or 1.0
    return max(0, 2 - floor(log10(spread)))


def _list_comparables(
    model: Model, neighbors: pl.DataFrame, actual_column: str, suffix: str
) -> list[Comparable]:
    rows = neighbors["row"].to_list()
    ids = neighbors["id"].to_list() if "id" in neighbors.columns else [None] * len(rows)
    names = [
        f"Row {row}" if identifier is None else str(identifier)
        for row, identifier in zip(rows, ids, strict=True)
    ]
    stored_rows = model.training_set.row_numbers.searchsorted(rows).tolist()
    fields = (neighbors[name].to_list() for name in (actual_column, f"value{suffix}", "weight"))
    adjustments = neighbors.get_column(f"adjustment{suffix}", default=None)
    amounts = [None] * len(rows) if adjustments is None else adjustments.to_list()
    return list(map(Comparable, names, stored_rows, *fields, amounts, strict=True))


def _build_grid(
    model: Model,
    subject_cells: Mapping[str, object],
    neighbors: pl.DataFrame,
    contributions: Mapping[str, float],
    adjustment_prefix: str | None,
) -> list[GridRow]:
    """List the kept columns, those with the largest adjustments and contributions, and the others' sum."""
    if (schema := model.schema) is None:
        return []
    columns, used_names = neighbors.to_dict(), [column.name for column in schema.used_columns]
    adjustments = (
        {name: columns[adjustment_prefix + name].to_list() for name in used_names}
        if adjustment_prefix
        else {}
    )
    importances = dict(zip(schema.names, model.importances.tolist(), strict=False))

    def rate_column(name: str) -> tuple[float, float]:
        return np.abs(adjustments.get(name, [0])).max() + abs(
            contributions.get(name, 0)
        ) / 2, importances.get(name, 0)

    id_name = model.settings.id and find_column(schema.names, model.settings.id)
    kept_names = [
        c.name
        for c in schema.columns
        if c.is_ignored and c.name != id_name and f"neighbor.{c.name}" in columns
    ]
    kept_names = [name for name in kept_names if name not in model.target_schema.names]
    listed, omitted = _split_ranking(sorted(used_names, key=rate_column, reverse=True), MAX_GRID_COLUMNS)
    grid = [
        GridRow(
            name, [subject_cells.get(name), *columns[f"neighbor.{name}"].to_list()], adjustments.get(name)
        )
        for name in kept_names[:MAX_KEPT_COLUMNS] + listed
    ]
    if adjustments and omitted:
        totals = np.sum([adjustments[name] for name in omitted], axis=0).tolist()
        grid.append(GridRow(format_count(len(omitted), "other column"), None, totals))
    return grid


def _split_ranking[T](ranking: list[T], max_count: int) -> tuple[list[T], list[T]]:
    """Return the entries to list, and those to sum up. A sum of one entry would save no space."""
    count = max_count + (len(ranking) == max_count + 1)
    return ranking[:count], ranking[count:]


def _rank_contributions(amounts: Mapping[str, float], neighbor_amount: float) -> list[tuple[str, float]]:
    ranked = sorted((item for item in amounts.items() if item[1]), key=lambda item: -abs(item[1]))
    listed, omitted = _split_ranking(ranked, MAX_CHART_COLUMNS)
    if omitted:
        listed.append((format_count(len(omitted), "other column"), sum(amount for _, amount in omitted)))
    return [*listed, ("Similar cases", neighbor_amount)]


def _write_notes(
    model: Model, subject: Subject, lines: pl.DataFrame, suffix: str, options: ReportOptions
) -> list[str]:
    """Say what the grid omits: the rest of the vote, the adjustments, the threshold and the filter."""
    notes, weight = [], sum(comparable.weight for comparable in subject.comparables)
    if len(rest := lines.filter(pl.col("row").is_null())):
        note = f"The comparables shown carry {weight:.0%} of the weight."
        if len(rest) == 1:
            value, source = rest[f"value{suffix}"][0], rest["note"][0]
            value = subject.format_amount(value) if subject.is_regression else value
            note += f" The rest ({source}) gives {value}."
        notes.append(note)
    if subject.is_adjusted:
        scale = " on a logarithmic scale" if model.link and model.link.is_multiplicative else ""
        notes.append(
            f"The adjustments cover {model.adjustment:.0%} of the estimated difference{scale} between "
            "the subject and each comparable."
        )
    if (threshold := model.decision_threshold) is not None:
        notes.append(
            f"The answer follows a decision threshold of {threshold:.1%} on {subject.contribution_title}, "
            "so it may not be the most probable class."
        )
    if restrictions := _describe_filter(options):
        notes.append(f"Only rows {' and '.join(restrictions)} were considered.")
    return notes


def _describe_filter(options: ReportOptions) -> Sequence[str]:
    if (row_filter := options.row_filter) is None:
        return []
    restrictions = [
        options.where_text and f"where {options.where_text}",
        row_filter.match_columns and f"with the subject's {format_list(row_filter.match_columns)}",
        row_filter.exclude_self and "other than the subject",
    ]
    return [text for text in restrictions if isinstance(text, str) and text]
