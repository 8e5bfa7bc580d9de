"""Reading and typing a file, against pandas."""

from functools import cache, partial

import numpy as np

import nearkin as nk
from benchmarks.environment import make_temporary_directory
from benchmarks.harness import Case
from benchmarks.tables_data import make_mixed_table


@cache
def write_csv_file(million_count=1, **csv_options):
    path, table = make_temporary_directory() / "table.csv", make_mixed_table(1_000_000)
    with path.open("wb") as file:
        for part in range(million_count):
            table.write_csv(file, include_header=not part, **csv_options)
    return path


def read_with_pandas(path, **options):
    import pandas as pd

    return pd.read_csv(path, **options)


def check_table(actual, reference, path):
    assert actual.shape == reference.shape
    assert actual["day"].dtype.is_temporal()
    for name in actual.columns[:13]:
        np.testing.assert_allclose(actual[name].to_numpy(), reference[name].to_numpy(), rtol=1e-12)
    assert actual["category4"].tail(1000).to_list() == reference["category4"].tail(1000).to_list()


def make_case(name, write_file, rounds=5, target=None, **pandas_options):
    peers = {"pandas": partial(read_with_pandas, **pandas_options)}
    return Case(name, write_file, lambda path: nk.read(path), peers, check_table, target, rounds=rounds)


CASES = [
    make_case("CSV of 1M x 20 mixed columns", write_csv_file, target=1),
    make_case("CSV of 1M x 20, pandas typing the dates too", write_csv_file, target=1, parse_dates=["day"]),
    make_case(
        "CSV of 1M x 20, quoted and with NA",
        partial(write_csv_file, quote_style="non_numeric", null_value="NA"),
    ),
    make_case(
        "CSV of 1M x 20, semicolons and decimal commas",
        partial(write_csv_file, separator=";", decimal_comma=True),
        target=1,
        sep=";",
        decimal=",",
    ),
    make_case("CSV of 1M x 20, CRLF", partial(write_csv_file, line_terminator="\r\n")),
    make_case("CSV of 10M x 20 mixed columns", partial(write_csv_file, 10), rounds=1),
]
