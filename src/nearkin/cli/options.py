"""Options that several commands share. A command takes a dataclass of flags as one parameter."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

from nearkin.errors import InputError
lazy from nearkin.columns import ColumnOverrides, Schema
lazy from nearkin.columns.overrides import parse_override
lazy from nearkin.data import Table
lazy from nearkin.files import batches, read_table
lazy from nearkin.learn.filtering.options import RowFilter, parse_condition

DataArgument = Annotated[
    str, Argument(metavar="DATA", help="A file in any supported format, or - for standard input.")
]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A file that `nearkin fit` wrote.")]
TargetOption = Annotated[str, Option("--target", "-t", metavar="COL", help="The column to predict.")]
TargetsOption = Annotated[
    list[str],
    Option("--target", "-t", metavar="COL", help="The column to predict. Repeat it for several."),
]
PassthroughTargetOption = Annotated[
    str | None, Option("--target", "-t", metavar="COL", help="A column to predict later, left unchanged.")
]
TaskOption = Annotated[
    str | None, Option(metavar="NAME", help="classification or regression.", show_default="from the target")
]
OutputOption = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="The output file. Its extension sets the format."),
]
TrainOption = Annotated[
    str | None, Option(metavar="FILE", help="Fit on these rows, and only transform DATA.")
]
EmbeddingOption = Annotated[
    list[str] | None,
    Option(
        "--embedding-column",
        metavar="COL[=MODEL]",
        help="Measure text or images by a pretrained model: a hub name, a directory, or the default.",
    ),
]
ReviewOption = Annotated[bool, Option("--review", help="List the uncertain pairs of records instead.")]
JsonOption = Annotated[bool, Option("--json", help="Print the whole result as JSON.")]
IdOption = Annotated[str | None, Option("--id", metavar="COL", help="The column of row identifiers.")]
RowWeightOption = Annotated[str | None, Option(metavar="COL", help="The column of sample weights.")]
JobsOption = Annotated[
    int | None, Option("--jobs", "-j", metavar="N", help="The number of cores to use.", show_default="all")
]
SchedulerOption = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask cluster, from Parquet files. local starts a cluster."),
]
DeviceOption = Annotated[str, Option(metavar="NAME", help="The device to search on: cpu or cuda.")]


@dataclass
class ReadFlags:
    """The options of `nearkin.read`."""

    format: Annotated[str | None, Option(metavar="NAME", help="The format, such as csv or parquet.")] = None
    separator: Annotated[str | None, Option(metavar="CHAR", help="The separator between cells.")] = None
    quote: Annotated[str | None, Option(metavar="CHAR", help="The quote character, or '' for none.")] = None
    header: Annotated[bool | None, Option(help="Whether the first row holds the column names.")] = None
    header_rows: Annotated[
        int | None, Option(metavar="N", help="The number of rows of headings or units.")
    ] = None
    skip: Annotated[int | None, Option(metavar="N", help="The number of lines above the table.")] = None
    keep_rows: Annotated[
        bool | None, Option("--keep-rows", help="Read totals, footnotes, comments and empty rows as data.")
    ] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text encoding.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None
    decimal: Annotated[str | None, Option(metavar="CHAR", help="The decimal separator: . or ,")] = None
    dayfirst: Annotated[bool | None, Option("--dayfirst/--monthfirst", help="How to read 03/04/2024.")] = None
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="An additional marker of a missing value.")
    ] = None
    limit_factor: Annotated[
        float | None, Option(metavar="N", help="Multiply the limits on a file's decoded size by N.")
    ] = None

    def read_table(
        self, path: str, columns: ColumnOverrides | None = None, like: Schema | None = None
    ) -> Table:
        return read_table(path, like=like, columns=columns, **collect_keywords(self))

    def read_batches(self, path: str, like: Schema | None = None) -> Iterator[Table]:
        return batches(path, like=like, **collect_keywords(self))


@dataclass
class ColumnFlags:
    """The options that override the inferred column kinds."""

    drop: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Do not use a column; output rows keep it. Repeat it, or list: a,b."),
    ] = None
    kind: Annotated[
        list[str] | None,
        Option(
            metavar="COL=KIND", help="A column's kind, such as nominal, ratio or text, or an order: 'S<M<L'."
        ),
    ] = None

    def build_overrides(self, *ignored_names: str | None) -> ColumnOverrides:
        """Return the value for `columns=`, which also ignores those of `ignored_names` that are not None."""
        overrides = {}
        for assignment in self.kind or []:
            name, equals_sign, kind = assignment.partition("=")
            if not equals_sign:
                raise InputError(f"--kind takes COL=KIND, as in --kind zip=nominal; got {assignment!r}.")
            overrides[name] = parse_override(kind)
        # A comma before a space is part of a name, as in "Price, net".
        dropped_names = [name for names in self.drop or [] for name in re.split(",(?! )", names)]
        return overrides | dict.fromkeys(filter(None, [*dropped_names, *ignored_names]), "ignore")


@dataclass
class DistanceFlags:
    metric: Annotated[
        str, Option(metavar="NAME", help="A distance, such as euclidean, cosine, gower or minkowski:p=3.")
    ] = "auto"
    scale: Annotated[
        str | None, Option(metavar="NAME", help="Scale the numbers first: minmax, zscore, robust or rank.")
    ] = None
    embedding_columns: EmbeddingOption = None


@dataclass
class SearchFlags:
    recall: Annotated[
        float,
        Option(metavar="FRACTION", help="The fraction of true neighbors to find. Below 1 may be faster."),
    ] = 1.0
    method: Annotated[str, Option(metavar="NAME", help="auto, scan, kdtree, lsh or ivf.")] = "auto"
    device: DeviceOption = "cpu"
    n_jobs: JobsOption = None


@dataclass
class FilterFlags:
    where: Annotated[
        str | None,
        Option(
            metavar="SQL", help='Take neighbors only from the rows that meet this condition, as "age < 30".'
        ),
    ] = None
    match_columns: Annotated[
        list[str] | None,
        Option(
            "--match-column",
            metavar="COL",
            help="Neighbors must equal the query in this column. Repeat it for more.",
        ),
    ] = None
    exclude_self: Annotated[
        bool, Option("--exclude-self", help="Skip the rows with the query's id or, without ids, its cells.")
    ] = False

    def build_filter(self) -> RowFilter | None:
        where = None if self.where is None else parse_condition(self.where)
        return RowFilter.from_options(where, self.match_columns, self.exclude_self)


@dataclass
class ModelFlags:
    n_neighbors: Annotated[
        int | None,
        Option(
            "--neighbors", "-k", metavar="N", help="The number of neighbors that vote.", show_default="auto"
        ),
    ] = None
    radius: Annotated[
        float | None,
        Option(metavar="DISTANCE", help="Let all rows within this distance vote, instead of the k nearest."),
    ] = None
    outlier_label: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="The label if no row is within --radius, or most_frequent.",
            show_default="an error",
        ),
    ] = None
    weights: Annotated[
        str, Option(metavar="NAME", help="auto, uniform, distance, inverse_square, exponential or gaussian.")
    ] = "auto"
    class_weight: Annotated[
        str | None, Option(metavar="balanced", help="Give every class the same total weight.")
    ] = None
    decision_threshold: Annotated[
        str | None,
        Option(
            metavar="RULE",
            help="The probability from which the positive class is predicted, or f1, balanced_accuracy, "
            "precision:0.8 or recall:0.9.",
        ),
    ] = None
    pos_label: Annotated[
        str | None, Option(metavar="LABEL", help="The positive one of two classes.", show_default="the rarer")
    ] = None
    time_column: Annotated[
        str | None, Option(metavar="COL", help="Tune and calibrate on later rows, from earlier ones.")
    ] = None
    prepare: Annotated[
        list[str] | None,
        Option(metavar="STEP", help="A step to run first, as in convert. Repeat it for more."),
    ] = None
    reduce: Annotated[
        float | None,
        Option(metavar="N", help="Use N principal components or, below 1, that fraction of the variance."),
    ] = None
    random_state: Annotated[int, Option("--seed", metavar="N", help="The seed for folds and samples.")] = 0


def parse_assignments(assignments: list[str] | None, option: str, example: str) -> dict[str, str]:
    """Split each value of a repeated `option` at its first equals sign."""
    for assignment in assignments or []:
        if "=" not in assignment:
            raise InputError(f"{option} needs an equals sign, as in {option} {example}; got {assignment!r}.")
    return dict(assignment.partition("=")[::2] for assignment in assignments or [])


def collect_keywords(
    *flag_groups: ReadFlags | DistanceFlags | SearchFlags | ModelFlags, **options: object
) -> dict[str, Any]:
    """Merge flags and `options` into keyword arguments, which the library validates.

    Values of None are omitted, so that the library's defaults apply.
    """
    flags: dict[str, Any] = {
        name: value for group in flag_groups for name, value in asdict(group).items()
    } | options
    if assignments := flags.get("embedding_columns"):
        parts = (assignment.partition("=") for assignment in assignments)
        flags["embedding_columns"] = {name: source or None for name, _, source in parts}
    return {name: value for name, value in flags.items() if value is not None}
