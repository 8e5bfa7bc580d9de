import logging
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin as nk
from nearkin import cli
from nearkin.cli import dask_scheduler
from nearkin.distributed import sample
from tests.search.backends.assertions import make_integer_grid

FIXED_SETTINGS = {"metric": "manhattan", "weights": "uniform"}


@pytest.fixture
def small_sample(monkeypatch):
    """A table that is larger than the sample stays on the workers."""
    monkeypatch.setattr(sample, "MAX_SAMPLE_ROWS", 60)


@pytest.fixture
def trees():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"girth": rng.integers(0, 9, 300) / 2, "wood": rng.choice(["oak", "elm"], 300)})
    frame["use"] = np.where(frame["girth"] + rng.normal(size=300) > 2, "beam", "peg")
    frame["price"] = 10 * frame["girth"] + 5 * (frame["wood"] == "oak") + rng.normal(size=300)
    frame.loc[297, "wood"], frame.loc[298, "wood"], frame.loc[299, "use"] = "yew", "box", "bow"
    frame.loc[3, "use"] = None
    return frame


def test_sharded_classifier_with_ties_splits_votes_across_shards(client, small_sample):
    rows, labels = da.full((100, 1), 5.0, chunks=30), np.array(["a"] * 40 + ["b"] * 60)
    model = nk.Classifier(1, **FIXED_SETTINGS).fit(rows, labels)
    assert len(model.model_.voting_index.index._collection.items.blocks) == 2
    np.testing.assert_allclose(model.predict_proba([[5.0]]), [[0.4, 0.6]])


def test_sharded_classifier_matches_local_fit(client, small_sample, trees, caplog, tmp_path):
    dask_frame, columns = dd.from_pandas(trees, npartitions=4), ["girth", "wood"]
    settings = {**FIXED_SETTINGS, "n_neighbors": 3, "class_weight": "balanced"}
    with caplog.at_level(logging.WARNING, "nearkin"):
        sharded_model = nk.Classifier(**settings).fit(
            dask_frame[columns], dask_frame["use"].repartition(npartitions=3)
        )
    assert "Left out 1 row with no value for 'use'." in caplog.messages
    local_model, queries = (
        nk.Classifier(**settings).fit(trees[columns], trees["use"]),
        trees[columns].tail(20),
    )
    assert sharded_model.classes_.tolist() == ["beam", "bow", "peg"]
    sharded_model.save(tmp_path / "model.nk")
    for model in (sharded_model, nk.load(tmp_path / "model.nk"), pickle.loads(pickle.dumps(sharded_model))):
        np.testing.assert_allclose(
            model.predict_proba(queries), local_model.predict_proba(queries), rtol=1e-12
        )
    np.testing.assert_array_equal(sharded_model.kneighbors(queries, 30), local_model.kneighbors(queries, 30))
    np.testing.assert_array_equal(sharded_model.kneighbors(None, 2), local_model.kneighbors(None, 2))
    assert_frame_equal(sharded_model.explain(queries), local_model.explain(queries))
    np.testing.assert_array_equal(
        sharded_model.predict(dask_frame[columns]).compute(), local_model.predict(trees[columns])
    )


@pytest.mark.parametrize(
    "quarter_weights", [[0, 0, 1, 2], [2, 3, 1, 0.5]], ids=["zero-weight shard", "fractional weights"]
)
def test_sharded_regressor_with_sample_weights_matches_local_fit(quarter_weights, client, small_sample):
    rows, y = make_integer_grid(200), np.random.default_rng(0).normal(size=(200, 2))
    weights = np.repeat(quarter_weights, 50)
    sharded_model = nk.Regressor(4, **FIXED_SETTINGS).fit(
        da.from_array(rows, 70), da.from_array(y, 90), weights
    )
    local_model = nk.Regressor(4, **FIXED_SETTINGS).fit(rows, y, weights)
    np.testing.assert_allclose(sharded_model.predict(rows), local_model.predict(rows), atol=1e-12)
    with pytest.raises(nk.InputError, match="Fit it again"):
        sharded_model.add(rows, y)
    with pytest.raises(nk.InputError, match="`remove` does not support a model whose rows are on a cluster"):
        sharded_model.remove(0)


def test_sharded_regressor_with_learned_metric_uses_all_rows(client, small_sample, trees):
    dask_frame, columns = dd.from_pandas(trees.rename_axis("tag"), npartitions=3), ["girth", "wood"]
    model = nk.Regressor().fit(dask_frame[columns], dask_frame["price"])
    assert model.score(dask_frame[columns], dask_frame["price"].to_dask_array(lengths=True)) > 0.98
    assert model.explain(trees[columns].iloc[[298]], top=1)["id"][0] == 298
    lower, upper = model.predict_interval(trees[columns])
    assert ((lower <= trees["price"]) & (trees["price"] <= upper)).mean() > 0.8


def test_fit_within_sample_size_returns_local_model(client, trees):
    dask_frame, columns = dd.from_pandas(trees, npartitions=3), ["girth", "wood"]
    sharded_model = nk.Classifier().fit(dask_frame[columns], dask_frame["use"])
    local_model = nk.Classifier().fit(trees[columns], trees["use"])
    probabilities = sharded_model.predict_proba(dask_frame.query("index >= 150")[columns[::-1]])
    assert probabilities.chunks == ((0, 50, 100), (3,))
    np.testing.assert_array_equal(probabilities.compute(), local_model.predict_proba(trees[columns][150:]))
    with pytest.raises(nk.InputError, match=r"Call \.compute"):
        sharded_model.explain(dask_frame)
    with pytest.raises(nk.InputError, match="300 rows, but `y` has 299"):
        sharded_model.fit(dask_frame[columns], trees["use"][1:])


