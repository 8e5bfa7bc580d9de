"""Edge directions survive each way in which a graph reaches a model."""

import networkx as nx
import polars as pl
import pytest

import nearkin as nk
from nearkin import cli

OUT_STARS = [nx.DiGraph((0, leaf) for leaf in range(1, size)) for size in range(4, 10)]
STARS = [*OUT_STARS, *(star.reverse() for star in OUT_STARS)]
LABELS = ["out"] * len(OUT_STARS) + ["in"] * len(OUT_STARS)


def test_classifier_on_in_and_out_stars_separates_them():
    model = nk.Classifier().fit(STARS[::2], LABELS[::2])
    assert model.score(STARS[1::2], LABELS[1::2]) == 1


def test_classifier_fitted_on_undirected_graphs_ignores_query_directions():
    model = nk.Classifier(1).fit([star.to_undirected() for star in OUT_STARS], [0, 1] * 3)
    assert not model.kneighbors(STARS, 1)[0].any()


def test_graphml_directory_and_its_csv_keep_directions(tmp_path):
    for index, (star, label) in enumerate(zip([*STARS, nx.path_graph(3)], [*LABELS, "path"], strict=True)):
        (tmp_path / "graphs" / label).mkdir(parents=True, exist_ok=True)
        nx.write_graphml(star, tmp_path / "graphs" / label / f"{index}.graphml")
    assert (
        cli.run_command(["sample", str(tmp_path / "graphs"), "-n", "13", "-o", str(tmp_path / "g.csv")]) == 0
    )
    for name in ("graphs", "g.csv"):
        table = nk.read(tmp_path / name).filter(pl.col("label") != "path")
        assert nk.evaluate(table.select("graph", "label"), "label", folds=2).scores["accuracy"] == 1


@pytest.mark.parametrize("is_directed", [False, True])
def test_khop_on_edge_lists_matches_networkx(is_directed):
    edge_lists = {"nodes": [""] * 4, "sources": [0, 0, 0], "targets": [1, 2, 3], "directed": is_directed}
    star = OUT_STARS[0] if is_directed else OUT_STARS[0].to_undirected()
    assert nk.distance(edge_lists, star, metric=nk.KHop(distance="manhattan")) == 0
