"""A saved file holds no cell of a column that it does not use, unless it was asked to keep that column."""

import io
import re

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin import cli, prepare

ROW_COUNT = 60


@pytest.fixture
def table():
    """Every unused column holds "secret"."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "x": rng.normal(size=ROW_COUNT),
            "town": pl.Series(rng.choice(["Ash", "Elm"], ROW_COUNT), dtype=pl.Categorical),
            "email": [f"secret{row}@example.org" for row in range(ROW_COUNT)],
            "customer_id": ["secret", *(str(row * 37) for row in range(1, ROW_COUNT))],
            "serial": [*map(str, range(1, ROW_COUNT)), "secret"],  # A note would quote its invalid cell.
            "site": ["secret site"] * ROW_COUNT,
            "group": pl.Series(["secret a", "secret b", "Secret B"] * 20, dtype=pl.Categorical),
        }
    )


def read_contents(path):
    """Return the bytes of a saved file, followed by the decompressed bytes of the frames in it."""
    contents = path.read_bytes()
    starts = [match.start() for match in re.finditer(b"ARROW1", contents)]
    for start, stop in zip(starts[::2], starts[1::2], strict=True):
        frame = pl.read_ipc(io.BytesIO(contents[start : stop + len(b"ARROW1")]))
        contents += frame.write_ipc(None).getvalue()
    return contents.lower()


@pytest.mark.parametrize(
    "estimator",
    [
        nk.Classifier(),
        nk.Regressor(3, prepare="zscore"),
        nk.Regressor(3, metric="euclidean"),
        nk.Imputer(),
        nk.Imputer(metric="euclidean"),
        nk.OutlierDetector(),
        nk.NeighborsTransformer(),
        prepare.Scale(),
        prepare.OneHot(),
    ],
    ids=repr,
)
def test_saved_file_holds_no_unused_cell(estimator, table, tmp_path):
    estimator.set_params(columns={"group": "ignore", "site": "ignore"}).fit(table, np.arange(ROW_COUNT) % 2)
    if hasattr(estimator, "add"):
        estimator.add(table[:2], [0, 1])
    estimator.save(tmp_path / "model.nk")
    assert b"secret" not in read_contents(tmp_path / "model.nk")


def test_keep_columns_stores_and_quotes_them_also_after_add(table, tmp_path):
    model = nk.Classifier(keep_columns="Email", columns={"group": "ignore"}).fit(table[:50], [0, 1] * 25)
    model.add(table[50:55], [2] * 5).add(table[55:].drop("email"), [2] * 5).save(tmp_path / "model.nk")
    assert b"secret54@" in read_contents(tmp_path / "model.nk")
    explanation = nk.load(tmp_path / "model.nk").explain(table, top=None).drop_nulls("row")
    assert explanation.select("^neighbor.*$").columns == ["neighbor.x", "neighbor.town", "neighbor.email"]
    emails = pl.Series([*table["email"][:55], *[None] * 5])
    assert explanation["neighbor.email"].equals(emails.gather(explanation["row"]))


def test_keep_columns_with_unknown_name_raises_input_error(table):
    with pytest.raises(nk.InputError, match="no column 'emial'"):
        nk.Classifier(1, metric="euclidean", keep_columns=["emial"]).fit(table, [0, 1] * 30)


@pytest.mark.parametrize("options", ["", "--keep-column email", "--id email"])
def test_fit_command_stores_and_explains_unused_column_only_on_request(options, table, tmp_path, capsys):
    data_path, model_path = str(tmp_path / "data.csv"), tmp_path / "model.nk"
    table.write_csv(data_path)
    fit_options = f"-t town --group group {options}".split()
    assert cli.run_command(["fit", data_path, "-o", str(model_path), *fit_options]) == 0
    table.select("x").write_csv(data_path)
    capsys.readouterr()
    assert cli.run_command(["predict", str(model_path), data_path, "--explain"]) == 0
    assert ("secret" in capsys.readouterr().out) == (b"secret" in read_contents(model_path)) == bool(options)