@pytest.fixture
def parquet_files(trees, tmp_path, monkeypatch):
    """The table in one file, and in a directory of files whose names need natural sorting."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dask_scheduler, "MIN_PARTITION_ROWS", 80)
    frame = pl.from_pandas(trees)
    frame.write_parquet("trees.parquet")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for name, rows in {2: frame[:100], 9: frame[:0], 10: frame[100:]}.items():
        rows.write_parquet(f"parts/part.{name}.parquet")


def run_command(arguments):
    return cli.run_command(arguments.split())


def test_fit_and_predict_commands_with_scheduler_match_local(cluster, small_sample, parquet_files):
    fit_options, scheduler_option = (
        "-t use -k 3 --metric manhattan --weights uniform",
        f"--scheduler {cluster.scheduler_address}",
    )
    assert (
        run_command(f"fit trees.parquet {fit_options} -o local.nk")
        == run_command(f"fit parts {fit_options} -o cluster.nk {scheduler_option}")
        == 0
    )
    for options in ("", "--explain"):
        assert run_command(f"predict local.nk trees.parquet -o local.parquet {options}") == 0
        assert (
            run_command(f"predict cluster.nk parts/*.parquet -o cluster.parquet {options} {scheduler_option}")
            == 0
        )
        assert_frame_equal(pl.read_parquet("cluster.parquet"), pl.read_parquet("local.parquet"))


def test_neighbors_on_cluster_matches_local(cluster, client, small_sample, parquet_files, trees):
    dask_frame = dd.from_pandas(trees, npartitions=3)
    settings = {"metric": "manhattan", "id": "price", "radius": 0.5}
    assert_frame_equal(
        nk.neighbors(dask_frame, trees.tail(5), **settings), nk.neighbors(trees, trees.tail(5), **settings)
    )
    options = "-k 2 --metric manhattan --drop price"
    assert run_command(f"neighbors trees.parquet {options} -o local.parquet") == 0
    assert (
        run_command(f"neighbors parts {options} -o cluster.parquet --scheduler {cluster.scheduler_address}")
        == 0
    )
    assert_frame_equal(pl.read_parquet("cluster.parquet"), pl.read_parquet("local.parquet"))


@pytest.mark.parametrize("options", [{"folds": 2}, {"folds": 2, "group": "girth"}, {"test": slice(50)}])
def test_evaluate_on_cluster_matches_local(client, trees, caplog, options):
    trees = trees.assign(batch=1)
    options = {"test": trees[options["test"]]} if "test" in options else options
    with caplog.at_level(logging.WARNING, "nearkin"):
        expected, expected_messages = nk.evaluate(trees, "use", **options), list(caplog.messages)
        caplog.clear()
        actual = nk.evaluate(dd.from_pandas(trees, npartitions=3), "use", **options)
    np.testing.assert_equal(actual.as_dict(), expected.as_dict())
    assert_frame_equal(actual.predictions, expected.predictions, check_exact=True)
    assert expected_messages and caplog.messages == expected_messages


def test_evaluate_on_cluster_with_unknown_target_raises_input_error(client, trees):
    with pytest.raises(nk.InputError, match="height"):
        nk.evaluate(dd.from_pandas(trees, npartitions=3), "height")


@pytest.mark.parametrize("options", ["--folds 2", "--test trees.parquet"])
def test_evaluate_command_with_scheduler_matches_local(cluster, parquet_files, options):
    command = f"evaluate -t price {options}"
    assert run_command(f"{command} trees.parquet -o local.parquet") == 0
    assert run_command(f"{command} parts -o cluster.parquet --scheduler {cluster.scheduler_address}") == 0
    assert_frame_equal(pl.read_parquet("cluster.parquet"), pl.read_parquet("local.parquet"), check_exact=True)


def test_fit_command_with_local_scheduler_starts_cluster(parquet_files, capsys):
    assert run_command("fit parts -t price -k 1 --metric gower -o model.nk --scheduler local -j 1") == 0
    assert "from 300 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent -o model.nk", "There are no files"),
        (". -o model.nk", "is not a Parquet file"),
        ("parts -o parts/part.2.parquet", "is also an input"),
        ("parts -o model.nk --decimal ,", "--decimal does not apply"),
    ],
)
def test_fit_command_with_invalid_source_fails_before_connecting(
    arguments, message, parquet_files, tmp_path, capsys
):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    assert run_command(f"fit {arguments} -t use --scheduler local") == 2
    assert message in capsys.readouterr().err


def test_sharded_model_after_save_keeps_groups(small_sample, tmp_path):
    rows, y, groups = make_integer_grid(200), np.arange(200.0), np.arange(200) // 4
    nk.Regressor(3, **FIXED_SETTINGS).fit(da.from_array(rows, 70), y, groups=groups).save(
        tmp_path / "model.nk"
    )
    local_model = nk.Regressor(3, **FIXED_SETTINGS).fit(rows, y, groups=groups)
    np.testing.assert_array_equal(
        nk.load(tmp_path / "model.nk").model_.training_set.group_hashes,
        local_model.model_.training_set.group_hashes,
    )
