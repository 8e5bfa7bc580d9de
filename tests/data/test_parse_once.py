"""A public call parses each column once."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin import files
from nearkin.cli import run_command
from nearkin.columns import Schema
from nearkin.data import table_column

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

ROW_COUNT = 60


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "price": [f"${amount:,.2f}" for amount in rng.uniform(100, 9000, ROW_COUNT)],
            "sold": [f"{day}/03/2024" for day in rng.integers(1, 29, ROW_COUNT)],
            "tree": rng.choice(["oak", "elm", "?"], ROW_COUNT),
            "kg": rng.normal(size=ROW_COUNT),
            "review": [f"The parcel number {row} came a day late" for row in range(ROW_COUNT)],
            "label": rng.choice(["good", "bad"], ROW_COUNT),
        }
    )


@pytest.fixture
def parse_counts(monkeypatch):
    """Count the parses of each column, by name."""
    counts, parse_cells = Counter(), table_column.parse_cells

    def count_and_parse(cells, *args):
        counts[cells.name] += 1
        return parse_cells(cells, *args)

    monkeypatch.setattr(table_column, "parse_cells", count_and_parse)
    return counts


@pytest.mark.parametrize("settings", [{}, {"metric": "gower"}, {"metric": "euclidean", "scale": "zscore"}])
def test_fit_parses_each_column_once(frame, parse_counts, settings):
    nk.Classifier(**settings).fit(frame.drop("label"), frame["label"])
    assert parse_counts == dict.fromkeys(frame.columns, 1)


def test_infer_file_table_parses_text_columns_once(frame, parse_counts, tmp_path):
    frame.write_csv(tmp_path / "table.csv")
    Schema.infer(files.read_table(tmp_path / "table.csv"))
    assert [parse_counts[name] for name in ("tree", "review", "label")] == [1, 1, 1]


def test_predict_parses_each_column_once(frame, parse_counts):
    model = nk.Classifier().fit(frame.drop("label"), frame["label"])
    parse_counts.clear()
    model.predict(pl.concat([frame, frame]))  # The cells of a short table are looked up instead.
    assert parse_counts == dict.fromkeys(frame.drop("label").columns, 1)


def test_evaluate_parses_text_columns_once_for_all_folds(frame, parse_counts):
    nk.evaluate(frame, target="label", folds=3)
    assert [parse_counts[name] for name in ("price", "sold", "tree", "review")] == [1, 1, 1, 1]


@pytest.mark.parametrize("function", [nk.neighbors, nk.profile, nk.outliers])
def test_unsupervised_call_parses_text_columns_once(frame, parse_counts, function):
    function(frame)
    del parse_counts["kg"]  # Already numeric: a row sample is checked for infinities again, not parsed.
    assert parse_counts == dict.fromkeys(frame.drop("kg").columns, 1)


def test_fit_parses_time_column_once(frame, parse_counts):
    nk.Regressor(time_column="sold").fit(frame.drop("kg", "review"), frame["kg"])
    assert parse_counts["sold"] == 1


def test_neighbors_where_reuses_parsed_columns(frame, parse_counts):
    nk.neighbors(frame, where=(pl.col("price") > 500) & (pl.col("sold").dt.day() > 3))
    assert (parse_counts["price"], parse_counts["sold"]) == (1, 1)


@pytest.mark.parametrize("command", ["neighbors", "index"])
def test_where_on_dropped_column_follows_read_options(tmp_path, command):
    path, index_path, output_path = (str(tmp_path / name) for name in ("in.csv", "in.nk", "out.csv"))
    days = [f"0{day}/0{month}/2024" for month in range(1, 6) for day in range(1, 6)]
    pl.DataFrame({"kg": np.sqrt(np.arange(len(days))), "day": days}).write_csv(path)
    arguments = [path, "--drop", "day", "--dayfirst"]
    if command == "index":
        assert run_command(["index", *arguments, "--keep-column", "day", "-o", index_path]) == 0
        arguments = [index_path]
    assert (
        run_command(["neighbors", *arguments, "--where", "day < DATE '2024-02-01'", "-o", output_path]) == 0
    )
    assert set(pl.read_csv(output_path)["row"]) == set(range(5))
