"""The examples in docs/extending.md, run as a user's module, work throughout the library."""

import runpy
from unittest import mock

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.columns import unregister_kind
from nearkin.distances import unregister_metric
from nearkin.files import unregister_format
from nearkin.search.core import compilation
from nearkin.search.exact.dense import planner
from tests import oracle
from tests.hard_data import make_hard_rows
from tests.manual.examples import CODE_BLOCK
from tests.methods import force_method
from tests.test_docs import EXTENSION_PAGE


@pytest.fixture(scope="module", autouse=True)
def registered_examples(tmp_path_factory):
    blocks = CODE_BLOCK.findall(EXTENSION_PAGE.read_text(encoding="utf-8"))
    path = tmp_path_factory.mktemp("recipes") / "recipes.py"
    path.write_text("\n".join(code for _, language, code in blocks if language == "python"))
    with mock.patch.dict(planner.METHOD_PLANNERS):
        runpy.run_path(str(path))
        yield
    unregister_metric("lorentzian")
    unregister_kind("barcode")
    unregister_format("avro")


def test_registered_metric_works_by_name_in_saved_tree(tmp_path):
    items, queries = make_hard_rows("gaussian", 500, 3)
    expected = oracle.compute_distance_matrix(
        queries, items, lambda a, b: np.log1p(np.abs(a - b)).sum(axis=-1)
    )
    with force_method("kdtree") as make_index:
        make_index(items, "lorentzian").save(tmp_path / "index.nk")
        oracle.assert_nearest(nk.load(tmp_path / "index.nk").search(queries, 3), expected, atol=1e-14)


def test_registered_kind_is_inferred_and_predicts():
    codes = [f"BC-{stem}{number:02}" for stem in ("aaaaaa", "zzzzzz") for number in range(20)]
    model = nk.Classifier().fit(pl.DataFrame({"tag": codes}), ["a"] * 20 + ["z"] * 20)
    assert model.schema_["tag"].kind == "barcode"
    assert model.predict(pl.DataFrame({"tag": ["BC-zzzzzy77", "BC-aaaab77"]})).tolist() == ["z", "a"]


def test_registered_format_is_detected_and_parsed(tmp_path):
    pl.DataFrame({"price": ["$1,200.50", "$3"]}).write_avro(tmp_path / "prices", name="prices")
    assert nk.read(tmp_path / "prices")["price"].to_list() == [1200.5, 3]


def test_registered_method_is_chosen_where_cheapest(monkeypatch):
    monkeypatch.setattr(compilation, "MAX_NUMPY_TERMS", 0)
    items, queries = make_hard_rows("gaussian", 500, 3, query_count=3)
    index = nk.Index(items)
    oracle.assert_nearest(
        index.search(queries, 3), oracle.compute_distance_matrix(queries, items, "euclidean")
    )
    assert index.method_ == "first column"
