import io

import numpy as np
import polars as pl
import pytest
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import KNeighborsTransformer, RadiusNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import nearkin as nk
from nearkin.cli import run_command

ESTIMATORS = [nk.Imputer, nk.OutlierDetector, nk.NeighborsTransformer]


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_estimator_passes_scikit_learn_checks(estimator_class):
    results = check_estimator(estimator_class(), on_fail=None, on_skip=None)
    assert {
        result["check_name"]: str(result["exception"])[:400]
        for result in results
        if result["status"] == "failed"
    } == {}
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
@pytest.mark.parametrize("has_text", [False, True])
def test_estimator_after_load_gives_same_results(
    estimator_class, has_text, penguins, make_sentences, tmp_path
):
    table = penguins[::3, 4:7]
    table = table.with_columns(note=pl.Series(make_sentences(115))) if has_text else table
    fitted = estimator_class(metric="auto").fit(table[10:])
    fitted.save(tmp_path / "saved.nk")
    loaded = nk.load(tmp_path / "saved.nk")
    assert type(loaded) is estimator_class and loaded.get_params() == fitted.get_params()
    method_name = "score_samples" if estimator_class is nk.OutlierDetector else "transform"
    expected, actual = (getattr(estimator, method_name)(table[:10]) for estimator in (fitted, loaded))
    assert actual.equals(expected) if estimator_class is nk.Imputer else (actual != expected).sum() == 0


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_neighbors_transformer_graph_matches_scikit_learn(rng, mode):
    rows, new_rows = rng.normal(size=(200, 4)), rng.normal(size=(30, 4))
    pairs = [
        (nk.NeighborsTransformer(7, mode=mode), KNeighborsTransformer(n_neighbors=7, mode=mode)),
        (nk.NeighborsTransformer(radius=1.0, mode=mode), RadiusNeighborsTransformer(radius=1.0, mode=mode)),
    ]
    for estimator, reference in pairs:
        for queries in (rows, new_rows):
            graph, expected = estimator.fit(rows).transform(queries), reference.fit(rows).transform(queries)
            assert np.array_equal(graph.indptr, expected.indptr)
            np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-7)


def test_neighbors_transformer_in_pipelines_matches_scikit_learn(rng):
    rows = rng.normal(size=(80, 3))
    clustering = make_pipeline(nk.NeighborsTransformer(radius=0.7), DBSCAN(0.7, metric="precomputed"))
    assert np.array_equal(clustering.fit_predict(rows), DBSCAN(0.7).fit_predict(rows))
    embedding = make_pipeline(nk.NeighborsTransformer(8), Isomap(n_neighbors=8, metric="precomputed"))
    np.testing.assert_allclose(
        embedding.fit_transform(rows), Isomap(n_neighbors=8).fit_transform(rows), atol=1e-7
    )
    tsne = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0)
    actual, expected = (
        make_pipeline(graph, tsne).fit_transform(rows)
        for graph in (nk.NeighborsTransformer(17), KNeighborsTransformer(n_neighbors=17))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "columns", "row_counts"),
    [
        ("outliers --top 7", ["row", "score", "outlier", "differs"], [7]),
        ("duplicates", ["row", "group", "distance", "match_probability"], [2]),
        ("duplicates --remove", [], [344]),
        ("suspects -t sex", ["row", "label", "suggested", "doubt"], range(3, 40)),
        ("condense -t species", [], range(3, 100)),
    ],
)
def test_cleaning_command_prints_findings_then_raw_cells(
    arguments, columns, row_counts, penguins, tmp_path, capsys
):
    pl.concat([penguins, penguins[5]]).write_csv(tmp_path / "in.csv", null_value="NA", float_precision=2)
    assert run_command([*arguments.split(), str(tmp_path / "in.csv")]) == 0
    result = pl.read_csv(io.StringIO(capsys.readouterr().out), infer_schema=False)
    assert result.columns == columns + penguins.columns and result.height in row_counts
    raw_rows = pl.read_csv(tmp_path / "in.csv", infer_schema=False).rows()
    assert set(result.select(penguins.columns).rows()) <= set(raw_rows)
